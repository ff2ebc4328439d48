"""The log likelihood and its derivatives in NumPy values, for a fit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kerndsl.backends import BACKENDS
from kerndsl.backends.base import Choice, Group
from kerndsl.backends.cost import AFFORDABLE
from kerndsl.codegen import Covariance
from kerndsl.linalg.gaussian import Regression
from kerndsl.linalg.matrix import Solver
from kerndsl.linalg.tiles import Rows, fenced, matmul, put_tile, take_tile, tile_size
from kerndsl.linalg.woodbury import WoodburySolver
from kerndsl.numerics import compiled, float64
from kerndsl.planner.frozen import Frozen
from kerndsl.planner.layout import Layout
from kerndsl.planner.plan import Plan
from kerndsl.planner.system import errors_of

__all__ = ["AFFORDABLE", "Evaluation", "Expansion", "Objective", "can_afford", "row_slopes"]

_TILE = 384
# The residual allowed in a fit's solves. The information only shapes a step; and what Woodbury's formula
# leaves over lies along the features, where A⁻¹ is small, so its stalling on rounding need not fail a step.
_STEP_TOL = 1e-3


class Evaluation(NamedTuple):
    """`value` is NaN where the matrix is singular. Where `error` exceeds the plan's `tol`, plan again."""

    value: float
    gradient: dict[str, np.ndarray]
    error: float


class Expansion(NamedTuple):
    """The log likelihood to second order, in a vector of coordinates.

    With r the residuals and α = A⁻¹r, `information` is ½ (∂ᵢA α)ᵀ A⁻¹ (∂ⱼA α): the average of the observed
    and the expected information, less terms of mean 0. `quadratic` is rᵀα, and `pull` its part of the slope.
    """

    value: float
    gradient: np.ndarray
    information: np.ndarray
    quadratic: float
    pull: np.ndarray
    error: float


@float64()
def can_afford(plan: Plan, rank: int | None = None) -> bool:
    """Whether the cost model allows a likelihood of the kernel in full, or at this rank for each pin."""
    planner = plan.runner.planner
    backend = BACKENDS["nystrom" if rank else "exact"](Group(tuple(planner.terms.all)), planner.problem)
    choice = Choice(backend, (rank or 0) * max(1, len(planner.terms.pinned)))
    cost = Layout(planner.problem, plan.goal("log_likelihood"), (choice,)).cost
    return cost.seconds <= AFFORDABLE and cost.bytes <= planner.memory


def _differentiate(frozen: Frozen, values: list[Array], b: Array, targets: int) -> Any:
    return jax.value_and_grad(frozen.log_likelihood, has_aux=True)(values, b, targets)


def _moved(frozen: Frozen, flat: Array, held: list[Array]) -> Any:
    """The matrix and the watches at a vector of values, which ends on the noise unless that is held."""
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in frozen.shapes])
    *pieces, noise = jnp.split(flat, ends)
    values = [piece.reshape(shape) for piece, shape in zip(pieces, frozen.shapes, strict=True)]
    return frozen.at([*values, *(held or [noise[0]])])


def row_slopes(kernel: Covariance, x: Array, y: Array, weights: Array) -> Array:
    """Σⱼ weightsᵢⱼ ∂k(xᵢ, yⱼ) for each of the kernel's values, as (values, rows).

    A reverse pass for each row gives them all at once, where forward passes would evaluate k once a value.
    """

    def product(kernel: Covariance, point: Array, row: Array) -> Array:
        return jnp.sum(kernel.tile(point[:, None], y) * row)

    weights = jnp.broadcast_to(weights, (x.shape[1], y.shape[1]))
    return jax.vmap(jax.grad(product), (None, 1, 0), 1)(kernel, x, weights).theta


def _gram_slopes(gram: Covariance, rows: Rows, alpha: Array) -> Array:
    """α ∂K, as (values, targets, rows)."""
    size = tile_size(rows.size, _TILE)
    count = rows.size // size

    def of_target(weights: Array) -> Array:
        def step(pair: Array, total: Array) -> Array:
            i, j = pair // count, pair % count
            tile = fenced(
                row_slopes, gram, take_tile(rows.x, i, size), *take_tile((rows.x, weights), j, size)
            )
            return put_tile(total, take_tile(total, i, size) + tile, i)

        return lax.fori_loop(0, count**2, step, jnp.zeros((len(gram.theta), rows.size)))

    return lax.map(of_target, alpha).swapaxes(0, 1) * rows.mask


