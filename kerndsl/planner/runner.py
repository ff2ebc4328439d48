"""Planning a query, running it, checking it, and trying again until it keeps its promise."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jax import Array

from kerndsl.backends import blocks
from kerndsl.backends.base import Choice, Goal, Miss
from kerndsl.backends.blocks import finite
from kerndsl.codegen import Covariance
from kerndsl.errors import DataError, PlanError
from kerndsl.kernel import dense
from kerndsl.linalg.dense import DenseSolver
from kerndsl.linalg.gaussian import Regression
from kerndsl.linalg.lowrank import Basis, Factor
from kerndsl.linalg.tiles import Rows, pad
from kerndsl.linalg.woodbury import WoodburySolver
from kerndsl.numerics import compiled
from kerndsl.planner import goals
from kerndsl.planner.search import Attempts, Decision, Planner
from kerndsl.planner.system import System

_SAMPLE = 1024  # rows on which random features are compared with the kernel


@compiled
def _nugget(covariance: Covariance, x: Array) -> Array:
    return covariance.nugget(x)


@compiled
def _captured(basis: Basis, rows: Rows) -> Array:
    return Factor.of([basis]).captured(rows)[0]


@compiled
def _features(basis: Basis, rows: Rows) -> Array:
    return Factor.of([basis]).stored(rows)


@dataclass
class Report:
    """How a query was answered. Errors are in the units of its promise; those of sized pins cost a pass."""

    goal: Goal
    decision: Decision
    checked: dict[Choice, float]
    measure_sized: Callable[[], dict[Choice, float]] = dict
    probed: bool = False

    @cached_property
    def errors(self) -> dict[Choice, float]:
        return self.checked | self.measure_sized()


class Runner:
    """Holds the factorisation and the approximations that queries share."""

    def __init__(self, planner: Planner, kernel: Covariance, noise: np.ndarray) -> None:
        self.planner, self.kernel, self.noise = planner, kernel, noise
        self.problem, self.tol, self.count = planner.problem, planner.tol, len(planner.problem.points)
        self.reports: dict[str, Report] = {}
        self._system: System | None = None
        self._missing: dict[Choice, np.ndarray] = {}

    @cached_property
    def nugget(self) -> np.ndarray:
        """What `White` adds to the diagonal of K."""
        return nugget_at(self.kernel, self.problem.points)

    @cached_property
    def variances(self) -> np.ndarray:
        """The diagonal of K."""
        return blocks.variances(self.kernel, self.problem) + self.nugget

    @cached_property
    def diagonal(self) -> np.ndarray:
        """The noise and the nugget, with 1 on the padding."""
        diagonal = np.ones(self.problem.rows.size)
        diagonal[: self.count] = self.noise + self.nugget if self.kernel.program.has_white else self.noise
        return diagonal

    def laid_out(self, vectors: np.ndarray) -> np.ndarray:
        """(rows, c) as `linalg` takes it."""
        return pad(vectors.reshape(self.count, vectors.size // self.count).T, self.problem.rows.size)

    def inverse_goal(self, query: str) -> Goal:
        return goals.inverse(query, self.diagonal[: self.count])

    def invert(self, query: str, b: np.ndarray, targets: int | None = None) -> tuple[System, Regression]:
        """Solve for the columns of b. Those past `targets` are a design, to regress the others on."""
        goal, b, attempts = self.inverse_goal(query), self.laid_out(b), Attempts()
        targets, system = len(b) if targets is None else targets, self._shared(query)
        while True:
            if system is None:
                self._system = None  # frees the old factor before the new one is made
                decision = self._choose_inverse(goal, attempts)
                system, regression = System.factorize(decision, self.diagonal, b, targets, self.tol)
            else:
                regression = system.solve(b, targets, self.tol)
            singular = system.decision.layout.is_general and not math.isfinite(system.solver.logdet)
            if not self.rounding(system) <= self.tol and self._can_keep_apart(goal, system, attempts):
                attempts.rounded = True
            elif singular or not np.isfinite(regression.solution.x).all():
                self._explain_failure(system, attempts)
            elif self._passes(errors := system.errors(query, regression, self.tol), attempts, system.missing):
                break
            system = None
        self._system = system
        measure_sized = functools.partial(system.errors, query, regression, self.tol, sized=True)
        self.reports[query] = Report(goal, system.decision, errors, measure_sized, probed=len(b) > 0)
        return system, regression

    def rounding(self, system: System) -> float:
        """The error that float64 itself leaves in logdet, a row. It is NaN for a singular matrix."""
        return float(system.solver.rounding) / self.count if math.isfinite(system.solver.logdet) else math.nan

    def _can_keep_apart(self, goal: Goal, system: System, attempts: Attempts) -> bool:
        """Whether large features went into a dense matrix, and need not have."""
        layout = system.decision.layout
        if (
            attempts.rounded
            or not issubclass(layout.method, DenseSolver)
            or not layout.streams
            or not self.planner.terms.free
        ):
            return False
        try:
            self.planner.choose(goal, dataclasses.replace(attempts, rounded=True))
        except PlanError:
            return False
        return True

    def log_likelihood(self, b: np.ndarray, targets: int) -> tuple[float, float]:
        """The value, and `rounding`."""
        system, regression = self.invert("log_likelihood", b, targets)
        residuals, x = (np.asarray(part)[:targets] for part in (regression.b, regression.solution.x))
        if not math.isfinite(quadratic := float(np.vdot(residuals, x))):
            raise DataError("the log likelihood overflows float64", "Rescale y or the kernel.")
        constant = float(system.solver.logdet) + self.count * math.log(2 * math.pi)
        return -0.5 * (quadratic + targets * constant), self.rounding(system)

    def _shared(self, query: str) -> System | None:
        """The factorisation at hand, if it serves the query."""
        layout = self._system and self._system.decision.layout
        return self._system if layout and (layout.is_general or layout.goal.query == query) else None

    def _explain_failure(self, system: System, attempts: Attempts) -> None:
        """Raise the cause of a result that is not finite, unless a factorisation in full may do better."""
        finite(self.variances)
        layout = system.decision.layout
        if layout.method is WoodburySolver:
            attempts.streams = False
            return
        if (own := layout.structured) and not own.backend.fallback:
            stalled = math.isfinite(system.solver.logdet) or not layout.is_general
            reason = (
                "its solve does not converge" if stalled else "its part of K + noise is singular in float64"
            )
            attempts.failures[own.backend.name] = f"{reason}; more noise would help"
            return
        if math.isfinite(system.solver.logdet):
            raise DataError("the solution overflows float64", "Rescale the targets or the kernel.")
        raise self._singular(None if layout.full else layout.width)

    def _choose_inverse(self, goal: Goal, attempts: Attempts) -> Decision:
        try:
            decision = self.planner.choose(goal, attempts)
        except PlanError:
            if attempts.streams:
                raise
            raise self._singular(None) from None
        if not decision.layout.full and decision.layout.width < np.isinf(goal.weights).sum():
            raise self._singular(decision.layout.width)
        return decision

    def _singular(self, rank: int | None) -> PlanError:
        if rank is not None and rank < self.count:
            cause = f"the kernel has rank at most {rank:,} on {self.count:,} rows"
        elif repeats := self.count - len(np.unique(self.problem.points, axis=0)):
            cause = f"{repeats:,} of the {self.count:,} rows repeat another"
        else:
            cause = "its rows are dependent"
        least, largest = self.diagonal[: self.count].min(), self.variances.max()
        return PlanError(
            f"K + noise is singular in float64: {cause}, and the least noise is {least:g}",
            f"No jitter is added for you. Give noise of at least {1e-12 * largest:.0e}; or, if k(x, x) "
            f"need not reach {largest:.0e}, centre and scale the inputs.",
        )

    def _passes(
        self, errors: dict[Choice, float], attempts: Attempts, missing: Callable[[Choice], np.ndarray | None]
    ) -> bool:
        """Whether the errors are within `tol` together. If not, those over their share are recorded."""
        if sum(errors.values()) <= self.tol:
            return True
        finite(np.array(list(errors.values())))
        for choice, error in errors.items():
            if (factor := error * len(errors) / self.tol) > 1:
                attempts.misses[choice.backend] = Miss(choice, factor, missing(choice))
        return False

    def report(self, query: str, b: np.ndarray | None = None, targets: int = 0) -> Report:
        """How a query of A⁻¹ was answered, or would be. Only an approximation has to be computed to say."""
        if query not in self.reports or b is not None:
            goal = self.inverse_goal(query)
            decision = (
                shared.decision if (shared := self._shared(query)) else self.planner.choose(goal, Attempts())
            )
            if decision.layout.method is not WoodburySolver and not decision.layout.approximate:
                return Report(goal, decision, {})
            self.invert(query, np.zeros((self.count, 0)) if b is None else b, targets)
        return self.reports[query]

    def approximate(self, goal: Goal, only: Sequence[str] | None = None) -> Report:
        """A layout whose error in K itself has been checked against the goal."""
        if goal.query in self.reports:
            return self.reports[goal.query]
        attempts = Attempts()

        def errors(decision: Decision, sized: bool) -> dict[Choice, float]:
            watched = (choice for choice in decision.layout.approximate if choice.group.sized == sized)
            return {choice: self._norm(choice, goal) / (goal.scale or 1) for choice in watched}

        while True:
            decision = self.planner.choose(goal, attempts, only)
            if self._passes(checked := errors(decision, False), attempts, self._missing.get):
                break
        self.reports[goal.query] = Report(goal, decision, checked, lambda: errors(decision, True))
        return self.reports[goal.query]

    def _norm(self, choice: Choice, goal: Goal) -> float:
        """The weighted norm of the choice's error: by its trace where it is PSD, else on a sample of rows."""
        problem = self.problem
        basis, exact = choice.lower(problem.values), choice.covariance(problem.values)
        if choice.backend.accuracy == "bound":
            if choice not in self._missing:
                captured = np.asarray(_captured(basis, problem.rows))[: self.count]
                self._missing = {choice: np.abs(blocks.variances(exact, problem) - captured)} | self._missing
            return goal.weights @ self._missing[choice]
        sample = choice.backend.generator(0).permutation(self.count)[: min(_SAMPLE, 2**27 // choice.width)]
        points, roots = problem.points[sample], np.sqrt(goal.weights[sample])
        u = np.asarray(_features(basis, Rows.of(points)))[:, : len(sample)]
        error = (dense.gram(exact, points, points) - u.T @ u) * roots[:, None] * roots
        growth = self.count / len(sample)
        if goal.work == "products":
            return growth * float(np.linalg.norm(error)) * (1 if growth == 1 else 1.5)
        whole, quarter = (
            np.abs(np.linalg.eigvalsh(error[:size, :size])).sum() for size in (None, len(error) // 4 + 1)
        )
        # A trace norm grows like n for a smooth kernel and like n^1.5 for a rough one.
        return whole * growth ** np.clip(math.log(whole / quarter, 4) if quarter else 1, 1, 1.5)


def nugget_at(kernel: Covariance, points: np.ndarray) -> np.ndarray:
    if not kernel.program.has_white:
        return np.zeros(len(points))
    return finite(np.asarray(_nugget(kernel, Rows.of(points).x))[: len(points)])
