"""Layouts that hold for every value of the parameters, or for every value in a box."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from kerndsl.backends import BACKENDS
from kerndsl.backends.base import Backend, Choice
from kerndsl.backends.cost import AFFORDABLE
from kerndsl.catalog import POSITIVE
from kerndsl.codegen.frame import fill
from kerndsl.errors import DataError, PlanError
from kerndsl.linalg.tiles import Rows
from kerndsl.numerics import compiled
from kerndsl.planner.frozen import Frozen, filled
from kerndsl.planner.layout import Layout
from kerndsl.planner.plan import Plan
from kerndsl.planner.search import Attempts
from kerndsl.planner.terms import Terms

Setting = dict[str, Any]
_EXACT = [name for name, backend in BACKENDS.items() if backend.accuracy == "exact"]
_WHOLE = [name for name in _EXACT if BACKENDS[name].claim is Backend.claim]
_BOUNDED = [name for name, backend in BACKENDS.items() if backend.accuracy != "estimate"]
_INTERIOR_SETTINGS = 8
_MOST_ROUNDS = 8
_SCOUT_ROWS = 16384
_traces = compiled(Frozen.traces)


def holding_layout(plan: Plan, query: str, ranges: Mapping[str, Any] | None) -> Layout:
    if ranges is not None:
        return _for_box(plan, query, _box(plan, ranges))
    planner = plan.runner.planner
    # An approximation that the planner would size gives way to one that needs no sizing.
    kept = [g for g in planner.terms.pinned if g.sized or (g.pin and g.pin.backend in _EXACT)]
    loose = (
        dataclasses.replace(t, node=fill(g.frame, t.node))
        for g in planner.terms.pinned
        if g not in kept
        for t in g.terms
    )
    terms = Terms((*planner.terms.free, *loose), tuple(kept), planner.terms.white)
    chosen = planner.backend in _EXACT or not terms.free
    seconds = planner.seconds if chosen else min(planner.seconds, AFFORDABLE)
    planner = dataclasses.replace(
        planner, terms=terms, seconds=seconds, backend=planner.backend if chosen else "auto"
    )
    goal = dataclasses.replace(plan.goal(query), noise_varies=bool(plan.noise.ndim))
    try:
        layout = planner.choose(goal, Attempts(), _EXACT).layout
        if layout.watched:  # an exact backend has left some terms to an approximation
            layout = dataclasses.replace(planner, backend="auto").choose(goal, Attempts(), _WHOLE).layout
        return layout
    except PlanError as error:
        if (chosen and planner.backend in _WHOLE) or not terms.free or error.span:
            raise
        example = ", ".join(f'"{key}": (low, high)' for key in list(plan.params)[-3:])
        raise PlanError(
            f"no backend that holds for all parameter values is affordable on {len(plan.points):,} rows",
            f"Give the box in which they will move, as in ranges={{{example}}},\n"
            "or pin a size, as in nystrom(k, rank=500).",
        ) from None


def _box(plan: Plan, ranges: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Each range as an array of shape (2, *the parameter's)."""
    params, box = plan.params, {}
    filled(params, dict.fromkeys(ranges, 1.0) if isinstance(ranges, Mapping) else ranges)
    for key, ends in ranges.items():
        domain = POSITIVE if key == "noise" else plan.kernel.parameters[key].domain
        try:
            low, high = (np.broadcast_to(np.asarray(end, float), np.shape(params[key])) for end in ends)
        except (TypeError, ValueError):
            raise DataError(f"the range of {key!r} is {ends!r}", "Give a pair (low, high).") from None
        if not np.all(domain.contains(low) & domain.contains(high) & (low <= high)):
            raise DataError(
                f"the range of {key!r} is {ends!r}", f"Give (low, high) in order, within {domain}."
            )
        box[key] = np.stack([low, high])
    return box


