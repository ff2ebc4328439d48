"""A plan with its posterior, for one factorisation."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from kerndsl.errors import PlanError
from kerndsl.kernel import Kernel
from kerndsl.models.fitting.affordable import affordable_plan, time_limit
from kerndsl.models.fitting.task import Task
from kerndsl.planner import Plan, Posterior
from kerndsl.planner.record import reproducible


def plan_and_posterior(
    k: Kernel, points: np.ndarray, y: np.ndarray, design: Any, noise: Any, options: Mapping[str, Any]
) -> tuple[Plan, Posterior, list[str]]:
    """As `fitting.plan_for` would plan, with its notes.

    That keeps no posterior, so it is left for the case where the plain plan is not affordable.
    """
    task = Task(points, y, design, noise, **options)
    try:
        plan = task.plan(k, noise, time_limit(task, k))
        return plan, plan.condition(y, design), []
    except PlanError:
        if task.tol is not None:
            raise
    plan, notes = affordable_plan(task, k, noise)
    return plan, reproducible(plan, y, design), notes
