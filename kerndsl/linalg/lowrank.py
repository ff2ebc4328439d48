"""The factor U of a low-rank matrix UᵀU, produced tile by tile and never stored unless asked for."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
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
        """The same functions in another order. Only a basis with a metric is asked."""


def row_tile(rank: int) -> int:
    """Rows a tile: enough for fast products, few enough for the features to stay in cache."""
    return int(np.clip(2**21 // max(rank, 1), 1024, 4096)) if rank <= 8192 else 256


def _strips(size: int) -> list[slice]:
    """Bands of a triangular or symmetric matrix. More of them skip more zeros but multiply more slowly."""
    count = int(np.clip(size // 128, 1, 8))
    edges = [size * i // count // 8 * 8 for i in range(count)] + [size]
    return [slice(*pair) for pair in itertools.pairwise(edges)]


def lower_times(lower: Array, x: Array) -> Array:
    return jnp.concatenate([matmul(lower[band, : band.stop], x[: band.stop]) for band in _strips(len(lower))])


def upper_times(upper: Array, x: Array) -> Array:
    return jnp.concatenate(
        [matmul(upper[band, band.start :], x[band.start :]) for band in _strips(len(upper))]
    )


def lower_gram(u: Array) -> list[Array]:
    """The bands of u uᵀ up to the diagonal. They can be summed, then given to `symmetric`."""
    return [matmul(u[band], u[: band.stop].T) for band in _strips(len(u))]


def symmetric(bands: Sequence[Array]) -> Array:
    size = bands[-1].shape[1]
    lower = jnp.tril(jnp.concatenate([jnp.pad(band, [(0, 0), (0, size - band.shape[1])]) for band in bands]))
    return lower + jnp.tril(lower, -1).T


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
        return Block(basis, None, None) if metric is None else Block(basis, *whitener(metric))

    def ordered(self, basis: Basis | None = None) -> Basis:
        basis = basis or self.basis
        return basis if self.order is None else basis.reordered(self.order)

    def raw(self, x: Array) -> Array:
        return fenced(_values, self.ordered(), x)

    def whiten(self, raw: Array) -> Array:
        return raw if self.whitener is None else lower_times(self.whitener, raw)

    def unwhiten(self, weights: Array) -> Array:
        """The transpose of `whiten`."""
        return weights if self.whitener is None else upper_times(self.whitener.T, weights)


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

    def at(self, x: Array) -> Array:
        """U at the points."""
        return jnp.concatenate([block.whiten(block.raw(x)) for block in self.blocks])

    def stored(self, rows: Rows) -> Array:
        return self.stream(lambda tile: (None, self.at(tile.x) * tile.mask), rows)[1]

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
        order, root = whitener(lax.stop_gradient(metric))
        root = root[:, jnp.argsort(order)]
        weights = lax.custom_linear_solve(
            lambda z: matmul(metric, z), weights, lambda _, z: matmul(root.T, matmul(root, z)), symmetric=True
        )
    return raw.expand(rows, weights)
