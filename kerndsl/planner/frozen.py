"""A layout as a pure function of the parameters, with its pivots and draws held fixed."""

from __future__ import annotations

import dataclasses
import difflib
import math
from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kerndsl.codegen import Covariance
from kerndsl.errors import DataError
from kerndsl.language import nodes as n
from kerndsl.language.parameters import Parameters
from kerndsl.linalg import gaussian
from kerndsl.linalg.gaussian import Regression
from kerndsl.linalg.lowrank import Factor
from kerndsl.linalg.matrix import Matrix, Solution, Solver
from kerndsl.linalg.tiles import pad
from kerndsl.numerics import pytree, static
from kerndsl.planner.checks import Watch
from kerndsl.planner.layout import Layout
from kerndsl.planner.system import errors_of, watch

T = TypeVar("T")


def filled(defaults: Mapping[str, Any], params: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults with `params` laid over them, after checking their names and shapes."""
    if not isinstance(params, Mapping):
        raise DataError(
            f"params is a {type(params).__name__}", f"Pass a dict with keys among {list(defaults)}."
        )
    for key, value in params.items():
        if key not in defaults:
            near = difflib.get_close_matches(str(key), list(defaults), 1)
            hint = f"Did you mean {near[0]!r}?" if near else f"The parameters are {list(defaults)}."
            raise DataError(f"there is no trainable parameter {key!r}", hint)
        if not isinstance(value, jax.Array | float) and np.asarray(value).dtype.kind not in "fiu":
            raise DataError(f"{key!r} is {value!r}", "Give a number, or an array of them.")
        if np.shape(value) not in ((), shape := np.shape(defaults[key])):
            raise DataError(f"{key!r} has shape {np.shape(value)}", f"Give it shape {shape}, or one number.")
    return {**defaults, **params}


def _positions(parameters: Parameters) -> dict[str, np.ndarray]:
    """Where each parameter lies in one vector, the trainable ones first."""
    found, start = {}, 0
    for key, parameter in sorted(parameters.items(), key=lambda item: not item[1].trainable):
        found[key] = np.arange(start, start := start + parameter.value.size).reshape(parameter.value.shape)
    return found


def _looked_up(tree: T, vector: Array) -> T:
    def is_kernel(part: Any) -> bool:
        return isinstance(part, Covariance)

    def look_up(part: Any) -> Any:
        return dataclasses.replace(part, theta=vector[part.theta.astype(int)]) if is_kernel(part) else part

    return jax.tree.map(look_up, tree, is_leaf=is_kernel)


@pytree
class Frozen:
    """The matrix, lowered with positions in a vector where the parameters' values would be.

    It is all arrays and structure, so plans that differ only in data and values share compiled code.
    Every method also returns the error, in the units of the query's promise, of what the planner sized.
    """

    method: type[Solver] = static()
    shapes: tuple[tuple[int, ...], ...] = static()
    matrix: Matrix
    white: Covariance | None
    watches: tuple[Watch, ...]
    constants: Array
    tol: Array

    @staticmethod
    def of(layout: Layout, tree: n.Node, parameters: Parameters, tol: float) -> Frozen:
        positions = _positions(parameters)
        whole = Covariance.of(tree, positions)
        fixed = [parameter.value.ravel() for parameter in parameters.values() if not parameter.trainable]
        return jax.device_put(
            Frozen(
                layout.method,
                tuple(parameter.value.shape for parameter in parameters.values() if parameter.trainable),
                layout.matrix(positions, np.zeros(0)),
                whole if whole.program.has_white else None,
                tuple(watch(layout, choice, positions) for choice in layout.watched),
                np.concatenate([*fixed, [0.0]]),  # type: ignore[arg-type]
                np.float64(tol),  # type: ignore[arg-type]
            )
        )

    def at(self, values: list[Array]) -> tuple[Matrix, tuple[Watch, ...]]:
        """The matrix at the trainable values, in the table's order, followed by the noise."""
        *trainable, noise = (jnp.asarray(value, float) for value in values)
        pieces = [
            jnp.broadcast_to(value, shape).ravel()
            for value, shape in zip(trainable, self.shapes, strict=True)
        ]
        # Under the caller's own jit the data is a constant, which XLA would otherwise compute on as it
        # compiles.
        parts = lax.optimization_barrier((self.matrix, self.white, self.watches))
        matrix, white, watches = _looked_up(parts, jnp.concatenate([*pieces, self.constants]))
        rows = matrix.rows
        diagonal = (pad(noise, rows.size) if noise.ndim else noise) + (
            0 if white is None else white.nugget(rows.x)
        )
        return dataclasses.replace(matrix, diagonal=jnp.where(rows.mask > 0, diagonal, 1)), watches

    def log_likelihood(self, values: list[Array], b: Array, targets: int) -> tuple[Array, Array]:
        """Of the first `targets` rows of b given the others as a design; with no rows, logdet A."""
        matrix, watches = self.at(values)
        return gaussian.likelihood(
            self.method, matrix, b, targets, self.tol, _likelihood_error, (watches, self.tol)
        )

    def solve(self, values: list[Array], b: Array) -> tuple[Array, Array]:
        matrix, watches = self.at(values)
        x, solver = gaussian.solve(self.method, matrix, b, self.tol)
        if not watches:
            return x, jnp.zeros(())
        fixed_x, b, watches = lax.stop_gradient((x, b, watches))
        regression = Regression.of(
            b, Solution(fixed_x, solver.factor.project(solver.matrix.rows, fixed_x)), len(b)
        )
        return x, sum(errors_of("solve", solver, regression, watches, self.tol), start=jnp.zeros(()))

    def matvec(self, values: list[Array], v: Array) -> tuple[Array, Array]:
        matrix, watches = self.at(values)
        product = matrix.matvec(v)
        if not watches:
            return product, jnp.zeros(())
        matrix, watches = lax.stop_gradient((matrix, watches))
        ones = matrix.rows.mask[None]
        # Both are lower bounds on ‖A‖.
        norm = jnp.maximum(
            jnp.linalg.norm(matrix.matvec(ones)) / jnp.linalg.norm(ones), _variances(matrix, watches)[0].max()
        )
        return product, jnp.sum(_variances(matrix, watches)[1]) / norm

    def traces(self, values: list[Array]) -> tuple[Array, Array]:
        """The diagonal of the error, and the noise, for each row."""
        matrix, watches = self.at(values)
        return _variances(matrix, watches)[1], matrix.diagonal


def _variances(matrix: Matrix, watches: tuple[Watch, ...]) -> tuple[Array, Array]:
    """The watched kernels' diagonal, and what their bases miss of it."""
    factor, rows = Factor.of([matrix.bases[watch.block] for watch in watches]), matrix.rows
    exact = jnp.stack([watch.kernel.diagonal(rows.x) for watch in watches])
    return exact.sum(axis=0) * rows.mask, jnp.abs(exact - factor.captured(rows)).sum(axis=0) * rows.mask


def _likelihood_error(solver: Solver, regression: Regression, context: Any) -> Array:
    return sum(errors_of("log_likelihood", solver, regression, *context), start=jnp.zeros(()))


def poisoned(result: Array, error: Array, tol: Array) -> Array:
    """NaN, in the value and in the gradient, where the tolerance fails."""
    return result * jnp.where(error <= tol, 1, math.nan)
