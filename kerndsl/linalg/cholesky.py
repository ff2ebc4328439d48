"""Cholesky factorisation in square tiles, at the speed of matrix products.

Only the lower tiles are stored, row by row, so the factor takes half the memory of the matrix, which itself
is never formed. Each pass is a compiled loop, so compile time does not grow with the size.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kerndsl.linalg.tiles import PAIR_TILE, matmul, put_tile, take_tile, tile_size
from kerndsl.linalg.triangle import Triangle
from kerndsl.numerics import pytree

T = TypeVar("T")
_SMALL = 768  # up to here LAPACK on small tiles is quickest, and compiles soonest


def tile_for(size: int) -> int:
    """Large tiles multiply faster; small ones waste less on the diagonal."""
    return (
        size
        if size <= 256
        else tile_size(size, 192 if size <= _SMALL else 272 if size <= 6144 else PAIR_TILE)
    )


def _at(i: Any, j: Any) -> Any:
    return i * (i + 1) // 2 + j


def _put(tiles: Array, tile: Array, i: Any, j: Any) -> Array:
    return lax.dynamic_update_index_in_dim(tiles, tile, _at(i, j), 0)


def _minus_products(start: Array, first: Any, last: Any, pair: Callable[[Any], tuple[Array, Array]]) -> Array:
    """start - Σ a bᵀ over (a, b) = pair(k), for first ≤ k < last."""
    if isinstance(first, int) and isinstance(last, int) and first >= last:
        return start

    def step(k: Array, total: Array) -> Array:
        a, b = pair(k)
        return total - matmul(a, b.T)

    return lax.fori_loop(first, last, step, start)


def _for_each(count: int, step: Callable[[Any, T], T], state: T) -> T:
    """A loop that a single tile skips, with Python indices, which halves its compile time."""
    return step(0, state) if count == 1 else lax.fori_loop(0, count, step, state)


def _for_lower(count: int, step: Callable[[Any, Any, T], T], state: T) -> T:
    """Visit the lower tiles (i, j) row by row."""
    if count == 1:
        return step(0, 0, state)
    rows, columns = map(jnp.asarray, np.tril_indices(count))
    return lax.fori_loop(0, len(rows), lambda p, state: step(rows[p], columns[p], state), state)


@pytree
class Cholesky:
    """L with A = L Lᵀ, its diagonal tiles as `Triangle`s. It holds NaN unless A is positive definite."""

    tiles: Array
    triangles: Triangle

    @staticmethod
    def of(block: Callable[[Any, Any, int], Array], size: int, width: int | None = None) -> Cholesky:
        """Factorise the matrix whose tile (i, j) is `block(i, j, width)`."""
        width = width or tile_for(size)
        count = size // width
        if count == 1:
            triangle = Triangle.by_lapack(block(0, 0, width))
            return Cholesky(triangle.lower[None], jax.tree.map(lambda part: part[None], triangle))

        def reduced(tiles: Array, i: Any, j: Any) -> Array:
            return _minus_products(block(i, j, width), 0, j, lambda k: (tiles[_at(i, k)], tiles[_at(j, k)]))

        def column(tiles: Array, j: Array) -> tuple[Array, Triangle]:
            tiles = lax.fori_loop(j, count, lambda i, tiles: _put(tiles, reduced(tiles, i, j), i, j), tiles)
            triangle = (Triangle.by_lapack if size <= _SMALL else Triangle.of)(tiles[_at(j, j)])
            return lax.fori_loop(
                j + 1, count, lambda i, t: _put(t, triangle.divide(t[_at(i, j)]), i, j), tiles
            ), triangle

        return Cholesky(*lax.scan(column, jnp.zeros((_at(count, 0), width, width)), jnp.arange(count)))

    def _triangle(self, i: Any) -> Triangle:
        return jax.tree.map(lambda part: part[i], self.triangles)

    @property
    def width(self) -> int:
        return self.tiles.shape[1]

    @property
    def count(self) -> int:
        return len(self.triangles.lower)

    def diagonal(self) -> Array:
        return jnp.diagonal(self.triangles.lower, axis1=1, axis2=2).ravel()

    def whiten(self, b: Array) -> Array:
        """L⁻¹ applied to each row of b."""

        def step(i: Any, z: Array) -> Array:
            own = take_tile(z, i, self.width)
            rest = _minus_products(own, 0, i, lambda k: (take_tile(z, k, self.width), self.tiles[_at(i, k)]))
            return put_tile(z, self._triangle(i).divide(rest), i)

        return _for_each(self.count, step, b)

    def solve(self, b: Array) -> Array:
        """A⁻¹ applied to each row of b."""

        def step(from_end: Any, x: Array) -> Array:
            i = self.count - 1 - from_end
            own = take_tile(x, i, self.width)
            rest = _minus_products(
                own, i + 1, self.count, lambda k: (take_tile(x, k, self.width), self.tiles[_at(k, i)].T)
            )
            return put_tile(x, self._triangle(i).divide(rest, transposed=False), i)

        return _for_each(self.count, step, self.whiten(b))

    def fold_inverse(self, step: Callable[[Any, Any, Array, T], T], state: T) -> T:
        """Fold `step(i, j, tile, state)` over the lower tiles of A⁻¹, which is never stored."""
        zeros = jnp.zeros((self.width, self.width))

        def invert(i: Any, j: Any, tiles: Array) -> Array:
            # In place: tile (i, j) of L becomes the transpose of tile (i, j) of L⁻¹.
            start = jnp.eye(self.width) * (i == j)
            rest = _minus_products(start, j, i, lambda k: (tiles[_at(k, j)], tiles[_at(i, k)]))
            return _put(tiles, self._triangle(i).divide(rest), i, j)

        inverse = _for_lower(self.count, invert, self.tiles)

        def visit(i: Any, j: Any, state: T) -> T:
            tile = _minus_products(zeros, i, self.count, lambda k: (inverse[_at(k, i)], inverse[_at(k, j)]))
            return step(i, j, -tile, state)

        return _for_lower(self.count, visit, state)
