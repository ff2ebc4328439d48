"""A plan for a model: to its tolerance, or with none given, the best that is affordable."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple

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

    Where `tol` is None and 1e-6 is not affordable, the plan's kernel has a pin of the rank that was chosen.
    """
    task = Task(points, y, design, noise, tol, memory, backend, seed)
    return affordable_plan(task, kernel, noise)[0]


def affordable_plan(task: Task, kernel: Kernel, noise: Any) -> tuple[Plan, list[str]]:
    seconds = time_limit(task, kernel)
    try:
        return answering(task, task.plan(kernel, noise, seconds)), []
    except PlanError:
        if not may_approximate(task, kernel, noise):
            raise
    rank, note = refine(task, kernel, noise)
    return answering(task, task.plan(pinned(kernel, task.backend, rank), noise)), [note]


def answering(task: Task, plan: Plan) -> Plan:
    # Prediction asks the most of an approximation, so the likelihood can reuse its factor.
    plan.condition(task.y, task.design)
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
    rank, reason = _FIRST_RANK, "a higher rank is not affordable"
    while rank > 1 and rank not in errors:
        candidate = pinned(kernel, task.backend, rank)
        if not can_afford(task.plan(candidate, noise), rank):
            rank //= 2
            continue
        errors[rank] = _held_out_error(rest.plan(candidate, rest.noise), rest, held)
        if rank >= len(order) or errors[rank] > (1 - _WORTHWHILE) * errors.get(rank // 2, math.inf):
            reason = f"half the rank gives {errors.get(rank // 2, errors[rank]):.4g}"
            break
        rank *= 2
    if not errors:
        raise PlanError(
            f"not even a low rank fits in memory for {len(order):,} rows",
            "Allow more memory, or use fewer rows.",
        )
    return Refinement(
        rank,
        f"tol={DEFAULT_TOL:g} is not affordable on {len(order):,} rows, so the kernel is approximated at rank "
        f"{rank:,}. Its RMSE on {count:,} held-out rows is {errors[rank]:.4g}, and {reason}.",
    )


def _held_out_error(plan: Plan, rest: Task, held: Task) -> float:
    means = plan.condition(rest.y).at(held.points, np.zeros((len(held.y), 0))).mean()
    return float(np.sqrt(np.mean((means - held.y) ** 2)))
