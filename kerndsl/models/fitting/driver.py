"""The stages of a fit: guess, explore cheaply, climb the whole likelihood, and plan at the top."""

from __future__ import annotations

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kerndsl.errors import DataError, PlanError
from kerndsl.kernel import Kernel
from kerndsl.language.parameters import values
from kerndsl.models.fitting import affordable
from kerndsl.models.fitting.ascent import Point, Summit, Surface, ascend, slide
from kerndsl.models.fitting.scales import mean_variance, with_scales
from kerndsl.models.fitting.starts import Starts
from kerndsl.models.fitting.surfaces import (
    BLOCK_ROWS,
    Blocks,
    Progress,
    Tally,
    Whole,
    draw_blocks,
    is_small,
    placed,
    whole_surface,
)
from kerndsl.models.fitting.survey import Survey
from kerndsl.models.fitting.task import Task
from kerndsl.planner import Plan
from kerndsl.planner.plan import whole_number

# Gains in log likelihood below which a climb ends: while starts compete, and at last.
_ROUGH, _FINE = 0.05, 1e-3
_ROUGH_STEPS, _FINE_STEPS, _APPROXIMATE_STEPS = 40, 200, 8
_DIRECT_ROWS = 2000  # up to here, the blocks would save too few steps on all the rows to pay for themselves
_AHEAD_ROWS = 1500  # up to here, the final plan is all but sure to be exact
_RESTART_ROWS = 640  # one more climb of this many rows is a small part of any fit's time
_MOST_RESTARTS = 5
_RESCUES = 12


@dataclass(frozen=True)
class Fit:
    """`evaluations` counts those on blocks of rows too. `notes` are sentences for a summary."""

    kernel: Kernel
    noise: Any
    plan: Plan
    evaluations: int
    converged: bool
    at_bounds: tuple[str, ...]
    notes: tuple[str, ...]


def fit(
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
    restarts: int | None = None,
    progress: Progress | None = None,
) -> Fit:
    """Maximise the likelihood of the (rows, targets) `y`, with a mean that is linear in the `design`.

    `kernel` has met `points`. A `noise` of None is learned. `restarts` counts the climbs after the first, and
    `progress(stage, evaluations, log_likelihood)` hears of each evaluation.
    """
    restarts = None if restarts is None else whole_number(restarts, "restarts", 0)
    given = Task(points, y, design, noise, tol, memory, backend, seed)
    # A plan computes nothing until asked, and checks the options.
    checked = given.plan(kernel, 0.0 if noise is None else noise).noise
    if noise is not None:
        given = replace(given, noise=checked if checked.ndim else float(checked))
    task, kernel = given.centered(), with_scales(kernel)
    survey = Survey(kernel, points)
    survey.warn_of_constants()
    if centers := survey.centers():
        survey.kernel = kernel = kernel.with_params(centers)
    starts, tally = Starts(survey, task, _variance(task.y, y)), Tally(progress)
    space = starts.space
    if not len(space.low):
        plan, notes = affordable.affordable_plan(given, kernel, given.noise)
        return Fit(kernel, given.noise, plan, 0, True, (), tuple(notes))

    with ThreadPoolExecutor(1) as pool:
        if len(points) <= _AHEAD_ROWS and is_small(kernel, task):
            pool.submit(_compile_ahead, task, *placed(kernel, space, starts[0], task.noise))
        summit, refinement = _climb(starts, task, tally, restarts)
    z, plan, notes = _planned(starts, given, summit.point.z, refinement)
    kernel, noise = placed(kernel, space, z, given.noise)
    at_bounds = space.at_bounds(z)
    if given.noise is None and _drowned(kernel, noise, points, starts.variance):
        notes.append("The noise is as small as float64 allows beside this kernel: the data looks noise-free.")
        at_bounds += ("noise",) if "noise" not in at_bounds else ()
    return Fit(kernel, noise, plan, tally.evaluations, summit.converged, at_bounds, tuple(notes))


def _compile_ahead(task: Task, kernel: Kernel, noise: Any) -> None:
    """Run a plan like the final one during the climb, since compiling it takes as long as all the steps.

    Nobody reads the result: the final plan raises any error again.
    """
    affordable.answering(task, task.plan(kernel, noise))


def _planned(
    starts: Starts, task: Task, z: np.ndarray, refinement: affordable.Refinement | None
) -> tuple[np.ndarray, Plan, list[str]]:
    """The final point with its plan. A climb can end so near a singular matrix that rounding tips it over."""
    retreats = 0
    while True:
        kernel, noise = placed(starts.kernel, starts.space, z, task.noise)
        try:
            if refinement is None:
                return z, *affordable.affordable_plan(task, kernel, noise)
            return z, affordable.plan_at_rank(task, kernel, noise, refinement.rank), [refinement.note]
        except PlanError as error:
            if retreats == _RESCUES or "singular" not in error.cause:
                raise
        z, retreats = starts.steadied(z, 1.1), retreats + 1