def _curvature(
    solver: Solver, regression: Regression, frozen: Frozen, flat: Array, held: list[Array], slopes: Array
) -> tuple[Array, ...]:
    """The fields of an `Expansion` after the gradient."""
    alpha, gram = regression.residuals.x, solver.matrix.gram
    dense = _gram_slopes(gram, solver.matrix.rows, alpha) if isinstance(gram, Covariance) else None

    def product(at: Array) -> Array:
        """α A, or something with the same slope."""
        matrix = _moved(frozen, at, held)[0]
        if dense is None:
            return matrix.matvec(alpha)
        return replace(matrix, gram=None).matvec(alpha) + jnp.tensordot(matrix.gram.theta, dense, 1)

    changes = lax.map(lambda tangent: jax.jvp(product, (flat,), (tangent,))[1], jnp.diag(slopes))
    rows = changes.reshape(-1, alpha.shape[1])
    # The mean follows the parameters, which takes the design's directions out of A⁻¹.
    design = regression.design.x
    tol = 1.0 if frozen.method is WoodburySolver else _STEP_TOL  # one pass of the formula is enough
    solved = solver.solve(rows, tol).x - matmul(matmul(rows, design.T), design)
    changes = changes.reshape(len(flat), -1)
    errors = errors_of("log_likelihood", solver, regression, _moved(frozen, flat, held)[1], frozen.tol)
    return (
        0.5 * matmul(changes, solved.reshape(changes.shape).T),
        regression.quadratic,
        0.5 * matmul(changes, alpha.ravel()),
        sum(errors, start=jnp.zeros(())),
    )


def _expand(frozen: Frozen, flat: Array, held: list[Array], slopes: Array, b: Array, targets: int) -> Any:
    # Not under `jax.grad`, which would hoist every tile's distances out of the loops and store them.
    tol = _STEP_TOL if frozen.method is WoodburySolver else frozen.tol
    solver, solution = frozen.method.factorize(_moved(frozen, flat, held)[0], b, tol)
    regression = Regression.of(b, solution, targets)
    pulls = jax.tree.leaves(solver.gradient(regression.residuals, targets))

    def linearized(at: Array) -> Array:
        pairs = zip(pulls, jax.tree.leaves(_moved(frozen, at, held)[0]), strict=True)
        return sum((jnp.sum(pull * leaf) for pull, leaf in pairs if pull.size), start=jnp.zeros(()))

    rest = _curvature(solver, regression, frozen, flat, held, slopes)
    return regression.log_likelihood(solver), jax.grad(linearized)(flat) * slopes, *rest


_with_gradient, _value = compiled(_differentiate, "targets"), compiled(Frozen.log_likelihood, "targets")
_expansion = compiled(_expand, "targets")


class Objective:
    """`plan.log_likelihood(y, design)` as a function of the parameters, on one fixed layout."""

    @float64()
    def __init__(self, plan: Plan, y: Any, design: Any = None) -> None:
        b, self._targets, _ = plan.with_design(y, design)
        self.layout = plan.runner.report("log_likelihood", b, self._targets).decision.layout
        self._frozen, self._defaults = plan.frozen(self.layout), plan.params
        self._b = jax.device_put(plan.runner.laid_out(b))

    @float64()
    def __call__(self, params: Mapping[str, Any]) -> Evaluation:
        (value, error), gradient = _with_gradient(self._frozen, self._values(params), self._b, self._targets)
        return Evaluation(
            float(value), dict(zip(self._defaults, map(np.asarray, gradient), strict=True)), float(error)
        )

    @float64()
    def value(self, params: Mapping[str, Any]) -> float:
        """The value alone, at a third of the cost."""
        return float(_value(self._frozen, self._values(params), self._b, self._targets)[0])

    @float64()
    def expand(self, flat: np.ndarray, slopes: np.ndarray) -> Expansion:
        """At the kernel's trainable values in one vector, and then the noise, or else the plan's own.

        `slopes` is the derivative of each value in its coordinate.
        """
        own = sum(np.size(value) for key, value in self._defaults.items() if key != "noise")
        held = [np.asarray(self._defaults["noise"])] if len(flat) == own else []
        found = _expansion(self._frozen, flat, held, slopes, self._b, self._targets)
        value, gradient, information, quadratic, pull, error = map(np.asarray, found)
        symmetric = (information + information.T) / 2
        return Expansion(float(value), gradient, symmetric, float(quadratic), pull, float(error))

    def _values(self, params: Mapping[str, Any]) -> list[Any]:
        return [np.asarray(params.get(key, default), float) for key, default in self._defaults.items()]
