"""Solving with a matrix in full, by tiled Cholesky."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from kerndsl.linalg.cholesky import Cholesky, tile_for
from kerndsl.linalg.lowrank import Factor
from kerndsl.linalg.matrix import Gram, Matrix, Solution, cross_gram, logdet_of
from kerndsl.linalg.tiles import Rows, add, fenced, matmul, put_tile, take_tile
from kerndsl.numerics import pytree


@pytree
class DenseSolver:
    matrix: Matrix
    factor: Factor
    u: Array | None
    cholesky: Cholesky
    logdet: Array
    rounding: Array

    tile_width = staticmethod(tile_for)

    @classmethod
    def factorize(cls, matrix: Matrix, b: Array, tol: Any) -> tuple[DenseSolver, Solution]:
        factor = Factor.of(matrix.bases)
        rows, u = matrix.rows, matrix.features(factor)

        def block(i: Any, j: Any, width: int) -> Array:
            tile = matrix.block(take_tile((rows, u), i, width), take_tile((rows, u), j, width))
            return tile + jnp.eye(width) * (take_tile(matrix.diagonal, i, width) * (i == j))

        cholesky = Cholesky.of(block, rows.size, cls.tile_width(rows.size))
        variance = matrix.diagonal + (0 if u is None else jnp.sum(u * u, axis=0))
        if matrix.gram is not None:
            variance += matrix.gram.diagonal(rows.x) * rows.mask
        solver = cls(matrix, factor, u, cholesky, *logdet_of(cholesky.diagonal() ** 2, variance))
        return solver, solver.solve(b, tol)

    @property
    def captured(self) -> Array | None:
        return None if self.u is None else self.factor.variances(self.u)

    def solve(self, b: Array, tol: Any) -> Solution:
        x = self.cholesky.solve(b) + 0 * self.logdet if len(b) else b
        return Solution(x, jnp.zeros((0, len(b))) if self.u is None else matmul(self.u, x.T))

    def gradient(self, solution: Solution, count: int, signs: Array | float = 1.0) -> Matrix:
        """½ Σᵢⱼ (xᵀ diag(signs) x - count · A⁻¹)ᵢⱼ ∂Aᵢⱼ, contracted tile by tile."""
        matrix, width = self.matrix, self.cholesky.width

        def contract(gram: Gram, weights: Array, a: Rows, b: Rows) -> Gram:
            return jax.vjp(lambda gram: gram.tile(a.x, b.x), gram)[1](weights * (a.mask[:, None] * b.mask))[0]

        def step(i: Any, j: Any, inverse: Array, state: tuple[Any, Array]) -> tuple[Any, Array]:
            (a, left), (b, right) = (take_tile((matrix.rows, solution.x), k, width) for k in (i, j))
            weights = (matmul(left.T * signs, right) - count * inverse) * jnp.where(i == j, 0.5, 1.0)
            gram = (
                None if matrix.gram is None else add(state[0], fenced(contract, matrix.gram, weights, a, b))
            )
            # A row of tiles ends on the diagonal, so what is left here is the diagonal's gradient.
            return gram, put_tile(state[1], jnp.diagonal(weights), i)

        zero = jax.tree.map(jnp.zeros_like, matrix)
        gram, diagonal = self.cholesky.fold_inverse(step, (zero.gram, zero.diagonal))
        if (u := self.u) is None:
            return Matrix(zero.rows, diagonal, gram, ())
        pulled = matmul(solution.weights, solution.x) - count * self.cholesky.solve(u)
        bases, _ = self.factor.gradient(
            lambda _, tile: (tile, None), lambda span: matmul(pulled[span], u[span].T), matrix.rows.x, pulled
        )
        return Matrix(zero.rows, diagonal, gram, bases)

    def inverse_diagonal(self) -> Array:
        return self.cholesky.fold_inverse(
            lambda i, _, tile, found: put_tile(found, jnp.diagonal(tile), i), jnp.zeros(self.matrix.rows.size)
        )

    def leverages(self) -> Array:
        return jnp.zeros(0) if self.u is None else jnp.sum(self.cholesky.whiten(self.u) ** 2, axis=1)

    def spread(self, gram: Gram | None, x: Array, u: Array | None) -> tuple[Array | None, Array | None]:
        rows = self.matrix.rows
        cross = (
            jnp.zeros((x.shape[1], rows.size)) if gram is None else cross_gram(gram, x, rows.x) * rows.mask
        )
        if u is None or self.u is None:
            return None, self.cholesky.whiten(cross)
        return u.T, self.cholesky.whiten(cross + matmul(u.T, self.u))


@pytree
class OneTileSolver(DenseSolver):
    """Slower on a thousand rows or two, but a second sooner to compile: for a matrix used once."""

    tile_width = staticmethod(lambda size: size)


@pytree
class DenseCore:
    """A dense factorisation of D + K alone, as the core of a `StructuredSolver`."""

    solver: DenseSolver
    direct = stable = True

    @property
    def logdet(self) -> Array:
        return self.solver.logdet

    @property
    def rounding(self) -> Array:
        return self.solver.rounding

    def solve(self, b: Array) -> Array:
        return self.solver.cholesky.solve(b)

    def whiten(self, cross: Array) -> tuple[Array, Array]:
        return cross[:, :0], self.solver.cholesky.whiten(cross)

    def inverse_diagonal(self) -> Array:
        return self.solver.inverse_diagonal()

    def gradient(self, x: Array, weights: Array, count: int) -> tuple[DenseStructure, Array]:
        found = self.solver.gradient(Solution(x, x[:0]), count, weights)
        assert found.gram is not None
        return DenseStructure(found.gram, found.rows), found.diagonal


@pytree
class DenseStructure:
    """A `Gram` that is factorised apart from the low-rank terms, which may be far larger than it."""

    gram: Gram
    rows: Rows

    def tile(self, x: Array, y: Array) -> Array:
        return self.gram.tile(x, y)

    def diagonal(self, x: Array) -> Array:
        return self.gram.diagonal(x)

    def times(self, v: Array) -> Array:
        return Matrix(self.rows, jnp.zeros(self.rows.size), self.gram, ()).matvec(v)

    def factorize(self, diagonal: Array, b: Array) -> tuple[DenseCore, Array]:
        solver, solution = DenseSolver.factorize(Matrix(self.rows, diagonal, self.gram, ()), b, 0.0)
        return DenseCore(solver), solution.x