def _drowned(kernel: Kernel, noise: float, points: np.ndarray, variance: float) -> bool:
    """Whether the noise is lost in the rounding of K, though it may be far above its own limit."""
    return noise < 1e-3 * variance and noise < 1e-11 * mean_variance(
        kernel.tree, values(kernel.parameters), points
    )


def _variance(residuals: np.ndarray, y: np.ndarray) -> float:
    """The size of what the kernel has to explain; where that is nothing, the size of the targets."""
    largest = float(np.abs(residuals if residuals.any() else y).max()) or 1.0
    if not 1e-100 < largest < 1e100:
        raise DataError(
            f"the targets vary by about {largest:.0e}, too extreme for a fit in float64", "Rescale y."
        )
    return float(np.mean(residuals**2)) or largest**2


def _climb(
    starts: Starts, task: Task, tally: Tally, restarts: int | None
) -> tuple[Summit, affordable.Refinement | None]:
    kernel, space, rows = starts.kernel, starts.space, len(task.points)
    climbs = 1 + (_automatic_restarts(starts, rows) if restarts is None else restarts)
    # On many rows, a gain that the tolerance could hide is not worth an evaluation.
    tolerance = max(_FINE, _FINE * (rows / 2000) ** 2) if rows < 20_000 else max(0.1, 1e-6 * rows)
    direct = rows <= 2 * BLOCK_ROWS or (climbs == 1 and rows <= _DIRECT_ROWS and is_small(kernel, task))
    z = starts[0]
    if not direct:
        count = int(np.clip(rows // (2 * BLOCK_ROWS), 2, 12))
        blocks = draw_blocks(starts.survey.clouds, rows, count, np.random.default_rng(task.seed))
        parts = [replace(task, design=None).rows(block) for block in blocks]
        z = _explore(Blocks(kernel, parts, space, tally), starts, climbs, restarts is not None).z
    try:
        whole = whole_surface(kernel, task, space, tally, z)
        if direct:
            point = _explore(whole, starts, climbs, restarts is not None)
        else:
            point = _rescued(whole, starts, whole.at(z))
        summit = ascend(whole, whole.settle(point), tolerance, _FINE_STEPS)
        return slide(whole, summit) if is_small(kernel, task) else summit, None
    except PlanError:
        if not affordable.may_approximate(task, *(at := placed(kernel, space, z, task.noise))):
            raise
    refinement = affordable.refine(task, *at)
    whole = Whole(affordable.pinned(kernel, task.backend, refinement.rank), task, space, tally, z)
    point = _rescued(whole, starts, whole.at(z))
    return ascend(whole, point, max(tolerance, 1e-3 * rows), _APPROXIMATE_STEPS), refinement


def _automatic_restarts(starts: Starts, rows: int) -> int:
    """None from written values; more for several omitted ones, and more where a climb is cheap."""
    if not starts.choices:
        return 0
    cheap = min(_MOST_RESTARTS, int((_RESTART_ROWS / rows) ** 3))
    return max(cheap, 2) if starts.choices > 1 or starts.seeks_position else min(cheap, 2)


def _explore(surface: Surface, starts: Starts, climbs: int, insist: bool) -> Point:
    """Evaluate more guesses than there are climbs, climb from the best, and return the highest point."""
    guesses = [starts[i] for i in range(climbs + 2 * (1 + starts.seeks_position) if starts.choices else 1)]
    if insist:
        # Restarts that the user asked for go further afield, and move written values too.
        guesses[1:] = [
            starts.shaken(i) if i % 2 or not starts.choices else starts[i]
            for i in range(1, max(climbs, len(guesses)))
        ]
    first, *others = map(surface.at, guesses)
    if climbs == 1:
        return _rescued(surface, starts, max([first, *others], key=lambda point: point.value), _ROUGH)
    others = sorted((point for point in others if point.value > -math.inf), key=lambda point: -point.value)
    tops = [_rescued(surface, starts, point, _ROUGH) for point in [first, *others][:climbs]]
    return max(tops, key=lambda point: point.value)


def _rescued(surface: Surface, starts: Starts, point: Point, tolerance: float | None = None) -> Point:
    for _ in range(_RESCUES):
        if point.value > -math.inf:
            return (
                point
                if tolerance is None
                else ascend(surface, surface.settle(point), tolerance, _ROUGH_STEPS).point
            )
        point = surface.at(starts.steadied(point.z, 3))
    task = starts.task
    # The plan's own error names the cause.
    task.plan(*placed(starts.kernel, starts.space, point.z, task.noise)).log_likelihood(task.y, task.design)
    raise PlanError(
        "the likelihood has no finite gradient at any starting point",
        "Write other starting values, or let the noise be learned.",
    )
