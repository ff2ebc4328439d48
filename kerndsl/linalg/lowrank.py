"""The factor U of a low-rank matrix UᵀU, produced tile by tile and never stored unless asked for."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
from jax import Array, lax

from kerndsl.linalg.tiles import Rows, add, fenced, matmul, over_rows
from kerndsl.linalg.whitening import whitener
from kerndsl.numerics import pytree


class Basis(Protocol):
    """Functions Φ that give the matrix Φᵀ M⁻¹ Φ. It is a pytree, differentiable in its leaves."""

    @property
    def size(self) -> int: ...

    def values(self, x: Array) -> Array:
        """Φ at the points, (size, rows)."""

    def metric(self) -> Array | None:
        """M, or None for the identity."""

    def reordered(self, order: Array) -> Basis:
        """These of the functions, in this order. Only a basis with a metric is asked."""


@runtime_checkable
class SplitBasis(Basis, Protocol):
    """A basis whose metric has equal diagonal `blocks` and nothing else; its values come all at once."""

    @property
    def blocks(self) -> int: ...

    def magnitudes(self) -> Array:
        """What each function's rounding error in the metric is relative to."""


# Tall features are kept as a list of bands. Slicing one array would copy it for each product, and bands let
# triangular and symmetric products skip their zero halves.
Bands = list[Array]


