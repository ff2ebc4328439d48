"""The Cholesky factor of one tile, and division by it, out of matrix products.

LAPACK would do this, but its threads keep spinning after each call, on the cores that XLA's products need:
in a tiled factorisation that costs up to half of the time. It gets only blocks too small for it to thread.
"""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from kerndsl.linalg.tiles import matmul
from kerndsl.numerics import pytree

_BLOCK = 32
# A product with L⁻¹ loses cond(L) roundings that substitution would not. Past this, one correction wins them
# back.
_BENIGN = 1e3


@pytree
class Triangle:
    """L and L⁻¹, and whether dividing by L needs a correction. With no inverse it divides by substitution."""

    lower: Array
    inverse: Array | None = None
    corrections: Any = None

    @staticmethod
    def by_lapack(matrix: Array) -> Triangle:
        """For a small matrix, where LAPACK has little to compete with and compile time matters most."""
        return Triangle(lax.linalg.cholesky(matrix, symmetrize_input=False))

    @staticmethod
    def of(matrix: Array) -> Triangle:
        """Eliminating [A | I] a block of rows at a time leaves [Lᵀ | L⁻¹]."""
        size = len(matrix)
        padded = -(-size // _BLOCK) * _BLOCK
        identity = jnp.eye(padded)
        both = jnp.hstack([identity.at[:size, :size].set(matrix), identity])

        def step(k: Array, done: Array) -> Array:
            start = k * _BLOCK
            above = lax.dynamic_slice_in_dim(done, start, _BLOCK, axis=1)
            # The mask also keeps the transpose out of the product, where it would halve the speed.
            above = jnp.where(jnp.arange(padded) < start, above.T, 0)
            rest = lax.dynamic_slice_in_dim(both, start, _BLOCK) - matmul(above, done)
            lower = lax.linalg.cholesky(
                lax.dynamic_slice_in_dim(rest, start, _BLOCK, axis=1), symmetrize_input=False
            )
            halves = jnp.eye(_BLOCK).reshape(_BLOCK, 2, -1).swapaxes(0, 1)
            inverse = lax.linalg.triangular_solve(
                jnp.stack([lower, lower]), halves, left_side=True, lower=True
            )
            inverse = inverse.swapaxes(0, 1).reshape(_BLOCK, _BLOCK)
            rows = matmul(inverse, rest)
            rows += matmul(inverse, rest - matmul(lower, rows))
            rows = lax.dynamic_update_slice_in_dim(rows, lower.T, start, axis=1)
            return lax.dynamic_update_slice_in_dim(done, rows, start, axis=0)

        done = lax.fori_loop(0, padded // _BLOCK, step, jnp.zeros_like(both))
        lower, inverse = jnp.triu(done[:size, :size]).T, done[:size, padded : padded + size]
        # The condition number of L with its rows scaled alike, which is the one that the error follows.
        condition = jnp.sqrt(size * jnp.max(matmul(inverse**2, jnp.diagonal(matrix))))
        return Triangle(lower, inverse, (condition > _BENIGN).astype(int))

    def divide(self, b: Array, transposed: bool = True) -> Array:
        """b L⁻ᵀ, or b L⁻¹."""
        if self.inverse is None:
            return lax.linalg.triangular_solve(
                self.lower, b, left_side=False, lower=True, transpose_a=transposed
            )
        lower, inverse = (self.lower.T, self.inverse.T) if transposed else (self.lower, self.inverse)
        return lax.fori_loop(
            0, self.corrections, lambda _, x: x + matmul(b - matmul(x, lower), inverse), matmul(b, inverse)
        )
