"""A plan for a model: to its tolerance, or with none given, the best that is affordable."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from kerndsl.errors import PlanError
from kerndsl.kernel import Kernel
from kerndsl.language import Expression
from kerndsl.language import nodes as n
from kerndsl.models.fitting.task import DEFAULT_TOL, Task
from kerndsl.numerics import float64
from kerndsl.planner import Plan
from kerndsl.planner.objective import AFFORDABLE, can_afford
from kerndsl.planner.terms import is_white

T = TypeVar("T")

_LOOSER = (1e-5, 1e-4)  # tried before a promise on the error is given up for a held-out score
_ROUNDED = (*_LOOSER, 1e-3, 1e-2)  # for noise-free data, where float64 itself loses that much of logdet
_SIZED = ("nystrom", "icd", "rff")  # the pins whose size is a rank
_FIRST_RANK = 256
_HELD_OUT = 4000
_WORTHWHILE = 0.01  # the fall in held-out RMSE for which the rank is doubled again


class Refinement(NamedTuple):
    """The rank at which refining stopped, and a sentence on why."""

    rank: int
    note: str


def plan_for(
    kernel: Kernel,
    points: np.ndarray,
    y: np.ndarray,
    design: np.ndarray | None,
    noise: Any,
    *,
    tol: float | None,
    memory: str | float | None,
    backend: str,
    seed: int,
) -> Plan:
    """A plan of the kernel as it stands, on which `log_likelihood` and `condition` succeed.

    Where `tol` is None and 1e-6 is not affordable, the plan has a looser one, or a pin with a rank.
    """
    task = Task(points, y, design, noise, tol, memory, backend, seed)
    return affordable_plan(task, kernel, noise)[0]


def affordable_plan(task: Task, kernel: Kernel, noise: Any) -> tuple[Plan, list[str]]:
    """The plan, and a sentence on any approximation that the user did not ask for."""
    try:
        plan = within_reach(task, kernel, noise, lambda plan: answering(task, plan))
    except PlanError:
        if not may_approximate(task, kernel, noise):
            raise
        rank, note = refine(task, kernel, noise)
        return plan_at_rank(task, kernel, noise, rank), [note]
    loosened = task.tol is None and plan.tol > DEFAULT_TOL
    return plan, [f"tol={DEFAULT_TOL:g} is out of reach, so the plan keeps to tol={plan.tol:g}."] * loosened


def within_reach(
    task: Task, kernel: Kernel, noise: Any, use: Callable[[Plan], T], looser: Sequence[float] = ()
) -> T:
    """What `use` makes of a plan at the task's tolerance; with none, at the tightest within reach."""
    seconds = time_limit(task, kernel)
    try:
        return use(task.plan(kernel, noise, seconds))
    except PlanError as error:
        if task.tol is None and "rounding leaves" in error.cause:
            looser = _ROUNDED
        elif may_approximate(task, kernel, noise):
            looser = _LOOSER
        for tol in looser:
            with contextlib.suppress(PlanError):
                return use(replace(task, tol=tol).plan(kernel, noise, seconds))
        raise


def plan_at_rank(task: Task, kernel: Kernel, noise: Any, rank: int) -> Plan:
    """With every term pinned, the tolerance is only that of the solves."""
    approximate = pinned(kernel, task.backend, rank)
    return within_reach(task, approximate, noise, lambda plan: answering(task, plan), _LOOSER)


def answering(task: Task, plan: Plan) -> Plan:
    # Prediction asks the most of an approximation, so the likelihood can reuse its factor.
    plan.condition(task.y, task.design)
    plan.log_likelihood(task.y, task.design)
    return plan


def time_limit(task: Task, kernel: Kernel) -> float:
    """There is none where the user has asked for a tolerance or for an algorithm."""
    chosen = task.tol is not None or task.backend not in ("auto", *_SIZED)
    fully_pinned = pinned(kernel, task.backend, _FIRST_RANK) == kernel
    has_exact = any(isinstance(p, n.Pin) and p.backend not in _SIZED for p in n.walk(kernel.tree))
    return math.inf if chosen or fully_pinned or has_exact else AFFORDABLE


def may_approximate(task: Task, kernel: Kernel, noise: Any) -> bool:
    """Whether a plan can have failed for its cost alone, and a low rank could stand in."""
    plan = task.plan(kernel, noise)
    with float64():
        noiseless = plan.runner.diagonal.min() <= 0
    if noiseless or time_limit(task, kernel) == math.inf:
        return False
    return task.backend != "auto" or _has_pin(kernel.tree) or not can_afford(plan)


def _has_pin(node: n.Node) -> bool:
    return any(isinstance(part, n.Pin) for part in n.walk(node))


def pinned(kernel: Kernel, backend: str, rank: int) -> Kernel:
    """The kernel with a pin of this rank on all that the user left to the planner."""
    backend = backend if backend in _SIZED else "nystrom"

    def visit(node: Any) -> Any:
        if isinstance(node, n.Pin):
            given = node.size or node.frequencies or isinstance(node.landmarks, n.Param)
            return node if given or node.backend not in _SIZED else replace(node, size=rank)
        if not isinstance(node, n.Node) or is_white(node):
            return node
        if not _has_pin(node):
            return n.Pin(node, backend, rank)
        # The other factors of a product with a pin only rescale it.
        product = isinstance(node, n.Product)
        return n.map_children(node, lambda part: part if product and not _has_pin(part) else visit(part))

    tree, parameters = kernel.source
    return Kernel(Expression(visit(tree), parameters), kernel.schema)


def refine(task: Task, kernel: Kernel, noise: Any) -> Refinement:
    """Double the rank while that is affordable and improves the predictions on held-out rows."""
    order = np.random.default_rng(task.seed).permutation(len(task.points))
    count = max(1, min(_HELD_OUT, len(order) // 10))
    whole = replace(task.centered(), noise=noise, design=None)
    held, rest = whole.rows(order[:count]), whole.rows(np.sort(order[count:]))
    errors: dict[int, float] = {}
    rank, failed, reason = _FIRST_RANK, 0, "a higher rank is out of reach"
    while rank > 1 and rank not in errors:
        candidate = pinned(kernel, task.backend, rank)
        if can_afford(task.plan(candidate, noise), rank):
            # A rank past all that the kernel has leaves features of rounding error, which can fail a solve.
            with contextlib.suppress(PlanError):
                errors[rank] = _held_out_error(rest.plan(candidate, rest.noise), rest, held)
        if rank not in errors:
            rank, failed = rank // 2, rank
            continue
        if rank >= len(order) or errors[rank] > (1 - _WORTHWHILE) * errors.get(rank // 2, math.inf):
            reason = f"half the rank gives {errors.get(rank // 2, errors[rank]):.4g}"
            break
        if 2 * rank == failed:
            break
        rank *= 2
    if not errors:
        raise PlanError(
            f"not even a low rank can be solved for {len(order):,} rows",
            "Allow more memory or more noise, or use fewer rows.",
        )
    return Refinement(
        rank,
        f"tol={DEFAULT_TOL:g} is out of reach on {len(order):,} rows, so the kernel is approximated "
        f"at rank {rank:,}. Its RMSE on {count:,} held-out rows is {errors[rank]:.4g}, and {reason}.",
    )


def _held_out_error(plan: Plan, rest: Task, held: Task) -> float:
    means = plan.condition(rest.y).at(held.points, np.zeros((len(held.y), 0))).mean()
    return float(np.sqrt(np.mean((means - held.y) ** 2)))
