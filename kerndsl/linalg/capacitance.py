"""The pass over the rows that Woodbury's formula needs: U D⁻¹ Uᵀ and U D⁻¹ bᵀ.

Whitening each tile costs as much as the Gram matrix itself. Whitening the Gram matrix afterwards is free, but
squares the condition number. In between: take the few strongest directions out of each tile, sum what is
left, and whiten that. It is used on large problems, wherever its rounding error is predicted to be
negligible.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from kerndsl.linalg.lowrank import Bands, Block, Factor, SplitBlock, in_bands, lower_gram, symmetric
from kerndsl.linalg.matrix import Matrix
from kerndsl.linalg.tiles import fenced, matmul
from kerndsl.numerics import pytree

_LARGE = 1e10  # rows × rank², from which the saving is worth compiling both ways
_HEAD = 64


@pytree
class _Deflated:
    """A block's W as `tail` (I + [`head` 0]). The second factor whitens the first few functions, and takes
    them out of the others."""

    block: Block
    head: Array | None
    tail: Array | None

    @staticmethod
    def of(block: Block) -> _Deflated:
        if (whitener := block.whitener) is None or isinstance(block, SplitBlock):
            return _Deflated(block, None, None)
        count = min(_HEAD, len(whitener) // 3)
        tail = whitener.at[:, :count].set(jnp.eye(len(whitener), count))
        solvable = tail + jnp.diag(jnp.where(jnp.diagonal(tail) == 0, 1.0, 0.0))
        head = lax.linalg.triangular_solve(solvable, whitener[:, :count], left_side=True, lower=True)
        return _Deflated(block, head - jnp.eye(len(whitener), count), tail)

    def bands(self, x: Array, weight: Array) -> Bands:
        block = self.block
        if self.head is None or block.order is None:
            return block.bands(x, weight)
        first = block.basis.reordered(block.order[: self.head.shape[1]])
        strongest = fenced(lambda basis, w, x: basis.values(x) * w, first, weight, x)
        return block.raw_bands(x, weight, [matmul(rows, strongest) for rows in in_bands(self.head)])

    def rounding(self, precision: Array) -> Array:
        """The error that summing these for U leaves in logdet C, taking the landmarks as typical rows."""
        if self.head is None or self.tail is None or (metric := self.block.ordered().metric()) is None:
            return jnp.zeros(())
        deflated = metric + matmul(self.head, metric[: self.head.shape[1]])
        error = 2.0**-52 * matmul(self.tail**2, precision * jnp.mean(deflated**2, axis=1))
        return jnp.sum(error / (1 + precision * jnp.mean(matmul(self.tail, deflated) ** 2, axis=1)))

    def whiten(self, summed: Array) -> Array:
        return summed if self.tail is None else matmul(self.tail, summed)


def accumulate(matrix: Matrix, factor: Factor, b: Array, tol: Any) -> tuple[Array, Array, Array | None]:
    """U D⁻¹ Uᵀ, U D⁻¹ bᵀ and, unless the problem is large, each block's share of the diagonal of UᵀU."""
    weight = matrix.rows.mask * lax.rsqrt(matrix.diagonal)

    def summed(parts: Any, keep: Callable[[list[Bands]], Any] = lambda _: None) -> tuple[Array, Array, Any]:
        def step(x: Array, weight: Array, b: Array) -> tuple[Any, Any]:
            each = [part.bands(x, weight) for part in parts]
            u = [band for bands in each for band in bands]
            return (lower_gram(u), [matmul(band, (b * weight).T) for band in u]), keep(each)

        (blocks, projections), kept = factor.stream(step, matrix.rows.x, weight, b)
        return symmetric(blocks), jnp.concatenate(projections), kept

    if all(block.whitener is None for block in factor.blocks):
        return summed(factor.blocks)
    if matrix.rows.size * factor.rank**2 < _LARGE or all(isinstance(b, SplitBlock) for b in factor.blocks):
        overlap, projection, captured = summed(factor.blocks, _variances)
        return overlap, projection, captured * matrix.diagonal

    deflated = [_Deflated.of(block) for block in factor.blocks]

    def whiten(a: Array) -> Array:
        return jnp.concatenate(
            [part.whiten(a[span]) for part, span in zip(deflated, factor.spans, strict=True)]
        )

    def afterwards() -> tuple[Array, Array, None]:
        overlap, projection, _ = summed(deflated)
        overlap = whiten(whiten(overlap).T)
        return (overlap + overlap.T) / 2, whiten(projection), None

    rounding = sum(part.rounding(jnp.sum(weight**2)) for part in deflated)
    negligible = 1e-3 * jnp.minimum(1, tol * jnp.sum(matrix.rows.mask))
    return lax.cond(rounding < negligible, afterwards, lambda: summed(factor.blocks))


def _variances(blocks: list[Bands]) -> Array:
    return jnp.stack([sum(jnp.sum(band**2, axis=0) for band in bands) for bands in blocks])