def _for_box(plan: Plan, query: str, box: dict[str, np.ndarray]) -> Layout:
    """Size for the worst setting found, and add landmarks until no setting is too far off."""
    rng = np.random.default_rng(plan.runner.problem.seed)
    inside = [
        {key: _between(ends[0], ends[1], rng.uniform(size=ends.shape[1:])) for key, ends in box.items()}
        for _ in range(_INTERIOR_SETTINGS)
    ]
    setting = plan.params | {key: np.clip(plan.params[key], *ends) for key, ends in box.items()}
    noise_varies = "noise" in box and bool(plan.noise.ndim)
    layout = _sized_at(plan, query, setting, noise_varies)
    for round_ in range(_MOST_ROUNDS):
        if not layout.watched:
            return layout
        frozen = plan.frozen(layout)
        scout = _excess(plan, query, frozen, rng.permutation(len(plan.points))[:_SCOUT_ROWS])
        setting = max([_worst_corner(setting, box, scout), *(setting | other for other in inside)], key=scout)
        if _excess(plan, query, frozen, np.arange(len(plan.points)))(setting) <= 1:
            return layout
        needed = _sized_at(plan, query, setting, noise_varies)
        layout = _joined(layout, needed) if round_ else needed
        if layout.cost.bytes > plan.runner.planner.memory:
            break
    raise PlanError(
        "no one approximation meets tol over the whole of `ranges`", "Narrow them, or loosen tol."
    )


def _between(low: np.ndarray, high: np.ndarray, share: np.ndarray) -> np.ndarray:
    return low * (high / low) ** share if np.all(low > 0) else low + share * (high - low)


def _sized_at(plan: Plan, query: str, setting: Setting, noise_varies: bool) -> Layout:
    """The vectors to come are not known, so aim low enough for any, if that can be had."""
    there = plan.with_params(setting)
    planner, goal = there.runner.planner, dataclasses.replace(there.goal(query), noise_varies=noise_varies)
    if planner.backend == "rff" or any(
        g.pin and g.pin.backend == "rff" and not g.sized for g in planner.terms.pinned
    ):
        raise PlanError(
            "random features cannot be sized for a box of parameters", "Give rff(k, features=...) a size."
        )
    usual = goal.scale * goal.aim
    report = there.runner.approximate(dataclasses.replace(goal, scale=usual, aim=0.1), _BOUNDED)
    if query in ("solve", "log_likelihood") and report.decision.layout.watched:
        try:
            strict = dataclasses.replace(goal, scale=min(0.1 * usual, 1 if query == "solve" else 10), aim=1)
            stricter = planner.choose(strict, Attempts(), _BOUNDED).layout
            return max(stricter, report.decision.layout, key=lambda layout: layout.cost.seconds)
        except PlanError:
            pass
    return report.decision.layout


def _excess(plan: Plan, query: str, frozen: Frozen, rows: np.ndarray) -> Callable[[Setting], float]:
    """The error on these rows at a setting, as a multiple of what the query aims for."""
    matrix = dataclasses.replace(frozen.matrix, rows=Rows.of(plan.points[rows]))
    frozen, usual = dataclasses.replace(frozen, matrix=matrix), plan.goal(query)

    def excess(setting: Setting) -> float:
        noise = np.asarray(setting["noise"])
        missing, diagonal = _traces(
            frozen, list((setting | {"noise": noise[rows] if noise.ndim else noise}).values())
        )
        goal = usual if usual.work == "inverse" else plan.with_params(setting).goal(query)
        total = np.sum(np.asarray(missing) / (np.asarray(diagonal) if goal.work == "inverse" else 1))
        return (
            float(np.nan_to_num(total, nan=np.inf))
            * len(plan.points)
            / len(rows)
            / (plan.tol * goal.scale * goal.aim)
        )

    return excess


def _worst_corner(
    setting: Setting, box: dict[str, np.ndarray], excess: Callable[[Setting], float]
) -> Setting:
    """Move each parameter in turn to its worse end. Twice, as one may matter only once another has moved."""
    for key in [*box, *box]:
        setting = max((setting | {key: end} for end in box[key]), key=excess)
    return setting


def _joined(old: Layout, new: Layout) -> Layout:
    """The new layout, with the old one's landmarks as well."""

    def task(choice: Choice) -> list[Any]:
        return [choice.backend.family, *(term.index for term in choice.group.terms)]

    def join(choice: Choice) -> Choice:
        earlier = [c.frozen["landmarks"] for c in old.watched if task(c) == task(choice)]
        if choice not in new.watched or not earlier:
            return choice
        return choice.backend.at(np.unique(np.vstack([choice.frozen["landmarks"], *earlier]), axis=0))  # type: ignore[attr-defined]

    return dataclasses.replace(new, choices=tuple(map(join, new.choices)))