def row_tile(rank: int) -> int:
    """Rows a tile: enough for fast products, few enough for the features to stay in cache."""
    return min(max(2**20 // max(rank, 1), 1024), 4096) if rank <= 8192 else 256


def _spans(size: int) -> list[slice]:
    count = 2 if 160 <= size <= 256 else min(-(-size // 256), 6)
    edges = [size * i // count // 8 * 8 for i in range(count)] + [size]
    return [slice(*pair) for pair in itertools.pairwise(edges)]


def in_bands(x: Array) -> Bands:
    return [x[span] for span in _spans(len(x))]


def _lower_times(lower: Array, bands: Bands) -> Bands:
    spans = _spans(len(lower))
    return [
        functools.reduce(jnp.add, (matmul(lower[rows, spans[j]], bands[j]) for j in range(i + 1)))
        for i, rows in enumerate(spans)
    ]


def _is_narrow(x: Array) -> bool:
    """With so few columns, skipping zeros saves less than it costs to compile."""
    return x.shape[1] < 256


def lower_times(lower: Array, x: Array) -> Array:
    return matmul(lower, x) if _is_narrow(x) else jnp.concatenate(_lower_times(lower, in_bands(x)))


def upper_times(upper: Array, x: Array) -> Array:
    if _is_narrow(x):
        return matmul(upper, x)
    return jnp.concatenate(
        [matmul(upper[span, span.start :], x[span.start :]) for span in _spans(len(upper))]
    )


def lower_gram(u: Bands) -> list[Bands]:
    """The blocks of u uᵀ up to the diagonal. They can be summed, then given to `symmetric`."""
    return [[matmul(band, other.T) for other in u[: i + 1]] for i, band in enumerate(u)]


def symmetric(lower: list[Bands]) -> Array:
    count = range(len(lower))
    return jnp.block([[lower[i][j] if j <= i else lower[j][i].T for j in count] for i in count])


def _values(basis: Basis, x: Array) -> Array:
    return basis.values(x)


@pytree
class Block:
    """One basis made orthonormal: its share of U is W Φ."""

    basis: Basis
    order: Array | None
    whitener: Array | None

    @staticmethod
    def of(basis: Basis) -> Block:
        metric = basis.metric()
        if isinstance(basis, SplitBasis) and metric is not None:
            return SplitBlock.whitening(basis, metric)
        return Block(basis, None, None) if metric is None else Block(basis, *whitener(metric))

    def ordered(self, basis: Basis | None = None) -> Basis:
        basis = basis or self.basis
        return basis if self.order is None else basis.reordered(self.order)

    def raw(self, x: Array) -> Array:
        return fenced(_values, self.ordered(), x)

    def raw_bands(self, x: Array, weight: Array, plus: Bands | None = None) -> Bands:
        """Φ with each column times its weight, and anything to add in the same sweep."""

        def band(span: slice, extra: Array | None) -> Array:
            def compute(basis: Basis, weight: Array, extra: Array | None, x: Array) -> Array:
                values = basis.values(x)[span if self.order is None else slice(None)] * weight
                return values if extra is None else values + extra

            basis = self.basis if self.order is None else self.basis.reordered(self.order[span])
            return fenced(compute, basis, weight, extra, x)

        return list(itertools.starmap(band, itertools.zip_longest(_spans(self.basis.size), plus or ())))

    def bands(self, x: Array, weight: Array) -> Bands:
        """W Φ with each column times its weight."""
        raw = self.raw_bands(x, weight)
        return raw if self.whitener is None else _lower_times(self.whitener, raw)

    def whiten(self, raw: Array) -> Array:
        return raw if self.whitener is None else lower_times(self.whitener, raw)

    def unwhiten(self, weights: Array) -> Array:
        """The transpose of `whiten`."""
        return weights if self.whitener is None else upper_times(self.whitener.T, weights)


def _diagonal_blocks(matrix: Array, count: int) -> Array:
    steps = jnp.arange(count)
    return matrix.reshape(count, len(matrix) // count, count, -1)[steps, :, steps]


@pytree
class SplitBlock(Block):
    """W is block-diagonal, and `stack` holds its blocks."""

    stack: Array

    @staticmethod
    def whitening(basis: SplitBasis, metric: Array) -> SplitBlock:
        count = basis.blocks
        orders, stack = jax.vmap(whitener)(
            _diagonal_blocks(metric, count), basis.magnitudes().reshape(count, -1)
        )
        order = orders + orders.shape[1] * jnp.arange(count)[:, None]
        return SplitBlock(basis, order.ravel(), block_diagonal(stack), stack)

    def bands(self, x: Array, weight: Array) -> Bands:
        return in_bands(self.whiten(self.raw(x)) * weight)

    def whiten(self, raw: Array) -> Array:
        return matmul(self.stack, raw.reshape(*self.stack.shape[:2], raw.shape[1])).reshape(raw.shape)

    def unwhiten(self, weights: Array) -> Array:
        return dataclasses.replace(self, stack=self.stack.mT).whiten(weights)


def block_diagonal(stack: Array) -> Array:
    count, size, _ = stack.shape
    return (stack[:, :, None] * jnp.eye(count)[:, None, :, None]).reshape(count * size, count * size)


@pytree
class Factor:
    """Blocks side by side. Coefficients of the features are (rank, c)."""

    blocks: tuple[Block, ...]

    @staticmethod
    def of(bases: Sequence[Basis]) -> Factor:
        return Factor(tuple(map(Block.of, bases)))

    @property
    def spans(self) -> list[slice]:
        edges = itertools.accumulate((block.basis.size for block in self.blocks), initial=0)
        return [slice(*pair) for pair in itertools.pairwise(edges)]

    @property
    def rank(self) -> int:
        return sum(block.basis.size for block in self.blocks)

    def stream(self, step: Callable[..., tuple[Any, Any]], *arrays: Any) -> tuple[Any, Any]:
        return over_rows(step, *arrays, tile=row_tile(self.rank))

    def raw(self, x: Array) -> Array:
        """Φ at the points. A product with a few vectors whitens those instead, and so costs no rank²."""
        return jnp.concatenate([block.raw(x) for block in self.blocks])

    def whiten(self, raw: Array) -> Array:
        return jnp.concatenate([block.whiten(raw[span]) for block, span in self._each()])

    def unwhiten(self, weights: Array) -> Array:
        return jnp.concatenate([block.unwhiten(weights[span]) for block, span in self._each()])

    def at(self, x: Array, weight: Array | None = None) -> Array:
        """U at the points, with each column times its weight."""
        weight = jnp.ones(x.shape[1]) if weight is None else weight
        return jnp.concatenate([band for block in self.blocks for band in block.bands(x, weight)])

    def stored(self, rows: Rows) -> Array:
        return self.stream(lambda tile: (None, self.at(tile.x, tile.mask)), rows)[1]

    def variances(self, u: Array) -> Array:
        """Each block's share of the diagonal of uᵀu."""
        return jnp.stack([jnp.sum(u[span] ** 2, axis=0) for span in self.spans])

    def captured(self, rows: Rows) -> Array:
        """Each block's share of the diagonal of UᵀU."""
        return self.stream(lambda x: (None, self.variances(self.at(x))), rows.x)[1]

    def project(self, rows: Rows, v: Array) -> Array:
        """U vᵀ."""
        return self.whiten(self.stream(lambda x, v: (matmul(self.raw(x), v.T), None), rows.x, v)[0])

    def expand(self, rows: Rows, weights: Array) -> Array:
        """weightsᵀ U."""
        raw = self.unwhiten(weights).T
        return self.stream(lambda x: (None, matmul(raw, self.raw(x))), rows.x)[1] * rows.mask

    def gradient(
        self,
        pull: Callable[..., tuple[Array, Any]],
        overlap: Callable[[slice], Array],
        x: Array,
        *arrays: Any,
    ) -> tuple[tuple[Basis, ...], Any]:
        """The gradient, in the bases, of a function of UᵀU.

        `pull(u, *tiles)` gives its gradient Ū in a tile of U, with anything to keep for each row, and
        `overlap(span)` gives a diagonal block of Ū Uᵀ. Then Φ̄ = Wᵀ Ū and M̄ = -½ Wᵀ Ū Uᵀ W, so nothing is
        differentiated through the ill-conditioned factorisation of M.
        """

        def through_values(block: Block, cotangent: Array, x: Array) -> Basis:
            return jax.vjp(lambda basis: block.ordered(basis).values(x), block.basis)[1](cotangent)[0]

        def through_metric(block: Block, span: slice, total: Basis) -> Basis:
            if block.whitener is None:
                return total
            cotangent = -0.5 * block.unwhiten(block.unwhiten(overlap(span)).T)
            return add(
                total, jax.vjp(lambda basis: block.ordered(basis).metric(), block.basis)[1](cotangent)[0]
            )

        def step(x: Array, *tiles: Any) -> tuple[list[Basis], Any]:
            pulled, kept = pull(self.at(x), *tiles)
            return [fenced(through_values, b, b.unwhiten(pulled[span]), x) for b, span in self._each()], kept

        totals, kept = self.stream(step, x, *arrays)
        return tuple(
            through_metric(*each, total) for each, total in zip(self._each(), totals, strict=True)
        ), kept

    def _each(self) -> list[tuple[Block, slice]]:
        return list(zip(self.blocks, self.spans, strict=True))


def lowrank_matvec(basis: Basis, rows: Rows, v: Array) -> Array:
    """v Φᵀ M⁻¹ Φ, differentiable in the basis and in v."""
    raw = Factor((Block(basis, None, None),))
    weights = raw.project(rows, v)
    if (metric := basis.metric()) is not None:
        block = Block.of(lax.stop_gradient(basis))
        assert block.whitener is not None and block.order is not None
        root = block.whitener[:, jnp.argsort(block.order)]
        weights = lax.custom_linear_solve(
            lambda z: matmul(metric, z), weights, lambda _, z: matmul(root.T, matmul(root, z)), symmetric=True
        )
    return raw.expand(rows, weights)
