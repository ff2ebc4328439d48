"""Solving with A = B + UᵀU, where B = D + K has a fast solve of its own."""

from __future__ import annotations

from typing import Any, Protocol, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from kerndsl.errors import PlanError
from kerndsl.linalg.conjugate import conjugate_gradients
from kerndsl.linalg.lowrank import Factor
from kerndsl.linalg.matrix import Gram, Matrix, Solution, cross_gram, logdet_of
from kerndsl.linalg.tiles import matmul
from kerndsl.numerics import pytree

_REFINEMENTS = 3
_SPREAD_TOL = 1e-8  # a variance is off by about the square of this residual


class Core(Protocol):
    """A factorisation of B. It is a pytree, and vectors are its rows' (c, N)."""

    @property
    def direct(self) -> bool:
        """Whether `solve` applies B⁻¹. If not it preconditions, and `colour` stands in for `whiten`."""

    @property
    def stable(self) -> bool:
        """Whether `solve` is as accurate as Cholesky's, so that its residual needs no check.

        Only a core that is not stable needs `norm`, `times` and `colour`.
        """

    @property
    def logdet(self) -> Array:
        """NaN if B is singular."""

    @property
    def norm(self) -> Array:
        """About ‖B‖."""

    def solve(self, b: Array) -> Array: ...

    def times(self, v: Array) -> Array: ...

    def colour(self, v: Array) -> Array:
        """Q, linear in v, with Q Qᵀ = v B vᵀ."""

    def whiten(self, cross: Array) -> tuple[Array, Array]:
        """P and Q, linear in covariances with the rows, with Q Qᵀ - P Pᵀ = cross B⁻¹ crossᵀ."""

    def inverse_diagonal(self) -> Array: ...

    def gradient(self, x: Array, weights: Array, count: int) -> tuple[Gram, Array]:
        """½ Σᵢⱼ (xᵀ diag(weights) x - count · B⁻¹)ᵢⱼ ∂Bᵢⱼ, in K's leaves and in D."""


class Structure(Gram, Protocol):
    """A `Gram` that knows its rows, and so multiplies and factorises faster than tile by tile."""

    def times(self, v: Array) -> Array:
        """v K. Differentiable."""

    def factorize(self, diagonal: Array, b: Array) -> tuple[Core, Array]:
        """The core, and its `solve` of b."""


@pytree
class StructuredSolver:
    """Woodbury's formula over the core, through C = I + U B⁻¹ Uᵀ = (Rᵀ R)⁻¹. `logdet` needs a direct core."""

    matrix: Matrix
    factor: Factor
    core: Core
    u: Array
    root: Array  # R
    update: Array  # R U B⁻¹, so that A⁻¹ = B⁻¹ - updateᵀ update
    logdet: Array
    rounding: Array

    @classmethod
    def factorize(cls, matrix: Matrix, b: Array, tol: Any) -> tuple[StructuredSolver, Solution]:
        factor = Factor.of(matrix.bases)
        u = factor.stored(matrix.rows) if matrix.bases else jnp.zeros((0, matrix.rows.size))
        core, solved = cast(Structure, matrix.gram).factorize(matrix.diagonal, jnp.concatenate([u, b]))
        identity = jnp.eye(len(u))
        capacitance = identity + matmul(solved[: len(u)], u.T)
        lower = lax.linalg.cholesky(capacitance)
        root = lax.linalg.triangular_solve(lower, identity, left_side=True, lower=True)
        logdet, rounding = logdet_of(jnp.diagonal(lower) ** 2, jnp.diagonal(capacitance))
        logdet += core.logdet if core.direct else jnp.nan
        rounding += getattr(core, "rounding", 0)
        solver = cls(matrix, factor, core, u, root, matmul(root, solved[: len(u)]), logdet, rounding)
        return solver, solver._refined(solved[len(u) :]) if core.stable else solver.solve(b, tol)

    @property
    def captured(self) -> Array | None:
        return self.factor.variances(self.u) if len(self.u) else None

    def _times(self, v: Array) -> Array:
        return self.core.times(v) + matmul(matmul(v, self.u.T), self.u)

    def _solution(self, x: Array) -> Solution:
        x = x + 0 * self.core.logdet
        return Solution(x, matmul(self.u, x.T))

    def _refined(self, x: Array) -> Solution:
        """From x = b B⁻¹, steps that keep x B + wᵀU = b and close the gap between w and U xᵀ.

        The weights come from C, since U xᵀ itself cancels badly where the features are large.
        """
        weights = jnp.zeros((len(self.u), len(x)))
        for _ in range(_REFINEMENTS if len(self.u) else 0):
            step = matmul(self.root, matmul(self.u, x.T) - weights)
            x, weights = x - matmul(step.T, self.update), weights + matmul(self.root.T, step)
        return Solution(x + 0 * self.logdet, weights)

    def solve(self, b: Array, tol: Any) -> Solution:
        if not len(b):
            return self._solution(b)
        if self.core.stable:
            return self._refined(self.core.solve(b))

        def precondition(v: Array) -> Array:
            return self.core.solve(v) - matmul(matmul(v, self.update.T), self.update)

        norm = self.core.norm + jnp.max(jnp.sum(self.u**2, axis=1), initial=0)
        # With a direct core a step gains many digits, so it may as well go as far as a dense solve does.
        wanted = jnp.minimum(tol, 1e-12) if self.core.direct else tol
        return self._solution(conjugate_gradients(self._times, precondition, b, wanted, norm))

    def gradient(self, solution: Solution, count: int) -> Matrix:
        rows, u = self.matrix.rows, self.u
        weights = jnp.concatenate([jnp.ones(len(solution.x)), jnp.full(len(u), float(count))])
        gram, diagonal = self.core.gradient(jnp.concatenate([solution.x, self.update]), weights, count)
        bases: tuple[Any, ...] = ()
        if len(u):
            pulled = matmul(solution.weights, solution.x) - count * matmul(self.root.T, self.update)
            bases, _ = self.factor.gradient(
                lambda _, tile: (tile, None), lambda span: matmul(pulled[span], u[span].T), rows.x, pulled
            )
        return Matrix(jax.tree.map(jnp.zeros_like, rows), diagonal, gram, bases)

    def inverse_diagonal(self) -> Array:
        if not self.core.direct:
            raise PlanError(
                "the diagonal of the inverse is out of reach of an iterative solve",
                "Score held-out rows instead, or allow the memory for a direct factorisation.",
            )
        return self.core.inverse_diagonal() - jnp.sum(self.update**2, axis=0)

    def leverages(self) -> Array:
        return 1 - jnp.sum(self.root**2, axis=0)

    def spread(self, gram: Gram | None, x: Array, u: Array | None) -> tuple[Array | None, Array | None]:
        assert gram is not None
        rows = self.matrix.rows
        cross, u = cross_gram(gram, x, rows.x) * rows.mask, jnp.zeros((0, x.shape[1])) if u is None else u
        if self.core.direct:
            plus, minus = self.core.whiten(cross)
            return jnp.hstack([plus, matmul(self.root, u).T - matmul(cross, self.update.T)]), minus
        # A slope in x then gets a checked solve of its own, and is not taken through the iteration.
        solved = lax.custom_linear_solve(
            self._times,
            cross + matmul(u.T, self.u),
            lambda _, b: self.solve(b, _SPREAD_TOL).x,
            symmetric=True,
        )
        return u.T, jnp.hstack([self.core.colour(solved), matmul(solved, self.u.T)])
