"""`compile` and `Plan`: a kernel, its data and a tolerance, with each query planned on first use."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from kerndsl.analysis import rewrite
from kerndsl.backends import PUBLIC_NAMES
from kerndsl.backends.base import Choice, Goal, Problem
from kerndsl.backends.blocks import finite
from kerndsl.codegen import Covariance
from kerndsl.data import as_targets
from kerndsl.errors import DataError, PlanError
from kerndsl.kernel import Kernel, dense, kernel
from kerndsl.language.nodes import Node
from kerndsl.language.parameters import values
from kerndsl.linalg.matrix import Matrix
from kerndsl.numerics import compiled, float64
from kerndsl.planner import goals
from kerndsl.planner.explain import Explanation, explain
from kerndsl.planner.frozen import Frozen
from kerndsl.planner.layout import Layout
from kerndsl.planner.posterior import Posterior
from kerndsl.planner.runner import Report, Runner
from kerndsl.planner.search import Planner
from kerndsl.planner.spectral import Spectral, kept_features, whitened
from kerndsl.planner.terms import split
from kerndsl.planner.units import parse_memory

DEFAULT_TOL = 1e-6
_INVERSE_QUERIES = ("log_likelihood", "solve", "logdet", "predict")
_KERNEL_QUERIES = ("factor", "dense", "eigh", "sample")
_matvec = compiled(Matrix.matvec)


def compile(
    k: Kernel | str,
    X: Any,
    noise: Any = 0.0,
    tol: float = DEFAULT_TOL,
    memory: str | float | None = None,
    backend: str = "auto",
    seed: int = 0,
) -> Plan:
    """Prepare to compute with K = k(X) and A = K + noise. Nothing is computed until a query asks.

    `noise` is a variance: a number, or one a row. `tol` bounds each answer's error against the exact kernel.
    `memory` is the most that a query may use, by default half the machine's. `backend` names the one to use
    for the terms that have no pin, and `seed` fixes every random choice.
    """
    return Plan(*kernel(k).meet(X), noise, tol, memory, backend, seed)


def whole_number(value: Any, name: str, low: int, high: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
        limits = f"from {low} to {high:,}" if high < math.inf else f"of at least {low}"
        raise DataError(f"{name}={value!r} is not valid", f"Give a whole number {limits}.")
    return int(value)


def _as_noise(noise: Any, count: int) -> np.ndarray:
    single = np.isscalar(noise) or getattr(noise, "shape", None) == ()
    checked = as_targets([noise], 1, "noise")[0] if single else as_targets(noise, count, "noise")
    if not single and checked.size != count:
        raise DataError(
            f"noise has shape {checked.shape}", f"Give one variance, or one for each of {count} rows."
        )
    if np.min(checked) < 0:
        where = "" if single else f" in row {np.argmin(checked)}"
        raise DataError(f"noise is {np.min(checked):g}{where}", "It is a variance, so it cannot be negative.")
    return np.asarray(checked) if single else checked.ravel()


class Plan:
    """The matrices K = k(X) and A = K + noise, lazily. `compile` makes one.

    Vectors are (rows,) or (rows, columns). `seconds` caps a query's time as the cost model counts it.
    """

    kernel: Kernel
    points: np.ndarray
    noise: np.ndarray
    tol: float
    runner: Runner
    _spectral: Spectral
    _tree: Node
    _rewrites: tuple[str, ...]
    _options: tuple[float, str | float | None, str, int, float]

    def __init__(
        self,
        kernel: Kernel,
        points: np.ndarray,
        noise: Any = 0.0,
        tol: float = DEFAULT_TOL,
        memory: str | float | None = None,
        backend: str = "auto",
        seed: int = 0,
        seconds: float = math.inf,
    ) -> None:
        if isinstance(tol, bool) or not isinstance(tol, numbers.Real) or not 0 < float(tol) < math.inf:
            raise DataError(f"tol={tol!r} is not a tolerance", "Give a positive number, such as 1e-6.")
        if not isinstance(backend, str) or backend not in ("auto", *PUBLIC_NAMES):
            raise PlanError(
                f"there is no backend {backend!r}", f"Choose from auto, {', '.join(PUBLIC_NAMES)}."
            )
        self.kernel, self.points, self.tol = kernel, points, float(tol)
        self.noise = _as_noise(noise, len(points))
        tree, self._rewrites = rewrite(kernel.tree)
        self._tree, self._options = tree, (tol, memory, backend, seed, seconds)
        terms, seed = split(tree), whole_number(seed, "seed", 0)
        problem = Problem(points, values(kernel.parameters), seed, kernel.parameters, terms.with_white)
        planner = Planner(problem, terms, backend, self.tol, parse_memory(memory), seconds)
        self.runner = Runner(planner, Covariance.of(tree, problem.values), self.noise)
        self._spectral = Spectral(self.runner)

    @property
    def params(self) -> dict[str, Any]:
        """The kernel's trainable parameters and "noise", as the emitted functions take them."""
        return self.kernel.params | {"noise": self.noise.copy() if self.noise.ndim else float(self.noise)}

    # Queries of A = K + noise

    @float64()
    def solve(self, b: Any) -> np.ndarray:
        """A⁻¹ b, with ‖A x - b‖ ≤ tol ‖b‖ for each column."""
        b = as_targets(b, len(self.points), "b")
        # By a power of 2, which is exact, so that no norm overflows or underflows.
        exponent = np.frexp(np.abs(b).max(axis=0))[1]
        x = self._like(b, self.runner.invert("solve", np.ldexp(b, -exponent))[1].solution.x)
        with np.errstate(over="ignore"):
            return finite(np.ldexp(x, exponent))

    @float64()
    def logdet(self) -> float:
        """log det A, to within tol · n."""
        system, _ = self.runner.invert("logdet", np.zeros((len(self.points), 0)))
        return self.unless_rounded(float(system.solver.logdet), self.runner.rounding(system))

    @float64()
    def matvec(self, v: Any) -> np.ndarray:
        """A v, to within tol ‖A‖ ‖v‖."""
        v, goal = as_targets(v, len(self.points), "v"), self._matvec_goal
        matrix = self.products(goal.query, goal.weights, goal.scale)
        return finite(self._like(v, _matvec(matrix, self.runner.laid_out(v))))

    @float64()
    def log_likelihood(self, y: Any, design: Any = None) -> float:
        """log N(y; 0, A), summed over the columns of y, to within tol · (n + yᵀA⁻¹y).

        With a `design`, the mean is the combination of its columns that makes this largest.
        """
        return self.unless_rounded(*self.runner.log_likelihood(*self.with_design(y, design)[:2]))

    @float64()
    def condition(self, y: Any, design: Any = None) -> Posterior:
        """The posterior given y, with any mean that is linear in the columns of `design` estimated too."""
        b, targets, shape = self.with_design(y, design)
        return Posterior(self.kernel, self.runner, *self.runner.invert("predict", b, targets), shape)

    # Queries of K, or with `centered` of H K H, where H subtracts the mean over the rows

    @float64()
    def factor(self, centered: bool = False) -> np.ndarray:
        """U of shape (rows, rank), with U Uᵀ within tol · tr K of K in trace norm."""
        return self._spectral.features(None, centered)

    @float64()
    def features(self, X: Any, centered: bool = False) -> np.ndarray:
        """The rows that `factor` would have at new points, so that features(X) @ factor().T ≈ k(X, rows)."""
        return self._spectral.features(self.kernel.points(X), centered)

    @float64()
    def dense(self, centered: bool = False) -> np.ndarray:
        """K in full, as any pins with a size have it."""
        return self._spectral.dense(centered)

    @float64()
    def eigh(self, count: int, centered: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The `count` largest eigenvalues, largest first, and their eigenvectors as columns."""
        return self._spectral.eigh(whole_number(count, "count", 1, len(self.points)), centered)

    @float64()
    def sample(self, count: int = 1, centered: bool = False, seed: int | None = None) -> np.ndarray:
        """`count` draws from N(0, K), as columns. The plan's seed is used unless another is given."""
        seed = self.runner.problem.seed if seed is None else whole_number(seed, "seed", 0)
        return self._spectral.sample(whole_number(count, "count", 1), centered, np.random.default_rng(seed))

    # What the planner chose

    @property
    def backends(self) -> set[str]:
        """The backends that answer `log_likelihood`."""
        return self._report("log_likelihood").decision.layout.names

    @property
    def rank(self) -> int:
        """The rank of the matrix that `log_likelihood` uses for K: n, if a term is in full."""
        report = self._report("log_likelihood")
        return len(self.points) if report.decision.layout.full else sum(self._ranks(report).values())

    @property
    def error(self) -> float:
        """The error of `log_likelihood` in units of `tol`: for the last y, or before one, of logdet."""
        with float64():
            return math.fsum(self._report("log_likelihood").errors.values())

    @float64()
    def explain(self, query: str = "log_likelihood") -> Explanation:
        """Each term's backend, rank, error, time and memory for a query, and why the other backends lost."""
        report, white = self._report(query), self.runner.planner.terms.white
        return explain(report, self._ranks(report), white, self.kernel.parameters, self._rewrites, self.tol)

    def __repr__(self) -> str:
        return f"<Plan of {self.kernel} on {len(self.points):,} rows, tol {self.tol:g}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Plan, (self.kernel, self.points, self.noise, *self._options)

    def _repr_html_(self) -> str:
        return self.explain()._repr_html_()

    @float64()
    def _report(self, query: str) -> Report:
        if query in _INVERSE_QUERIES:
            try:
                return self.runner.report(query)
            except PlanError:
                # With no noise, a plan is for the queries of K, and may have no likelihood to describe.
                if query != "log_likelihood" or self.noise.any() or self.runner.nugget.any():
                    raise
            query = "factor"
        return self.runner.approximate(self.goal(query))

    @float64()
    def _ranks(self, report: Report) -> dict[Choice, int]:
        layout = report.decision.layout
        if not layout.low:
            return {}
        kept = kept_features(whitened([choice.lower(layout.problem.values) for choice in layout.low]))
        return {choice: int(mask.sum()) for choice, mask in zip(layout.low, kept, strict=True)}

    # For the clients of a plan

    def with_params(self, params: Mapping[str, Any]) -> Plan:
        """A new plan of the same rows and options, at other values of `params`."""
        if not isinstance(params, Mapping):
            raise DataError("with_params takes a dict", 'Write plan.with_params({"noise": 0.1}).')
        own = {key: value for key, value in params.items() if key != "noise"}
        return Plan(
            self.kernel.with_params(own), self.points, params.get("noise", self.noise), *self._options
        )

    def goal(self, query: str) -> Goal:
        if query in _INVERSE_QUERIES:
            return self.runner.inverse_goal(query)
        if query in _KERNEL_QUERIES:
            return goals.of_kernel(query, self.runner.variances)
        if query == "matvec":
            return self._matvec_goal
        known = ", ".join((*_INVERSE_QUERIES, "matvec", *_KERNEL_QUERIES))
        raise DataError(f"there is no query {query!r}", f"Choose from {known}.")

    def products(self, query: str, weights: np.ndarray, scale: float) -> Matrix:
        """A, to multiply by, with an error whose weighted Frobenius norm is at most tol · scale."""
        layout = self.runner.approximate(goals.products(query, weights, scale)).decision.layout
        return layout.matrix(self.runner.problem.values, self.runner.diagonal)

    def frozen(self, layout: Layout) -> Frozen:
        return Frozen.of(layout, self._tree, self.kernel.parameters, self.tol)

    @cached_property
    def _matvec_goal(self) -> Goal:
        """‖A‖ is at least its largest diagonal entry, and ‖K‖²_F / tr K, which a sample estimates."""
        runner, count = self.runner, len(self.points)
        some = self.points[np.random.default_rng(runner.problem.seed).permutation(count)[:128]]
        gram = finite(dense.gram(runner.kernel, some, some))
        gram = gram / (scale := runner.variances.mean() or 1)
        off_diagonal = (np.sum(gram**2) - np.sum(gram.diagonal() ** 2)) / len(some) ** 2
        norm = max((runner.variances + self.noise).max(), 0.25 * count * off_diagonal * scale)
        return goals.products("matvec", np.ones(count), norm)

    def with_design(self, y: Any, design: Any) -> tuple[np.ndarray, int, tuple[int, ...]]:
        """The targets and the design side by side, the number of targets, and the shape of one row of y."""
        count = len(self.points)
        y = as_targets(y, count, "y")
        if design is None:
            return y, y.size // count, y.shape[1:]
        design = as_targets(design, count, "design").reshape(count, -1)
        if np.linalg.matrix_rank(design / np.maximum(np.abs(design).max(axis=0), 1e-300)) < design.shape[1]:
            raise DataError("the columns of the design depend on each other", "Drop those that add nothing.")
        return np.column_stack([y, design]), y.size // count, y.shape[1:]

    def unless_rounded(self, value: float, rounding: float) -> float:
        """The value, unless float64 has lost too much. A `tol` tighter than the default gets its best."""
        if rounding > max(self.tol, DEFAULT_TOL):
            raise PlanError(
                f"K + noise is nearly singular, and rounding leaves an error of about {rounding:.0e} a row",
                f"tol={2 * rounding:.0e} is within reach. Or add noise, or centre and scale the inputs.",
            )
        return value

    def _like(self, given: np.ndarray, result: Any) -> np.ndarray:
        return np.asarray(result)[:, : len(given)].T.reshape(given.shape).copy()
