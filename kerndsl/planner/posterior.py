"""The process given noisy observations: means, variances and covariances at new rows, in bounded memory."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kerndsl.backends.blocks import finite
from kerndsl.codegen import Covariance
from kerndsl.data import as_targets
from kerndsl.errors import DataError, PlanError
from kerndsl.kernel import Kernel, dense
from kerndsl.language import nodes as n
from kerndsl.linalg.gaussian import Regression
from kerndsl.linalg.lowrank import Factor
from kerndsl.linalg.matrix import Solution, Solver, cross_matvec
from kerndsl.linalg.tiles import bucket, matmul, pad
from kerndsl.numerics import compiled, float64, pytree
from kerndsl.planner.components import Components
from kerndsl.planner.runner import Runner, nugget_at
from kerndsl.planner.system import System
from kerndsl.planner.units import show_bytes

_TILE_NUMBERS = 2**22  # in the covariances between one tile of new rows and the training rows


def tile_rows(count: int, width: int) -> int:
    """How many of `count` new rows to take at once, where each needs `width` numbers."""
    largest = int(np.clip(2 ** (_TILE_NUMBERS // width).bit_length() // 2, 64, 4096))
    return min(largest, bucket(count, step=8, bits=1))


def over_tiles(function: Callable[..., Any], width: int, *arrays: np.ndarray) -> Any:
    """Apply to (rows, columns) arrays a function that takes tiles columns first and returns rows first."""
    count, results = len(arrays[0]), None
    size = tile_rows(count, width)
    for start in range(0, count, size):
        rows = slice(start, min(start + size, count))
        found = function(*(pad(array[rows].T, size, "edge") for array in arrays))
        results = results or [np.empty((count, *leaf.shape[1:])) for leaf in jax.tree.leaves(found)]
        for result, leaf in zip(results, jax.tree.leaves(found), strict=True):
            result[rows] = np.asarray(leaf)[: rows.stop - start]
    return jax.tree.unflatten(jax.tree.structure(found), results or [])


@pytree
class Process:
    """The whole process or some of its terms, as new points x and their `design` see it, both columns first.

    New points covary with the rows through the plan's own approximation: the exact kernel with approximate
    weights would magnify the error by 1/noise. What a Nyström block leaves out of its `kernels` entry is
    independent of the data, and returns in the variance.
    """

    solver: Solver
    regression: Regression
    gram: Covariance | None
    factor: Factor
    kernels: tuple[Covariance | None, ...]

    @property
    def priors(self) -> list[Covariance]:
        return [kernel for kernel in (self.gram, *self.kernels) if kernel is not None]

    def mean(self, x: Array, design: Array) -> Array:
        """(points, targets)."""
        return self._smooth(self.regression.residuals, x) + matmul(self.regression.coefficients, design).T

    def spread(self, x: Array, design: Array) -> tuple[Array, Array]:
        """P and Q such that the posterior covariance is that of `priors` plus P Pᵀ - Q Qᵀ."""
        u = self.factor.at(x) if self.factor.blocks else None
        plus, minus = ([] if part is None else [part] for part in self.solver.spread(self.gram, x, u))
        if u is not None:
            pairs = zip(self.factor.spans, self.kernels, strict=True)
            minus += [u[span].T for span, kernel in pairs if kernel is not None]
        if len(design):  # what comes from not knowing the coefficients
            plus.append(matmul(self.regression.root, design).T - self._smooth(self.regression.design, x))
        nothing = jnp.zeros((x.shape[1], 0))
        return jnp.hstack([nothing, *plus]), jnp.hstack([nothing, *minus])

    def variance(self, x: Array, design: Array) -> Array:
        return _variance_from([kernel.diagonal(x) for kernel in self.priors], *self.spread(x, design))

    def slope(self, x: Array, design: Array, design_slope: Array, column: int) -> tuple[Array, Array]:
        """The mean and the variance of the process's derivative along a column."""
        along = jnp.zeros_like(x).at[column].set(1), design_slope
        mean, spread = jax.jvp(lambda *at: (self.mean(*at), self.spread(*at)), (x, design), along)[1]
        priors = (Covariance.of(n.Diff(kernel.tree, column), kernel.values) for kernel in self.priors)
        return mean, _variance_from([kernel.diagonal(x) for kernel in priors], *spread)

    def _smooth(self, solution: Solution, x: Array) -> Array:
        """The covariance of the points with the rows, times each solution."""
        total = jnp.zeros((x.shape[1], len(solution.x)))
        if self.gram is not None:
            total += cross_matvec(self.gram, x, self.solver.matrix.rows.x, solution.x).T
        if self.factor.blocks:
            total += matmul(self.factor.unwhiten(solution.weights).T, self.factor.raw(x)).T
        return total


def _variance_from(priors: list[Array], plus: Array, minus: Array) -> Array:
    return jnp.maximum(sum(priors) - jnp.sum(minus**2, axis=1) + jnp.sum(plus**2, axis=1), 0)


_mean, _spread, _variance = map(compiled, (Process.mean, Process.spread, Process.variance))
_slope = compiled(Process.slope, "column")


@compiled
def _inverse_diagonal(solver: Solver) -> Array:
    return solver.inverse_diagonal()


