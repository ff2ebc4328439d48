"""A factorised layout, and how far its answers are from the exact kernel's."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jax import Array

from kerndsl.backends.base import Choice
from kerndsl.codegen.evaluate import Values
from kerndsl.linalg.gaussian import Regression
from kerndsl.linalg.lowrank import Factor
from kerndsl.linalg.matrix import Matrix, Solution, Solver
from kerndsl.numerics import compiled
from kerndsl.planner import checks
from kerndsl.planner.checks import PROBES, Watch
from kerndsl.planner.layout import Layout
from kerndsl.planner.search import Decision


def _factorize(
    method: type[Solver], matrix: Matrix, b: Array, targets: int, tol: Any
) -> tuple[Solver, Regression]:
    solver, solution = method.factorize(matrix, b, tol)
    return solver, Regression.of(b, solution, targets)


def _solve(solver: Solver, b: Array, targets: int, tol: Any) -> Regression:
    return Regression.of(b, solver.solve(b, tol), targets)


def errors_of(
    query: str, solver: Solver, regression: Regression, watches: tuple[Watch, ...], tol: Any
) -> list[Array]:
    """Each watched basis's error, in the units of the query's promise."""
    b, solution = regression.b, regression.solution
    if query != "predict":
        b, solution = b[: regression.targets], regression.residuals
    floor = checks.rounding(solver, solution, watches)
    return [
        checks.relative(
            # Random features promise nothing away from the data, so for prediction they are sized on the fit.
            query if watch.bounded or query != "predict" else "log_likelihood",
            *(
                checks.measure(solver, solution, watch, checks.knows_rows(solver, query)),
                solver,
                b,
                solution.x,
                floor,
                tol,
            ),
        )
        for watch in watches
    ]


_factorize_compiled = compiled(_factorize, "method", "targets")
_solve_compiled = compiled(_solve, "targets")
_errors_compiled = compiled(errors_of, "query")
_captured_compiled = compiled(Factor.captured)
_missing_compiled = compiled(checks.missing_variance, "block")


def probe_rows(priority: np.ndarray, rng: np.random.Generator) -> tuple[Any, Any]:
    """Rows on which to compare with the exact kernel, half drawn evenly, and how many each stands for."""
    count, total = len(priority), priority.sum()
    if count <= PROBES:
        return np.arange(PROBES) % count, (np.arange(PROBES) < count) * 1.0
    expected = (
        PROBES * (0.5 / count + 0.5 * priority / total)
        if 0 < total < np.inf
        else np.full(count, PROBES / count)
    )
    # One draw in each stratum, so that no period in the rows can fall in step with them.
    edges = np.cumsum(expected)
    rows = np.searchsorted(edges, (np.arange(PROBES) + rng.uniform(size=PROBES)) * (edges[-1] / PROBES))
    return rows, 1 / expected[rows]


def watch(layout: Layout, choice: Choice, values: Values, priority: np.ndarray | None = None) -> Watch:
    priority = np.zeros(len(layout.problem.points)) if priority is None else priority
    probes = probe_rows(priority, choice.backend.generator(0, choice.width))
    return Watch(
        layout.low.index(choice), choice.backend.accuracy == "bound", choice.covariance(values), *probes
    )


@dataclass
class System:
    decision: Decision
    solver: Solver
    _missing: dict[Choice, np.ndarray] = field(default_factory=dict)

    @staticmethod
    def factorize(
        decision: Decision, diagonal: np.ndarray, b: np.ndarray, targets: int, tol: float
    ) -> tuple[System, Regression]:
        layout = decision.layout
        matrix = layout.matrix(layout.problem.values, diagonal)
        solver, regression = _factorize_compiled(layout.method, matrix, b, targets, tol)
        return System(decision, solver), regression

    def solve(self, b: Any, targets: int, tol: float) -> Regression:
        if not len(b):
            weights: Any = np.zeros((self.decision.layout.width, 0))
            return Regression.of(b, Solution(b, weights), 0)
        return _solve_compiled(self.solver, b, targets, tol)

    def missing(self, choice: Choice) -> np.ndarray | None:
        """The diagonal of the choice's error, where that error is PSD."""
        layout = self.decision.layout
        if choice.backend.accuracy == "bound" and choice not in self._missing:
            if self.solver.captured is None:
                captured = _captured_compiled(self.solver.factor, self.solver.matrix.rows)
                self.solver = dataclasses.replace(self.solver, captured=captured)  # type: ignore[type-var]
            kernel = choice.covariance(layout.problem.values)
            found = _missing_compiled(self.solver, layout.low.index(choice), kernel)
            self._missing[choice] = np.asarray(found)[: len(layout.problem.points)]
        return self._missing.get(choice)

    def errors(
        self, query: str, regression: Regression, tol: float, sized: bool = False
    ) -> dict[Choice, float]:
        """The errors of the approximations that the planner sized, or else of those that the user did."""
        layout = self.decision.layout
        watched = [choice for choice in layout.approximate if choice.group.sized == sized]
        if not watched:
            return {}
        # An error shows most where the approximation is poor and where the solution is large.
        squares = np.square(np.asarray(regression.solution.x)[:, : len(layout.problem.points)]).sum(axis=0)
        by_row = checks.knows_rows(self.solver, query)

        def priority(choice: Choice) -> np.ndarray:
            missing = self.missing(choice) if by_row else None
            return squares if missing is None else missing * (squares + squares.mean())

        watches = tuple(watch(layout, choice, layout.problem.values, priority(choice)) for choice in watched)
        found = _errors_compiled(query, self.solver, regression, watches, tol)
        return dict(zip(watched, map(float, found), strict=True))
