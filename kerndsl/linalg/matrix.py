"""A = D + K + UᵀU, the one form that every plan takes, and what a solver for it provides."""

from __future__ import annotations

from typing import Any, Protocol, Self

import jax.numpy as jnp
from jax import Array

from kerndsl.linalg.lowrank import Basis, Factor, lowrank_matvec
from kerndsl.linalg.tiles import PAIR_TILE, Rows, fenced, matmul, over_pairs, over_rows
from kerndsl.numerics import pytree


class Gram(Protocol):
    """A symmetric function of two points. It is a pytree, differentiable in its leaves.

    One that knows its rows may have a faster `times(v)` for v K.
    """

    def tile(self, x: Array, y: Array) -> Array: ...

    def diagonal(self, x: Array) -> Array: ...


def gram_tile(gram: Gram, x: Array, y: Array) -> Array:
    return fenced(lambda gram, x, y: gram.tile(x, y), gram, x, y)


def logdet_of(pivots: Array, variances: Array) -> tuple[Array, Array]:
    """From a Cholesky factor's squared diagonal and the matrix's own: logdet, and its likely rounding error.

    A pivot is what is left of a variance, and carries that variance's rounding. Near it, it means nothing.
    """
    shares = 2.0**-52 * variances / pivots
    return jnp.sum(jnp.where(shares < 1 / 16, jnp.log(pivots), jnp.nan)), 2 * jnp.sqrt(jnp.sum(shares**2))


def cross_matvec(gram: Gram, x: Array, y: Array, v: Array) -> Array:
    """v K(y, x), for a few points x and any number of points y."""
    tile = max(PAIR_TILE, PAIR_TILE**2 // x.shape[1])
    return over_rows(lambda y, v: (matmul(gram_tile(gram, x, y), v.T), None), y, v, tile=tile)[0].T


def cross_gram(gram: Gram, x: Array, y: Array) -> Array:
    """K(x, y), for a few points x and any number of points y."""
    return over_rows(lambda y: (None, gram_tile(gram, x, y)), y, tile=PAIR_TILE)[1]


@pytree
class Matrix:
    """A diagonal D (1 on the padding), a full-rank `gram` K if there is one, and low-rank `bases`."""

    rows: Rows
    diagonal: Array
    gram: Gram | None
    bases: tuple[Basis, ...]

    def matvec(self, v: Array) -> Array:
        """v A, in memory linear in the rows. Differentiable."""
        product = self.diagonal * v + sum(lowrank_matvec(basis, self.rows, v) for basis in self.bases)
        if (gram := self.gram) is None:
            return product
        if own := getattr(gram, "times", None):
            return product + own(v)

        def step(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[None, Array, Array]:
            tile = gram_tile(gram, left[0], right[0])
            return None, matmul(tile, right[1].T).T, matmul(left[1], tile)

        return product + over_pairs(step, (self.rows.x, v))[1] * self.rows.mask

    def features(self, factor: Factor) -> Array | None:
        """The whole of U, for algorithms that visit pairs of rows."""
        return factor.stored(self.rows) if self.bases else None

    def block(self, left: tuple[Rows, Array | None], right: tuple[Rows, Array | None]) -> Array:
        """A tile of K + UᵀU, from tiles of the rows and of `features`."""
        (a, u), (b, v) = left, right
        if self.gram is None:
            tile = jnp.zeros((a.size, b.size), a.x.dtype)
        else:
            tile = fenced(
                lambda gram, a, b: gram.tile(a.x, b.x) * (a.mask[:, None] * b.mask), self.gram, a, b
            )
        return tile if u is None or v is None else tile + matmul(u.T, v)


@pytree
class Solution:
    """x = b A⁻¹, and its coefficients U xᵀ. A solver that did not converge leaves NaN."""

    x: Array
    weights: Array


class Solver(Protocol):
    """A factorisation of a `Matrix`. It is a pytree; `logdet` is NaN if the matrix is singular."""

    @property
    def matrix(self) -> Matrix: ...

    @property
    def factor(self) -> Factor: ...

    @property
    def logdet(self) -> Array: ...

    @property
    def rounding(self) -> Array:
        """The likely error of `logdet` from rounding alone."""

    @property
    def captured(self) -> Array | None:
        """Each basis's share of the diagonal of UᵀU, where the factorisation came across it."""

    @classmethod
    def factorize(cls, matrix: Matrix, b: Array, tol: Any) -> tuple[Self, Solution]:
        """Factorise, and solve for b, which may have no rows, to a relative residual of `tol`."""

    def solve(self, b: Array, tol: Any) -> Solution: ...

    def gradient(self, solution: Solution, count: int) -> Matrix:
        """The gradient in the matrix's leaves of -½ (Σ b A⁻¹ bᵀ + count · logdet A)."""

    def inverse_diagonal(self) -> Array: ...

    def leverages(self) -> Array:
        """The diagonal of U A⁻¹ Uᵀ."""

    def spread(self, gram: Gram | None, x: Array, u: Array | None) -> tuple[Array | None, Array | None]:
        """P and Q such that the posterior covariance at new points x is gram(x, x) + P Pᵀ - Q Qᵀ.

        `gram` and `u` say how the new points covary with the rows, through K and through U.
        """