@dataclass(frozen=True)
class Marginal:
    """The posterior at some encoded points. Means are (points, targets); the targets share one variance."""

    posterior: Posterior
    process: Process
    points: np.ndarray
    design: np.ndarray

    def mean(self) -> np.ndarray:
        return finite(self._map(_mean))

    def variance(self) -> np.ndarray:
        return finite(self._map(_variance))

    def slope(self, column: int, design_slope: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The derivative's mean and variance, where the design changes at this rate along the column."""
        found = self._map(_slope, np.broadcast_to(design_slope, self.design.shape), column=column)
        return finite(found[0]), finite(found[1])

    @float64()
    def covariance(self) -> np.ndarray:
        count = len(self.points)
        self.posterior.afford_covariance(count, 3 * count + 2 * self.posterior.width)
        plus, minus = self._map(_spread)
        covariance = plus @ plus.T
        covariance -= minus @ minus.T
        for kernel in self.process.priors:
            covariance += dense.gram(kernel, self.points, self.points)
        np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), 0))
        return finite(covariance)

    @float64()
    def white(self) -> np.ndarray:
        """What `White` would add to the variance of an observation."""
        return nugget_at(self.posterior.runner.kernel, self.points)

    @float64()
    def _map(self, function: Callable[..., Any], *more: np.ndarray, **static: Any) -> Any:
        of_tiles = partial(function, self.process, **static)
        return over_tiles(of_tiles, self.posterior.width, self.points, self.design, *more)


@dataclass(frozen=True)
class Posterior:
    """What `Plan.condition` returns. Values are of the latent function: `White` counts as noise.

    `component` names a part of the kernel. Where the mean was regressed on a design, `design` is that design
    at the new rows: it adds the fitted mean, and its uncertainty. A component takes none.
    """

    kernel: Kernel
    runner: Runner
    system: System
    regression: Regression
    shape: tuple[int, ...]

    @property
    def coefficients(self) -> np.ndarray:
        """Of the design, by generalised least squares: (design columns,) or (design columns, targets)."""
        return np.asarray(self.regression.coefficients).T.reshape(-1, *self.shape)

    @cached_property
    def components(self) -> Components:
        return Components(self.kernel, self.runner.planner.terms)

    def mean(self, X: Any, component: str | None = None, design: Any = None) -> np.ndarray:
        return self._meet(X, component, design).mean().reshape(-1, *self.shape)

    def variance(
        self, X: Any, component: str | None = None, design: Any = None, include_white: bool = False
    ) -> np.ndarray:
        marginal = self._meet(X, component, design)
        return marginal.variance() + marginal.white() if include_white else marginal.variance()

    def covariance(self, X: Any, component: str | None = None, design: Any = None) -> np.ndarray:
        return self._meet(X, component, design).covariance()

    @float64()
    def leave_one_out(self) -> tuple[np.ndarray, np.ndarray]:
        """The (rows, targets) residuals of each row given the others, and their variances with the noise.

        The coefficients are estimated anew each time: P = A⁻¹ - A⁻¹F (FᵀA⁻¹F)⁻¹ FᵀA⁻¹ stands in for A⁻¹.
        """
        count, targets, layout = self.runner.count, self.regression.targets, self.system.decision.layout
        solved = np.asarray(self.regression.solution.x)[:, :count]
        inverse = np.asarray(_inverse_diagonal(self.system.solver))[:count]
        precision = inverse - np.square(solved[targets:]).sum(axis=0)
        if (alone := ~(precision > 1e-10 * inverse)).any():
            raise DataError(
                f"row {np.argmax(alone)} cannot be predicted from the others, which do not fix the mean",
                "Use a simpler mean, or more rows.",
            )
        missing = (self.system.missing(choice) for choice in layout.approximate)
        return (solved[:targets] / precision).T, 1 / precision + sum(d for d in missing if d is not None)

    # For the models, which encode their own points

    def at(self, points: np.ndarray, design: np.ndarray, terms: Collection[int] | None = None) -> Marginal:
        return Marginal(self, self.process(terms), points, design)

    @float64()
    def process(self, terms: Collection[int] | None = None) -> Process:
        """The process of the terms with these indices, or of all."""
        layout, values = self.system.decision.layout, self.runner.problem.values
        chosen, solver = None if terms is None else set(terms), self.system.solver
        blocks = zip(solver.factor.blocks, layout.low, strict=True)
        return Process(
            solver,
            self.regression,
            layout.gram(values, chosen),
            Factor(tuple(dataclasses.replace(block, basis=c.lower(values, chosen)) for block, c in blocks)),
            tuple(
                c.covariance(values, chosen) if c.backend.accuracy == "bound" else None for c in layout.low
            ),
        )

    @property
    def width(self) -> int:
        """The numbers that the variance at one new row takes."""
        return self.system.decision.layout.prediction_width

    def afford_covariance(self, count: int, numbers_a_row: float) -> None:
        if (needed := 8 * count * numbers_a_row) > self.runner.planner.memory:
            raise PlanError(
                f"the covariance of {count:,} new rows needs {show_bytes(needed)}",
                "Ask for variances, or for fewer rows, or allow more memory.",
            )

    def _meet(self, X: Any, component: str | None, design: Any) -> Marginal:
        points, columns = self.kernel.points(X), len(self.regression.root)
        terms = None if component is None else self.components.indices(component)
        if design is None and (component is not None or not columns):
            return self.at(points, np.zeros((len(points), columns)), terms)
        design = np.zeros((len(points), 0)) if design is None else as_targets(design, len(points), "design")
        if (design := design.reshape(len(points), -1)).shape[1] != columns:
            raise DataError(
                f"the mean was regressed on {columns} columns, but the design here has {design.shape[1]}",
                "Pass design= with the same columns, at the new rows.",
            )
        return self.at(points, design, terms)
