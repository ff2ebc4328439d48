"""The inverse square root of a Gram matrix that may be singular."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from kerndsl.linalg.tiles import matmul, tile_size

# A residual variance below this share of the variance is rounding error, not information.
DEPENDENT = 4e-15
_PANEL = 96


def whitener(gram: Array, magnitudes: Array | None = None) -> tuple[Array, Array]:
    """An order of the rows, and a lower triangular W with W G Wᵀ = I in that order.

    Rows that depend on earlier ones come last and are 0 in W. Taking the largest residual first is what keeps
    W accurate at condition numbers near 1/ε, where no jitter-free plain factorisation exists. `magnitudes`
    are what each row's rounding error is relative to, where that is more than its variance.
    """
    size = len(gram)
    variance = jnp.diagonal(gram) if magnitudes is None else magnitudes
    scale = jnp.where(variance > 0, lax.rsqrt(jnp.where(variance > 0, variance, 1)), 0)
    width = tile_size(size, _PANEL)

    def panel(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], tuple[Array, Array, Array]]:
        schur, residual = state

        def pivot(state: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
            columns, residual = state
            best = jnp.argmax(residual)
            kept = residual[best] > DEPENDENT
            root = jnp.sqrt(jnp.where(kept, residual[best], 1))
            column = (schur[best] - matmul(columns[:, best], columns)) / root
            column = jnp.where(kept & (residual > -jnp.inf), column.at[best].set(root), 0)
            return (columns.at[k].set(column), (residual - column**2).at[best].set(-jnp.inf)), (best, kept)

        (columns, residual), chosen = lax.scan(pivot, (jnp.zeros((width, size)), residual), jnp.arange(width))
        return (schur - matmul(columns.T, columns), residual), (columns, *chosen)

    start = (gram * scale[:, None] * scale, jnp.where(variance > 0, jnp.diagonal(gram) / variance, 0.0))
    columns, order, kept = lax.scan(panel, start, length=size // width)[1]
    order, kept = order.ravel(), kept.ravel()
    upper = columns.reshape(size, size)[:, order] + jnp.diag(jnp.where(kept, 0.0, 1.0))
    inverse = lax.linalg.triangular_solve(upper, jnp.eye(size), left_side=True, transpose_a=True)
    # A kernel that is not finite must not pass for one of rank 0.
    return order, inverse * kept[:, None] * scale[order] + 0 * jnp.sum(variance)
