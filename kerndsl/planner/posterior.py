"""The process given noisy observations: means, variances and covariances at new rows, in bounded memory."""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from kerndsl.codegen import Covariance
from kerndsl.data import as_targets
from kerndsl.errors import DataError, PlanError
from kerndsl.kernel import Kernel, dense
from kerndsl.linalg.gaussian import Regression
from kerndsl.linalg.lowrank import Factor
from kerndsl.linalg.matrix import Solution, Solver, cross_matvec
from kerndsl.linalg.tiles import Rows, bucket, matmul
from kerndsl.numerics import compiled, float64, pytree
from kerndsl.planner.runner import Runner, finite, nugget_at
from kerndsl.planner.system import System
from kerndsl.planner.units import show_bytes

_TILE_NUMBERS = 2**22  # in the covariances between one tile of new rows and the training rows


@pytree
class Process:
    """The whole process or some of its terms, as new points see it.

    New points covary with the rows through the plan's own approximation: the exact kernel with approximate
    weights would magnify the error by 1/noise. What a Nyström block leaves out of its `kernels` entry is
    independent of the data, and returns in the variance.
    """

    gram: Covariance | None
    factor: Factor
    kernels: tuple[Covariance | None, ...]

    def mean(self, solver: Solver, solution: Solution, x: Array) -> Array:
        """(points, c)."""
        mean = jnp.zeros((x.shape[1], len(solution.x)))
        if self.gram is not None:
            mean += cross_matvec(self.gram, x, solver.matrix.rows.x, solution.x).T
        if self.factor.blocks:
            mean += matmul(self.factor.unwhiten(solution.weights).T, self.factor.raw(x)).T
        return mean

    def spread(self, solver: Solver, x: Array) -> tuple[Array, Array]:
        """P and Q such that the posterior covariance is that of `priors` plus P Pᵀ - Q Qᵀ."""
        u = self.factor.at(x) if self.factor.blocks else None
        plus, minus = solver.spread(self.gram, x, u)
        pairs = zip(self.factor.spans, self.kernels, strict=True)
        captured = [u[span].T for span, kernel in pairs if kernel is not None and u is not None]
        nothing = jnp.zeros((x.shape[1], 0))
        return nothing if plus is None else plus, jnp.hstack([nothing if minus is None else minus, *captured])

    @property
    def priors(self) -> list[Covariance]:
        return [kernel for kernel in (self.gram, *self.kernels) if kernel is not None]

    def variance(self, solver: Solver, x: Array) -> Array:
        plus, minus = self.spread(solver, x)
        prior = sum(kernel.diagonal(x) for kernel in self.priors)
        return jnp.maximum(prior - jnp.sum(minus**2, axis=1) + jnp.sum(plus**2, axis=1), 0)


_mean, _spread, _variance = map(compiled, (Process.mean, Process.spread, Process.variance))


