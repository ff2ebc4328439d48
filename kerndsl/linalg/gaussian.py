"""Differentiable solves and Gaussian likelihoods: one derivative rule each, for every solver."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from kerndsl.linalg.matrix import Matrix, Solution, Solver
from kerndsl.linalg.tiles import matmul
from kerndsl.numerics import pytree, static


@pytree
class Regression:
    """Targets y ~ N(coefficients · design, A), with the coefficients by generalised least squares.

    Rows of `solution` and `b` are the residuals of the targets, and then the design made orthonormal under
    A⁻¹.
    """

    b: Array
    solution: Solution
    coefficients: Array  # (targets, design rows)
    root: Array  # R with Rᵀ R = (design A⁻¹ designᵀ)⁻¹, the covariance of the coefficients
    targets: int = static()

    @staticmethod
    def of(b: Array, solution: Solution, targets: int) -> Regression:
        """From the solution for b, whose rows are the targets and then the design."""
        extra = len(b) - targets
        if not extra:
            return Regression(b, solution, jnp.zeros((targets, 0)), jnp.zeros((0, 0)), targets)
        products = matmul(solution.x[targets:], b.T)
        lower = lax.linalg.cholesky(products[:, targets:])
        root = lax.linalg.triangular_solve(lower, jnp.eye(extra), left_side=True, lower=True)
        coefficients = matmul(root.T, matmul(root, products[:, :targets])).T
        mix = jnp.block([[jnp.eye(targets), -coefficients], [jnp.zeros((extra, targets)), root]])
        mixed = Solution(matmul(mix, solution.x), matmul(solution.weights, mix.T))
        return Regression(matmul(mix, b), mixed, coefficients, root, targets)

    @property
    def residuals(self) -> Solution:
        return Solution(self.solution.x[: self.targets], self.solution.weights[:, : self.targets])

    @property
    def design(self) -> Solution:
        return Solution(self.solution.x[self.targets :], self.solution.weights[:, self.targets :])

    @property
    def quadratic(self) -> Array:
        return jnp.sum(self.b[: self.targets] * self.residuals.x)

    def log_likelihood(self, solver: Solver) -> Array:
        constant = jnp.sum(solver.matrix.rows.mask) * math.log(2 * math.pi)
        return -0.5 * (self.quadratic + self.targets * (solver.logdet + constant))


Observer = Callable[[Solver, Regression, Any], Any]


def _inner(gradient: Any, tangent: Any) -> Array:
    pairs = zip(jax.tree.leaves(gradient), jax.tree.leaves(tangent), strict=True)
    return sum((jnp.sum(g * t) for g, t in pairs if g.size), start=jnp.zeros(()))


def likelihood(
    method: type[Solver], matrix: Matrix, b: Array, targets: int, tol: Any, observe: Observer, context: Any
) -> tuple[Array, Any]:
    """The log likelihood of the first `targets` rows of b given the rest as a design; or with none, logdet A.

    The second result is `observe(solver, regression, context)`, which has no gradient.
    """
    return _likelihood(method, targets, observe, matrix, b, lax.stop_gradient((tol, context)))


def _evaluate(
    method: type[Solver], targets: int, observe: Observer, matrix: Matrix, b: Array, extra: Any
) -> Any:
    solver, solution = method.factorize(matrix, b, extra[0])
    regression = Regression.of(b, solution, targets)
    value = regression.log_likelihood(solver) if targets else solver.logdet
    return (value, observe(solver, regression, extra[1])), solver, regression


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def _likelihood(method: Any, targets: int, observe: Observer, matrix: Matrix, b: Array, extra: Any) -> Any:
    return _evaluate(method, targets, observe, matrix, b, extra)[0]


@_likelihood.defjvp
def _likelihood_jvp(method: Any, targets: int, observe: Observer, primals: Any, tangents: Any) -> Any:
    # The whole gradient, then its product with the tangent: that serves forward and reverse mode alike.
    (value, seen), solver, regression = _evaluate(method, targets, observe, *primals)
    residuals = regression.residuals
    change = _inner(solver.gradient(residuals, targets or -2), tangents[0])
    change -= _inner(residuals.x, tangents[1][:targets])
    return (value, seen), (change, jax.tree.map(jnp.zeros_like, seen))


def solve(method: type[Solver], matrix: Matrix, b: Array, tol: Any) -> tuple[Array, Solver]:
    """b A⁻¹, differentiable through A's product with a vector and not through the factorisation."""
    solver, _ = method.factorize(lax.stop_gradient(matrix), lax.stop_gradient(b[:0]), tol)
    mask = matrix.rows.mask
    x = lax.custom_linear_solve(
        lambda v: matrix.matvec(v * mask), b, lambda _, v: solver.solve(v * mask, tol).x, symmetric=True
    )
    return x, solver
