"""A matrix on whole orbits of a commutative group, as the independent blocks that a DFT along them leaves.

A *site* is an element g and an orbit a, numbered g · orbits + a. Between sites K is C[g - h][a, b], so block
t is Σₛ exp(-2πi t·s) C[s]. Blocks are Hermitian, and real if C[-s] = C[s]. A short orbit uses one site for
each distinct point, and takes no part in the frequencies that tell its copies apart: its `gain` is 0 there.

A stack of blocks is (frequencies, orbits, orbits), and vectors in their basis are (frequencies, c, orbits).
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kerndsl.linalg.fourier import Fourier, as_numbers, as_parts, difference
from kerndsl.linalg.matrix import Gram, gram_tile
from kerndsl.linalg.tiles import add, matmul, tile_size
from kerndsl.numerics import pytree, static

T = TypeVar("T")
_TILE_ENTRIES = 2**19
_BATCHED = (
    48  # blocks up to this size go to LAPACK all at once; larger ones one by one, in cache and in place
)
_SINGULAR = 4e-15


def each_block(function: Callable[..., T], *stacks: Array) -> T:
    if stacks[0].shape[-1] <= _BATCHED:
        return jax.vmap(function)(*stacks)
    return lax.map(lambda blocks: function(*blocks), stacks)


def rewrite_blocks(function: Callable[..., tuple[Array, T]], stack: Array, *others: Any) -> tuple[Array, T]:
    """`each_block`, where the first result takes the place of the first stack."""
    if stack.shape[-1] <= _BATCHED:
        return jax.vmap(function)(stack, *others)

    def step(stack: Array, rest: Any) -> tuple[Array, T]:
        block, result = function(stack[rest[0]], *rest[1:])
        return lax.dynamic_update_index_in_dim(stack, block, rest[0], 0), result

    return lax.scan(step, stack, (jnp.arange(len(stack)), *others))


@pytree
class Circulant:
    """`images` (columns, elements, orbits) are the sites' points. `gain` is √(elements / orbit's size)."""

    gram: Gram
    images: Array
    fourier: Fourier
    gain: Array
    real: bool = static()

    @property
    def orbits(self) -> int:
        return self.images.shape[2]

    def analyse(self, v: Array) -> Array:
        """From (c, sites) to the blocks' basis. For real blocks, imaginary parts are rows of their own."""
        grid = v.reshape(len(v), self.fourier.size, self.orbits).swapaxes(0, 1)
        parts = self.fourier.forward(grid) * (self.gain[:, None] / math.sqrt(self.fourier.size))
        return jnp.concatenate(list(parts), axis=1) if self.real else as_numbers(parts)

    def _parts(self, v: Array) -> Array:
        return jnp.stack(jnp.split(v, self.fourier.parts, axis=1)) if self.real else as_parts(v)

    def synthesise(self, v: Array) -> Array:
        grid = self.fourier.backward(self._parts(v) * (self.gain[:, None] / math.sqrt(self.fourier.size)))
        return grid.swapaxes(0, 1).reshape(grid.shape[1], self.images[0].size)

    def coordinates(self, v: Array) -> Array:
        """Real rows (c, ·) with the inner products of vectors in the blocks' basis."""
        parts = jnp.moveaxis(self._parts(v) * np.sqrt(self.fourier.pairs)[:, None, None], 2, 0)
        return parts.reshape(len(parts), -1)

    def lags(self, stack: Array) -> Array:
        """C, flattened, of the matrix that has these blocks. `lag_of` indexes it."""
        gains = self.gain[:, :, None] * self.gain[:, None] / self.fourier.size
        return self.fourier.backward(as_parts(stack) * gains).ravel()

    def lag_of(self, left: Array, right: Array) -> Array:
        (g, a), (h, b) = divmod(left[:, None], self.orbits), divmod(right, self.orbits)
        return (difference(self.fourier.orders, g, h) * self.orbits + a) * self.orbits + b

    def project(self, sums: Array) -> Array:
        """The diagonal blocks of any matrix on the sites, from the sums of its entries by `lag_of`."""
        parts = self.fourier.forward(sums.reshape(-1, self.orbits, self.orbits), 1 if self.real else 2)
        return as_numbers(parts * (self.gain[:, :, None] * self.gain[:, None] / self.fourier.size))

    def _tiling(self) -> tuple[int, int, np.ndarray]:
        """The height and width of a tile of all the blocks, and the corners of those in the upper halves."""
        width = tile_size(self.orbits, 256 if self.fourier.size <= 16 else 160)
        most = max(1, _TILE_ENTRIES // (width * len(self.fourier.kept) * (1 if self.real else 2)))
        height = max(h for h in range(1, min(width, most) + 1) if width % h == 0)
        corners = np.mgrid[0 : self.orbits : height, 0 : self.orbits : width].reshape(2, -1).T
        return height, width, corners[corners[:, 0] < corners[:, 1] + width]

    def _tiler(self, height: int, width: int) -> Callable[[Gram, Array, Array], Array]:
        """A function from a corner to the parts of that tile of all the blocks."""
        fourier, images, gain = lax.stop_gradient((self.fourier, self.images, self.gain))
        shrink = jnp.where(gain > 0, 1 / jnp.where(gain > 0, gain, 1), 0)
        moved = images[:, fourier.kept] if self.real else images
        transform = fourier.even() if self.real else fourier.forward

        def tile(gram: Gram, a: Array, b: Array) -> Array:
            x = lax.dynamic_slice_in_dim(moved, a, height, 2).reshape(len(moved), -1)
            lags = gram_tile(gram, x, lax.dynamic_slice_in_dim(images[:, 0], b, width, 1))
            left, right = (lax.dynamic_slice_in_dim(shrink, *at, 1) for at in ((a, height), (b, width)))
            return transform(lags.reshape(-1, height, width)) * left[:, :, None] * right[:, None]

        return tile

    def _upper_blocks(self) -> Array:
        height, width, corners = self._tiling()
        tile = self._tiler(height, width)

        def step(stack: Array, at: Any) -> tuple[Array, None]:
            return lax.dynamic_update_slice(stack, as_numbers(tile(self.gram, *at)), (0, *at)), None

        shape = (*self.gain.shape, self.orbits)
        return lax.scan(step, jnp.zeros(shape, float if self.real else complex), corners)[0]

    def times(self, v: Array) -> Array:
        """v K for (c, sites), with no block stored. Differentiable."""
        height, *_ = self._tiling()
        tile, v = self._tiler(height, self.orbits), self.analyse(v)

        @jax.checkpoint
        def strip(a: Array) -> Array:
            return matmul(as_numbers(tile(self.gram, a, 0 * a)), v.mT)

        strips = lax.map(strip, jnp.arange(0, self.orbits, height))
        return self.synthesise(strips.transpose(1, 3, 0, 2).reshape(v.shape))

    def contract(self, weights: Array) -> Circulant:
        """The gradient of ½ tr(W K) for the matrix W with these blocks. Only `gram` has one."""
        height, width, corners = self._tiling()
        tile = self._tiler(height, width)

        def step(total: Gram, at: Any) -> tuple[Gram, None]:
            above = jnp.sign(at[1] + np.arange(width) - at[0] - np.arange(height)[:, None])
            own = as_parts(lax.dynamic_slice(weights, (0, *at), (len(weights), height, width)))
            cotangent = own * self.fourier.pairs[:, None, None] * (0.5 + 0.5 * above)
            return add(total, jax.vjp(lambda gram: tile(gram, *at), self.gram)[1](cotangent)[0]), None

        gram = lax.scan(step, jax.tree.map(jnp.zeros_like, self.gram), corners)[0]
        return dataclasses.replace(without_gradient(self), gram=gram)

    def factorize(self, noise: Array, b: Array) -> tuple[BlockCholesky, Array]:
        """Of K plus one noise an orbit; and the solution for b, found while each block is in cache."""
        alive = self.gain > 0

        def factor(upper: Array, diagonal: Array, b: Array) -> tuple[Array, Any]:
            shifted = jnp.where(jnp.eye(len(upper), dtype=bool), upper + diagonal, upper)
            lower = lax.linalg.cholesky(shifted.conj().T, symmetrize_input=False)
            return lower.T, (jnp.diagonal(lower).real ** 2, _solve(lower.T, b))

        stack, (pivots, x) = rewrite_blocks(
            factor, self._upper_blocks(), jnp.where(alive, noise, 1), self.analyse(b)
        )
        regular = ~alive | (pivots > _SINGULAR * (self.gram.diagonal(self.images[:, 0]) + noise))
        logdet = jnp.sum(jnp.where(regular, jnp.log(pivots), jnp.nan) * self.fourier.pairs[:, None])
        return BlockCholesky(stack, logdet), self.synthesise(x)


def without_gradient(tree: T) -> T:
    """The gradient in leaves that are held fixed."""
    return jax.tree.map(lambda _: jnp.zeros(0), tree)


def _whiten(factor: Array, v: Array) -> Array:
    return lax.linalg.triangular_solve(factor.T, v.T, left_side=True, lower=True).T


def _solve(factor: Array, v: Array) -> Array:
    options = {"left_side": True, "lower": True, "transpose_a": True, "conjugate_a": True}
    return lax.linalg.triangular_solve(factor.T, _whiten(factor, v).T, **options).T


def invert(factor: Array) -> Array:
    """The inverse of one block, from its entry in a `BlockCholesky`."""
    root = _whiten(factor, jnp.eye(len(factor), dtype=factor.dtype))
    return matmul(root.conj(), root.T)


@pytree
class BlockCholesky:
    """Lᵀ for each block L Lᴴ, which is L in the memory order that LAPACK reads."""

    stack: Array
    logdet: Array

    def whiten(self, v: Array) -> Array:
        """L⁻¹ applied to each row."""
        return each_block(_whiten, self.stack, v)

    def solve(self, v: Array) -> Array:
        return each_block(_solve, self.stack, v)

    def colour(self, v: Array) -> Array:
        """Lᴴ applied to each row."""
        return each_block(lambda factor, v: matmul(v.conj(), factor.T).conj(), self.stack, v)

    def times(self, v: Array) -> Array:
        return each_block(lambda factor, v: matmul(matmul(v.conj(), factor.T).conj(), factor), self.stack, v)

    def inverse(self) -> Array:
        return each_block(invert, self.stack)
