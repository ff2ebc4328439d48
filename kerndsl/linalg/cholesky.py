"""Cholesky factorisation in square tiles, at the speed of matrix products.

Only the lower tiles are stored, row by row, so the factor takes half the memory of the matrix, which itself is
never formed. Each pass is a compiled loop, so compile time does not grow with the size.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kerndsl.linalg.tiles import PAIR_TILE, matmul, put_tile, take_tile, tile_size
from kerndsl.numerics import pytree

T = TypeVar("T")


def tile_for(size: int) -> int:
    """Large tiles multiply faster; small ones waste less on the diagonal."""
    return size if size <= 256 else tile_size(size, int(np.clip(size // 6, 192, PAIR_TILE)))


def _at(i: Any, j: Any) -> Any:
    return i * (i + 1) // 2 + j


def _divide(b: Array, lower: Array, transposed: bool = True) -> Array:
    """b L⁻ᵀ, or b L⁻¹."""
    return lax.linalg.triangular_solve(lower, b, left_side=False, lower=True, transpose_a=transposed)


def _minus_products(start: Array, first: Any, last: Any, pair: Callable[[Any], tuple[Array, Array]]) -> Array:
    """start - Σ a bᵀ over (a, b) = pair(k), for first ≤ k < last."""
    if isinstance(first, int) and isinstance(last, int) and first >= last:
        return start

    def step(k: Array, total: Array) -> Array:
        a, b = pair(k)
        return total - matmul(a, b.T)

    return lax.fori_loop(first, last, step, start)


def _for_each(count: int, step: Callable[[Any, T], T], state: T) -> T:
    """A loop that a single tile skips, with Python indices, which halves the compile time of small problems."""
    return step(0, state) if count == 1 else lax.fori_loop(0, count, step, state)


def _for_lower(count: int, step: Callable[[Any, Any, T], T], state: T) -> T:
    """Visit the lower tiles (i, j) row by row."""
    if count == 1:
        return step(0, 0, state)
    rows, columns = map(jnp.asarray, np.tril_indices(count))
    return lax.fori_loop(0, len(rows), lambda p, state: step(rows[p], columns[p], state), state)


def _choose(on_diagonal: Any, yes: Callable[[], T], no: Callable[[], T]) -> T:
    return yes() if on_diagonal is True else lax.cond(on_diagonal, yes, no)


@pytree
class Cholesky:
    """L with A = L Lᵀ. It holds NaN if A is not positive definite."""

    tiles: Array

    @staticmethod
    def of(block: Callable[[Any, Any, int], Array], size: int) -> Cholesky:
        """Factorise the matrix whose tile (i, j) is `block(i, j, width)`."""
        width = tile_for(size)
        count = size // width

        def step(i: Any, j: Any, tiles: Array) -> Array:
            rest = _minus_products(block(i, j, width), 0, j, lambda k: (tiles[_at(i, k)], tiles[_at(j, k)]))
            pivot = tiles[_at(j, j)]
            tile = _choose(
                i == j,
                lambda: lax.linalg.cholesky(rest, symmetrize_input=False),
                lambda: _divide(rest, pivot),
            )
            return lax.dynamic_update_index_in_dim(tiles, tile, _at(i, j), 0)

        return Cholesky(_for_lower(count, step, jnp.zeros((_at(count, 0), width, width))))

    @property
    def width(self) -> int:
        return self.tiles.shape[1]

    @property
    def count(self) -> int:
        return math.isqrt(2 * len(self.tiles))

    def diagonal(self) -> Array:
        steps = np.arange(self.count)
        return jnp.diagonal(self.tiles, axis1=1, axis2=2)[_at(steps, steps)].ravel()

    def whiten(self, b: Array) -> Array:
        """L⁻¹ applied to each row of b."""

        def step(i: Any, z: Array) -> Array:
            own = take_tile(z, i, self.width)
            rest = _minus_products(own, 0, i, lambda k: (take_tile(z, k, self.width), self.tiles[_at(i, k)]))
            return put_tile(z, _divide(rest, self.tiles[_at(i, i)]), i)

        return _for_each(self.count, step, b)

    def solve(self, b: Array) -> Array:
        """A⁻¹ applied to each row of b."""

        def step(from_end: Any, x: Array) -> Array:
            i = self.count - 1 - from_end
            own = take_tile(x, i, self.width)
            rest = _minus_products(
                own, i + 1, self.count, lambda k: (take_tile(x, k, self.width), self.tiles[_at(k, i)].T)
            )
            return put_tile(x, _divide(rest, self.tiles[_at(i, i)], transposed=False), i)

        return _for_each(self.count, step, self.whiten(b))

    def fold_inverse(self, step: Callable[[Any, Any, Array, T], T], state: T) -> T:
        """Fold `step(i, j, tile, state)` over the lower tiles of A⁻¹, which is never stored."""
        zeros = jnp.zeros((self.width, self.width))

        def invert(i: Any, j: Any, tiles: Array) -> Array:
            # In place: tile (i, j) of L becomes the transpose of tile (i, j) of L⁻¹.
            start = jnp.eye(self.width) * (i == j)
            rest = _minus_products(start, j, i, lambda k: (tiles[_at(k, j)], tiles[_at(i, k)]))
            return lax.dynamic_update_index_in_dim(tiles, _divide(rest, tiles[_at(i, i)]), _at(i, j), 0)

        inverse = _for_lower(self.count, invert, self.tiles)

        def visit(i: Any, j: Any, state: T) -> T:
            tile = _minus_products(zeros, i, self.count, lambda k: (inverse[_at(k, i)], inverse[_at(k, j)]))
            return step(i, j, -tile, state)

        return _for_lower(self.count, visit, state)
