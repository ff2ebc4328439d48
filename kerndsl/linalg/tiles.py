"""Rows padded to bucket sizes, and the loops over their tiles.

Throughout `linalg` the rows of the data lie on the last axis: points are (columns, N) and vectors are (c, N),
with zeros in the padding. That is the layout in which XLA multiplies fastest.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kerndsl.numerics import pytree

T = TypeVar("T")
PAIR_TILE = 512  # rows on a side of a square tile: 2 MB


def bucket(count: int, step: int = 32, bits: int = 5) -> int:
    """The padded size for `count`: a multiple of `step` with few significant bits, so it halves often."""
    if count > 8 * step:
        step = max(2 * step, 1 << max(0, (count - 1).bit_length() - bits))
    return max(1, -(-count // step)) * step


def tile_size(total: int, at_most: int) -> int:
    """The largest of total, total/2, total/4, ... that is `at_most` or cannot be halved."""
    while total > at_most and total % 2 == 0:
        total //= 2
    return total


def pad(array: Any, size: int, mode: Any = "constant") -> Any:
    """Lengthen the last axis, with zeros or ("edge") with copies of the last entry."""
    count = array.shape[-1]
    if isinstance(array, jax.Array):
        return jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, size - count)], mode)
    padded = np.empty((*array.shape[:-1], size), array.dtype)
    padded[..., :count] = array
    padded[..., count:] = array[..., -1:] if mode == "edge" else 0
    return padded


@pytree
class Rows:
    """Points (columns, N), and a mask that is 0 on the padding. Padding repeats a real, valid point."""

    x: Array
    mask: Array

    @staticmethod
    def of(points: Any, size: int | None = None) -> Rows:
        """From a (rows, columns) array, NumPy or traced."""
        size = size or bucket(len(points))
        return Rows(pad(points.T, size, "edge"), pad(np.ones(len(points), points.dtype), size))

    @property
    def size(self) -> int:
        return self.x.shape[1]


def matmul(a: Array, b: Array) -> Array:
    """A product at the inputs' full precision, which is not every device's default."""
    return jnp.matmul(a, b, precision="highest")


def fenced(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function of tiles so that XLA compiles it apart from its surroundings.

    Fused with the slicing of its inputs or the storing of its result, a kernel tile is not vectorised and
    runs five times slower. Fusion never crosses a conditional, and this one fails only on NaN.
    """
    function = jax.jit(jax.checkpoint(function))  # traced once, for its shapes and for the branch
    shapes = function.eval_shape(*arguments)
    first = next(leaf for leaf in jax.tree.leaves(arguments[::-1]) if leaf.size).ravel()[0]

    def poisoned(*_: Any) -> T:
        return jax.tree.map(lambda shape: jnp.full(shape.shape, jnp.nan, shape.dtype), shapes)

    return lax.cond(jnp.isnan(first), poisoned, function, *arguments)


def take_tile(arrays: T, index: Any, size: int) -> T:
    return jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, index * size, size, a.ndim - 1), arrays)


def put_tile(arrays: T, tiles: T, index: Any) -> T:
    def put(array: Array, tile: Array) -> Array:
        return lax.dynamic_update_slice_in_dim(array, tile, index * tile.shape[-1], array.ndim - 1)

    return jax.tree.map(put, arrays, tiles)


def add(a: T, b: T) -> T:
    return jax.tree.map(jnp.add, a, b)


def _zeros(shapes: Any, rows: int | None = None) -> Any:
    return jax.tree.map(lambda s: jnp.zeros((*s.shape[:-1], rows) if rows else s.shape, s.dtype), shapes)


def _length(arrays: Any) -> int:
    return jax.tree.leaves(arrays)[0].shape[-1]


def over_rows(step: Callable[..., tuple[Any, Any]], *arrays: Any, tile: int) -> tuple[Any, Any]:
    """Stream over the rows. `step(*tiles)` returns what to sum over the tiles, and what to keep for each row.

    Nothing that a step computes is stored for the backward pass, so gradients stream too.
    """
    total = _length(arrays)
    size = tile_size(total, tile)
    if size == total:
        return step(*arrays)
    at = jax.jit(jax.checkpoint(lambda index: step(*take_tile(arrays, index, size))))
    indices = jnp.arange(total // size)
    sums, kept = at.eval_shape(indices[0])

    def advance(state: tuple[Any, Any], index: Array) -> tuple[tuple[Any, Any], None]:
        summand, rows = at(index)
        return (add(state[0], summand), put_tile(state[1], rows, index)), None

    return lax.scan(advance, (_zeros(sums), _zeros(kept, total)), indices)[0]


def over_pairs(step: Callable[[Any, Any], tuple[Any, Any, Any]], arrays: Any) -> tuple[Any, Any]:
    """Stream over a symmetric matrix, visiting one of each two mirrored tiles.

    `step(left, right)` returns a tile's share of a sum over the whole matrix, and its shares of sums along
    its rows and along its columns. The result is the whole sum and the sums along rows.
    """
    total = _length(arrays)
    size = tile_size(total, PAIR_TILE)
    count = total // size
    if count == 1:
        return step(arrays, arrays)[:2]
    at = jax.jit(jax.checkpoint(lambda i, j: step(take_tile(arrays, i, size), take_tile(arrays, j, size))))
    indices = jnp.arange(count)
    sums, along, _ = at.eval_shape(indices[0], indices[0])

    @jax.checkpoint
    def diagonal(offset: Array) -> tuple[Any, Any]:
        def advance(state: tuple[Any, Any], i: Array) -> tuple[tuple[Any, Any], None]:
            whole, rows = state
            share, left, right = at(i, j := (i + offset) % count)
            rows = put_tile(rows, add(take_tile(rows, i, size), left), i)
            rows = put_tile(rows, add(take_tile(rows, j, size), right), j)
            return (add(whole, add(share, share)), rows), None

        found = lax.scan(advance, (_zeros(sums), _zeros(along, total)), indices)[0]
        # The main diagonal of tiles, and the one halfway round, are their own mirror images.
        return jax.tree.map(lambda a: jnp.where(2 * offset % count == 0, a / 2, a), found)

    start = (_zeros(sums), _zeros(along, total))
    return lax.scan(
        lambda state, offset: (add(state, diagonal(offset)), None), start, indices[: count // 2 + 1]
    )[0]
