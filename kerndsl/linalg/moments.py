"""HSIC and MMD of structured matrices, in memory linear in the rows. Both are differentiable."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
from jax import Array

from kerndsl.errors import DataError
from kerndsl.linalg.lowrank import Factor
from kerndsl.linalg.matrix import Matrix
from kerndsl.linalg.tiles import matmul, over_pairs, over_rows


def require_pairs(rows: int, other: int, unbiased: bool) -> None:
    if rows != other:
        raise DataError(
            f"X has {rows:,} rows and Y has {other:,}", "HSIC needs one row of Y for each row of X."
        )
    if unbiased and rows < 4:
        raise DataError(f"the unbiased HSIC needs 4 rows, and there are {rows}", "Use unbiased=False.")


def require_samples(rows: int, other: int, unbiased: bool) -> None:
    if unbiased and min(rows, other) < 2:
        raise DataError("the unbiased MMD needs 2 rows in each sample", "Use unbiased=False.")


def _own_diagonal(matrix: Matrix) -> Array:
    """The diagonal of K + UᵀU."""
    rows, factor = matrix.rows, Factor.of(matrix.bases)
    diagonal = jnp.zeros_like(rows.mask) if matrix.gram is None else matrix.gram.diagonal(rows.x)
    if matrix.bases:
        diagonal += factor.captured(rows).sum(axis=0)
    return diagonal * rows.mask


def _by_pairs(a: Matrix, b: Matrix) -> tuple[Array, Array, Array]:
    def step(left: Any, right: Any) -> tuple[Array, Array, Array]:
        tiles = a.block(left[0], right[0]), b.block(left[1], right[1])
        ones = jnp.ones(len(tiles[0]), tiles[0].dtype)
        along, down = (
            jnp.stack([f(tile) for tile in tiles])
            for f in (lambda t: matmul(t, ones), lambda t: matmul(ones, t))
        )
        return matmul(tiles[0].ravel(), tiles[1].ravel()), along, down

    product, sums = over_pairs(step, [(m.rows, m.features(Factor.of(m.bases))) for m in (a, b)])
    return product, sums, jnp.stack([_own_diagonal(a), _own_diagonal(b)])


def _by_features(a: Matrix, b: Matrix) -> tuple[Array, Array, Array]:
    f, g = Factor.of(a.bases), Factor.of(b.bases)

    def step(x: Array, y: Array, mask: Array) -> tuple[Any, Array]:
        u, v = f.at(x) * mask, g.at(y) * mask
        return (matmul(u, v.T), matmul(u, mask), matmul(v, mask)), jnp.stack([(u * u).sum(0), (v * v).sum(0)])

    (cross, u_sum, v_sum), diagonals = over_rows(step, a.rows.x, b.rows.x, a.rows.mask, tile=2048)
    sums = jnp.concatenate([f.expand(a.rows, u_sum[:, None]), g.expand(b.rows, v_sum[:, None])])
    return jnp.sum(cross**2), sums, diagonals


def hsic(a: Matrix, b: Matrix, unbiased: bool) -> Array:
    """tr(A H B H)/n², or its unbiased form, which leaves the diagonals out."""
    mask = a.rows.mask
    count = jnp.sum(mask)
    # Of the matrices without D: the sum of their entrywise product, their row sums and their diagonals.
    narrow = all(m.gram is None and sum(basis.size for basis in m.bases) < len(mask) for m in (a, b))
    product, sums, own = (_by_features if narrow else _by_pairs)(a, b)
    diagonals = jnp.zeros_like(own) if unbiased else own + jnp.stack([a.diagonal, b.diagonal]) * mask
    product += jnp.sum(diagonals[0] * diagonals[1] - own[0] * own[1])
    sums += diagonals - own
    totals, inner = jnp.prod(jnp.sum(sums, axis=1)), jnp.sum(sums[0] * sums[1])
    if unbiased:
        return (product + totals / ((count - 1) * (count - 2)) - 2 * inner / (count - 2)) / (
            count * (count - 3)
        )
    return (product + totals / count**2 - 2 * inner / count) / count**2


def mmd_squared(pooled: Matrix, first: Array, unbiased: bool) -> Array:
    """MMD² between the rows where `first` is 1 and the others."""
    members = jnp.stack([first, pooled.rows.mask - first])
    sizes = jnp.sum(members, axis=1)
    if not unbiased:
        # One signed vector, so that what the two samples share cancels before it is summed.
        contrast = members[:1] / sizes[0] - members[1:] / sizes[1]
        return jnp.maximum(jnp.sum(pooled.matvec(contrast) * contrast), 0)
    sums = matmul(pooled.matvec(members), members.T)
    within = jnp.diagonal(sums) - matmul(members, _own_diagonal(pooled) + pooled.diagonal)
    return jnp.sum(within / (sizes * (sizes - 1))) - 2 * sums[0, 1] / jnp.prod(sizes)
