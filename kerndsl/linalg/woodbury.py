"""Solving with A = D + UᵀU through the small matrix C = I + U D⁻¹ Uᵀ, streaming over the rows."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from kerndsl.linalg.capacitance import accumulate
from kerndsl.linalg.lowrank import Factor, lower_times
from kerndsl.linalg.matrix import Gram, Matrix, Solution, logdet_of
from kerndsl.linalg.tiles import matmul
from kerndsl.numerics import pytree

_EPS = 2.0**-52
_FREE_REFINEMENTS, _MOST_REFINEMENTS = 5, 12


@pytree
class WoodburySolver:
    matrix: Matrix
    factor: Factor
    overlap: Array  # U D⁻¹ Uᵀ
    root: Array  # the inverse of C's Cholesky factor
    logdet: Array
    rounding: Array
    captured: Array | None

    @classmethod
    def factorize(cls, matrix: Matrix, b: Array, tol: Any) -> tuple[WoodburySolver, Solution]:
        factor = Factor.of(matrix.bases)
        overlap, projection, captured = accumulate(matrix, factor, b, tol)
        identity = jnp.eye(factor.rank)
        lower = lax.linalg.cholesky(overlap + identity, symmetrize_input=False)
        root = lax.linalg.triangular_solve(lower, identity, left_side=True, lower=True)
        logdet, rounding = logdet_of(jnp.diagonal(lower) ** 2, jnp.diagonal(overlap))
        logdet += jnp.sum(jnp.log(matrix.diagonal))
        solver = cls(matrix, factor, overlap, root, logdet, rounding, captured)
        return solver, solver._refine(b, projection, tol)

    def _inverse(self, z: Array) -> Array:
        """C⁻¹ z."""
        return matmul(self.root.T, matmul(self.root, z))

    def solve(self, b: Array, tol: Any) -> Solution:
        return self._refine(b, self.factor.project(self.matrix.rows, b / self.matrix.diagonal), tol)

    def _refine(self, b: Array, projection: Array, tol: Any) -> Solution:
        """Woodbury's formula, repeated on its own residual, because one application is not backward stable.

        Each pass keeps x D + wᵀU = b, so the residual is gapᵀU with gap = U xᵀ - w, and costs nothing to
        know.
        """
        factor, diagonal = self.factor, self.matrix.diagonal
        if not len(b):
            return Solution(b, projection)
        precision = self.matrix.rows.mask / diagonal
        largest = jnp.max(diagonal * self.matrix.rows.mask)

        sizes = jnp.sqrt(largest * jnp.abs(jnp.diagonal(self.overlap)))

        def norms(v: Array) -> Array:
            return jnp.sqrt(jnp.sum(v * v, axis=1))

        def residual(gap: Array) -> Array:
            return jnp.sqrt(jnp.abs(largest * jnp.sum(gap * matmul(self.overlap, gap), axis=0)))

        def advance(state: Any) -> Any:
            x, weights, gap, _, current, passes = state
            # A weak feature's gap is mostly rounding, and closing it would only put rounding into x.
            change = self._inverse(
                jnp.where(jnp.abs(gap) * sizes[:, None] > wanted / (8 * factor.rank), gap, 0)
            )
            raw_change = factor.unwhiten(change).T

            def step(points: Array, x: Array, precision: Array) -> tuple[Array, Array]:
                raw = factor.raw(points)
                x = x - matmul(raw_change, raw) * precision
                return matmul(raw, x.T), x

            projection, x = factor.stream(step, self.matrix.rows.x, x, precision)
            gap = factor.whiten(projection) - (weights + change)
            return x, weights + change, gap, current, residual(gap), passes + 1

        def improving(state: tuple[Array, ...]) -> Array:
            *_, previous, current, passes = state
            # A large step brings its own rounding, so the first few need not each improve on the last.
            unmet = (current > wanted) & ((current < previous / 2) | (passes < _FREE_REFINEMENTS))
            return (passes == 0) | (jnp.any(unmet) & (passes < _MOST_REFINEMENTS))

        wanted, unknown = 0.1 * tol * norms(b), jnp.full(len(b), jnp.inf)
        start = (b * precision, jnp.zeros_like(projection), projection, unknown, unknown, jnp.array(0))
        x, weights, gap, _, current, _ = lax.while_loop(improving, advance, start)
        # What dense Cholesky would leave: a few roundings of ‖A‖ ‖x‖.
        rounding = 64 * _EPS * largest * (1 + jnp.trace(self.overlap)) * norms(x)
        failed = jnp.where(current <= jnp.maximum(10 * wanted, rounding), 0 * self.logdet, jnp.nan)
        # The last correction is free for the weights, and a prediction magnifies what it removes.
        return Solution(x + failed[:, None], weights + self._inverse(gap) + failed)

    def gradient(self, solution: Solution, count: int) -> Matrix:
        """With S = xᵀx - count · A⁻¹, the gradient is U S in U and ½ diag S in D; and U A⁻¹ = C⁻¹ U D⁻¹."""
        matrix, weights = self.matrix, solution.weights
        inverse = matmul(self.root.T, self.root)

        def pull(u: Array, x: Array, precision: Array) -> tuple[Array, Array]:
            solved = matmul(inverse, u) * precision
            inverse_diagonal = precision * (1 - jnp.sum(u * solved, axis=0))
            return matmul(weights, x) - count * solved, 0.5 * (
                jnp.sum(x * x, axis=0) - count * inverse_diagonal
            )

        def overlap(span: slice) -> Array:
            # C⁻¹ (C - I) and not I - C⁻¹, which would lose the weak features to cancellation.
            return matmul(weights[span], weights[span].T) - count * matmul(
                inverse[span], self.overlap[:, span]
            )

        precision = matrix.rows.mask / matrix.diagonal
        bases, diagonal = self.factor.gradient(pull, overlap, matrix.rows.x, solution.x, precision)
        return Matrix(jax.tree.map(jnp.zeros_like, matrix.rows), diagonal, None, bases)

    def inverse_diagonal(self) -> Array:
        def step(x: Array) -> tuple[None, Array]:
            return None, jnp.sum(lower_times(self.root, self.factor.at(x)) ** 2, axis=0)

        diagonal = self.matrix.diagonal
        return (1 - self.factor.stream(step, self.matrix.rows.x)[1] / diagonal) / diagonal

    def leverages(self) -> Array:
        return 1 - jnp.sum(self.root**2, axis=0)

    def spread(self, gram: Gram | None, x: Array, u: Array | None) -> tuple[Array | None, Array | None]:
        assert u is not None
        return lower_times(self.root, u).T, None