@dataclass(frozen=True)
class Posterior:
    """What `Plan.condition` returns. Values are of the latent function: `White` counts as noise.

    `component` names a part of the kernel. Where the mean was regressed on a design, `design` is that design at
    the new rows: it adds the fitted mean, and its uncertainty. A component takes none.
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

    @float64()
    def mean(self, X: Any, component: str | None = None, design: Any = None) -> np.ndarray:
        points, design = self._meet(X, design, component)
        mean = self._means(self.process(component), points, self.regression.residuals)
        return finite(mean + design @ np.asarray(self.regression.coefficients).T).reshape(-1, *self.shape)

    @float64()
    def variance(
        self, X: Any, component: str | None = None, design: Any = None, include_white: bool = False
    ) -> np.ndarray:
        (points, design), process = self._meet(X, design, component), self.process(component)
        variance = self._over_tiles(lambda x: _variance(process, self.system.solver, x), points)
        variance += np.square(self._mean_uncertainty(process, points, design)).sum(axis=1)
        return finite(variance + nugget_at(self.runner.kernel, points) if include_white else variance)

    @float64()
    def covariance(self, X: Any, component: str | None = None, design: Any = None) -> np.ndarray:
        (points, design), process = self._meet(X, design, component), self.process(component)
        needed = 8 * len(points) * (3 * len(points) + 2 * self._width)
        if needed > self.runner.planner.memory:
            raise PlanError(
                f"the covariance of {len(points):,} new rows needs {show_bytes(needed)}",
                "Ask for variances, or for fewer rows, or allow more memory.",
            )
        parts = [(_spread(process, self.system.solver, x), count) for x, count in self._tiles(points)]
        plus, minus = (np.concatenate([np.asarray(part[i])[:count] for part, count in parts]) for i in (0, 1))
        plus = np.hstack([plus, self._mean_uncertainty(process, points, design)])
        covariance = sum(dense.gram(kernel, points, points) for kernel in process.priors) - minus @ minus.T
        covariance += plus @ plus.T
        np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), 0))
        return finite(covariance)

    def process(self, component: str | None = None) -> Process:
        layout, values = self.system.decision.layout, self.runner.problem.values
        chosen = None if component is None else self._terms_of(component)
        blocks = zip(self.system.solver.factor.blocks, layout.low, strict=True)
        return Process(
            layout.gram(values, chosen),
            Factor(
                tuple(
                    dataclasses.replace(block, basis=choice.lower(values, chosen)) for block, choice in blocks
                )
            ),
            tuple(
                c.covariance(values, chosen) if c.backend.accuracy == "bound" else None for c in layout.low
            ),
        )

    def _terms_of(self, component: str) -> set[int]:
        terms = self.runner.planner.terms.all
        if chosen := {term.index for term in terms if component in term.names}:
            return chosen
        names = list(dict.fromkeys(name for term in terms for name in term.names))
        if component in self.kernel.components:
            cause = f"{component!r} is not a term of the kernel's sum, so it has no posterior of its own"
        else:
            near = difflib.get_close_matches(str(component), names, 1)
            cause = f"the kernel has no component {component!r}" + (
                f"; did you mean {near[0]!r}?" if near else ""
            )
        known = (
            f"The components are {', '.join(names)}."
            if names
            else "Name one, as in `trend = RBF(10); trend + ...`."
        )
        raise DataError(cause, known)

    def _meet(self, X: Any, design: Any, component: str | None) -> tuple[np.ndarray, np.ndarray]:
        points, columns = self.kernel.points(X), len(self.regression.root)
        if design is None and (component is not None or not columns):
            return points, np.zeros((len(points), columns))
        design = np.zeros((len(points), 0)) if design is None else as_targets(design, len(points), "design")
        if (design := design.reshape(len(points), -1)).shape[1] != columns:
            raise DataError(
                f"the mean was regressed on {columns} columns, but the design here has {design.shape[1]}",
                "Pass design= with the same columns, at the new rows.",
            )
        return points, design

    def _means(self, process: Process, points: np.ndarray, solution: Solution) -> np.ndarray:
        return self._over_tiles(lambda x: _mean(process, self.system.solver, solution, x), points)

    def _mean_uncertainty(self, process: Process, points: np.ndarray, design: np.ndarray) -> np.ndarray:
        """A factor of the covariance that comes from not knowing the coefficients."""
        if not design.shape[1]:
            return design
        return design @ np.asarray(self.regression.root).T - self._means(
            process, points, self.regression.design
        )

    @property
    def _width(self) -> int:
        layout = self.system.decision.layout
        return layout.width + self.runner.count * (layout.method.__name__ == "DenseSolver")

    def _tiles(self, points: np.ndarray) -> Iterator[tuple[Array, int]]:
        largest = int(np.clip(2 ** (_TILE_NUMBERS // self._width).bit_length() // 2, 64, 4096))
        size = min(largest, bucket(len(points), step=8, bits=1))
        for start in range(0, len(points), size):
            yield Rows.of(tile := points[start : start + size], size).x, len(tile)

    def _over_tiles(self, function: Callable[[Array], Array], points: np.ndarray) -> np.ndarray:
        return np.concatenate([np.asarray(function(x))[:count] for x, count in self._tiles(points)])
