"""A plan with what it chose, as plain values, and back again without any search or random draw."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from kerndsl.backends import BACKENDS
from kerndsl.backends.base import Choice, Group
from kerndsl.backends.blocks import finite
from kerndsl.errors import PlanError
from kerndsl.numerics import float64
from kerndsl.planner.layout import Layout
from kerndsl.planner.plan import Plan
from kerndsl.planner.posterior import Posterior
from kerndsl.planner.runner import Report
from kerndsl.planner.search import Decision
from kerndsl.planner.system import System
from kerndsl.planner.units import parse_memory, show_bytes

# Dicts and lists of numbers, text, NumPy arrays and kernels.
Record = Mapping[str, Any]


def record(plan: Plan, decision: Decision) -> Record:
    return {
        "kernel": plan.kernel,
        "points": plan.points,
        "noise": plan.noise,
        "tol": plan.tol,
        "backend": plan.runner.planner.backend,
        "seed": plan.runner.problem.seed,
        "streams": decision.layout.streams,
        "choices": [
            {
                "backend": choice.backend.name,
                "terms": [term.index for term in choice.group.terms],
                "width": choice.width,
                "frozen": jax.tree.map(np.asarray, choice.frozen),
            }
            for choice in decision.layout.choices
        ],
        "runners_up": dict(decision.runners_up),
    }


@float64()
def restore(recorded: Record, query: str, memory: str | float | None) -> tuple[Plan, Decision]:
    """A new plan of the recorded problem, and the recorded decision as one of its own."""
    arguments = {key: recorded[key] for key in ("kernel", "points", "noise", "tol", "backend", "seed")}
    plan = Plan(**arguments, memory=memory)
    problem, terms = plan.runner.problem, plan.runner.planner.terms
    free = {term.index: term for term in terms.free}
    pinned = {tuple(term.index for term in group.terms): group for group in terms.pinned}

    def choice(own: Record) -> Choice:
        group = pinned.pop(tuple(own["terms"]), None) or Group(tuple(map(free.pop, own["terms"])))
        return Choice(BACKENDS[own["backend"]](group, problem), own["width"], own["frozen"])

    layout = Layout(problem, plan.goal(query), tuple(map(choice, recorded["choices"])), recorded["streams"])
    if free or pinned:
        raise LookupError("a term has no backend")
    return plan, Decision(layout, recorded["runners_up"])


@float64()
def condition(plan: Plan, decision: Decision, y: np.ndarray, design: np.ndarray | None) -> Posterior:
    """`plan.condition`, by the same arithmetic, on a decision that was checked when it was made."""
    # The default allowance is half of what the machine has.
    if (needed := decision.layout.cost.bytes) > 2 * parse_memory(None):
        raise PlanError(f"this model needs {show_bytes(needed)}", "Open it on a machine with more memory.")
    runner, (b, targets, shape) = plan.runner, plan.with_design(y, design)
    system, regression = System.factorize(decision, runner.diagonal, runner.laid_out(b), targets, plan.tol)
    finite(np.asarray(regression.solution.x))

    def errors() -> dict[Choice, float]:
        measure = functools.partial(system.errors, "predict", regression, plan.tol)
        return measure(sized=False) | measure(sized=True)

    # So that the plan's queries and `explain` start from this factorisation.
    runner._system = system
    runner.reports["predict"] = Report(plan.goal("predict"), decision, {}, errors, probed=True)
    return Posterior(plan.kernel, runner, system, regression, shape)


def reproducible(plan: Plan, y: np.ndarray, design: np.ndarray | None) -> Posterior:
    """`plan.condition`, rounded as `condition` will round it when the record is restored."""
    earlier = plan.runner._system and plan.runner._system.decision
    posterior = plan.condition(y, design)
    if posterior.system.decision is not earlier:
        return posterior
    # It solved with a factor that an earlier query left, which sums in another order than factorising does.
    plan.runner._system = None
    plan.runner.reports.clear()
    del posterior
    layout = dataclasses.replace(earlier.layout, goal=plan.goal("predict"))
    return condition(plan, dataclasses.replace(earlier, layout=layout), y, design)
