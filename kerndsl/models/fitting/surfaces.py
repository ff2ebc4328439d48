"""The two likelihoods that a fit climbs: that of a few blocks of rows, and that of them all."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kerndsl.kernel import Kernel
from kerndsl.models.fitting.affordable import within_reach
from kerndsl.models.fitting.ascent import Point, Surface, rescaled
from kerndsl.models.fitting.small import TILE, SmallObjective
from kerndsl.models.fitting.space import Space
from kerndsl.models.fitting.survey import Cloud
from kerndsl.models.fitting.task import Task
from kerndsl.planner import Objective
from kerndsl.planner.objective import Expansion
from kerndsl.planner.terms import split
from kerndsl.planner.units import parse_memory

Progress = Callable[[str, int, float], Any]

BLOCK_ROWS = 3 * TILE
_SMALL_ROWS = 3000
_COSTLY = 0.5  # modelled seconds an evaluation, from which a cheaper layout is worth looking for


@dataclass
class Tally:
    progress: Progress | None
    evaluations: int = 0

    def count(self, stage: str, point: Point) -> Point:
        self.evaluations += 1
        if self.progress and math.isfinite(point.value):
            self.progress(stage, self.evaluations, point.value)
        return point


def placed(kernel: Kernel, space: Space, z: np.ndarray, noise: Any) -> tuple[Kernel, Any]:
    """The kernel and the noise at a point."""
    params = space.params(z)
    learned = params.pop("noise", None)
    return kernel.with_params(params), noise if learned is None else float(learned)


class Whole:
    """The likelihood of all the rows, planned again as the parameters move."""

    def __init__(self, kernel: Kernel, task: Task, space: Space, tally: Tally, z: np.ndarray) -> None:
        self.kernel, self.task, self.space, self.tally = kernel, task, space, tally
        self._allowed: float | None = None
        self._plan(z)

    def at(self, z: np.ndarray) -> Point:
        point = Point(z, self.objective.expand(*self.space.values(z)))
        if self._allowed is None:
            # The objective probes other rows than the plan did, and may find a little more error at once.
            self._allowed = max(self._tol, 2 * point.found.error)
        return self.tally.count("all rows", rescaled(point, self.space, self.task.y.size))

    def settle(self, point: Point) -> Point:
        layout, error = self.objective.layout, point.found.error
        far = np.abs(point.z - self._planned_at).max() > 1
        wasteful = far and layout.cost.seconds > _COSTLY and error < 1e-3 * self._tol and self._has_choice
        if error <= (self._allowed or self._tol) and not wasteful:
            return point
        self._plan(point.z)
        if not (layout.approximate or self.objective.layout.approximate):
            return point
        again = self.at(point.z)
        return again if math.isfinite(again.value) else point

    @property
    def _has_choice(self) -> bool:
        return bool(self.objective.layout.watched or self.objective.layout.full)

    def _plan(self, z: np.ndarray) -> None:
        kernel, noise = placed(self.kernel, self.space, z, self.task.noise)
        task, self._planned_at = self.task, z
        self.objective, self._tol = within_reach(
            task, kernel, noise, lambda plan: (Objective(plan, task.y, task.design), plan.tol)
        )
        self._allowed = None


class Blocks:
    """The sum of the exact likelihoods of some blocks of rows; of small data, one block holds them all.

    Each block is a marginal of the model, so the sum peaks about where the whole does.
    """

    def __init__(self, kernel: Kernel, parts: Sequence[Task], space: Space, tally: Tally) -> None:
        self.space, self.tally = space, tally
        self._objectives = [SmallObjective(kernel, part) for part in parts]
        self._count = sum(part.y.size for part in parts)

    def at(self, z: np.ndarray) -> Point:
        parts = [objective.expand(*self.space.values(z)) for objective in self._objectives]
        total = Expansion._make(map(sum, zip(*parts, strict=True)))
        stage = "blocks of rows" if len(parts) > 1 else "all rows"
        return self.tally.count(stage, rescaled(Point(z, total), self.space, self._count))

    def settle(self, point: Point) -> Point:
        return point


def whole_surface(kernel: Kernel, task: Task, space: Space, tally: Tally, z: np.ndarray) -> Surface:
    """The likelihood of all the rows, starting near z."""
    if is_small(kernel, task):
        return Blocks(kernel, [task], space, tally)
    return Whole(kernel, task, space, tally, z)


def is_small(kernel: Kernel, task: Task) -> bool:
    """Whether exact steps take less time than compiling a plan would, and the user has asked for no other."""
    rows = len(task.points)
    fits = rows <= _SMALL_ROWS and 16 * rows**2 <= parse_memory(task.memory)
    return fits and task.backend in ("auto", "exact") and not any(g.sized for g in split(kernel.tree).pinned)


def draw_blocks(
    clouds: Sequence[Cloud], rows: int, count: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Samples from neighbourhoods of all sizes, from the nearest rows to the whole of the data.

    A sample of the whole says little of a short lengthscale or the noise, and near rows little of a long one.
    """
    levels = max(2, min(4, round(math.log(rows / BLOCK_ROWS, 6)) + 1))
    sizes = np.geomspace(BLOCK_ROWS, rows, levels).round().astype(int)
    kinds = [(None, rows), *((cloud, size) for size in sizes[:-1] for cloud in clouds)]
    unseen = np.ones(rows, bool)
    for cloud, size in itertools.islice(itertools.cycle(kinds), max(count, min(len(kinds), 2 * count))):
        near = np.arange(rows)
        if cloud is not None:
            centre = cloud.standardized[rng.choice(np.flatnonzero(unseen) if unseen.any() else near)]
            # Ties, as between equal labels, are broken at random and not by the order of the rows.
            near = rng.permutation(rows)
            distances = np.square(cloud.standardized - centre).sum(axis=1).astype(np.float32)
            near = near[np.argsort(distances[near], kind="stable")[:size]]
            unseen[near[:BLOCK_ROWS]] = False
        yield np.sort(rng.choice(near, BLOCK_ROWS, replace=False))
