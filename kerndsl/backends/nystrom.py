"""K ≈ K_XZ K_ZZ⁻¹ K_ZX. Incomplete Cholesky is the same factor with greedy pivots."""

from __future__ import annotations

import dataclasses
import math
from typing import ClassVar

import numpy as np
from jax import Array, lax

from kerndsl.analysis import check_data
from kerndsl.backends import landmarks
from kerndsl.backends.base import Backend, Choice, Group, Problem, Refusal, Request
from kerndsl.backends.pivots import PartialCholesky
from kerndsl.codegen import Covariance
from kerndsl.codegen.evaluate import Values
from kerndsl.codegen.frame import OPENING, through
from kerndsl.language import nodes as n
from kerndsl.linalg.tiles import Rows, bucket
from kerndsl.numerics import pytree

_FIRST_TRY = 64
_MOST_GREEDY = 384  # beyond this rank, one pivot at a time loses to batches of random ones


@pytree
class NystromBasis:
    """The kernel at the landmarks, seen through a frame."""

    kernel: Covariance
    frame: Covariance
    landmarks: Rows

    @property
    def size(self) -> int:
        return self.landmarks.size

    def values(self, x: Array) -> Array:
        height, mapped = through(self.frame.tree, self.frame.values, x)
        return self.kernel.tile(lax.stop_gradient(self.landmarks.x), mapped) * height

    def metric(self) -> Array:
        z = lax.stop_gradient(self.landmarks)
        return self.kernel.tile(z.x, z.x) * (z.mask[:, None] * z.mask)

    def reordered(self, order: Array) -> NystromBasis:
        return dataclasses.replace(
            self, landmarks=Rows(self.landmarks.x[:, order], self.landmarks.mask[order])
        )


def padded_rank(rank: int) -> int:
    return bucket(rank, step=8)


class Nystrom(Backend):
    name = "nystrom"
    accuracy = "bound"
    greedy: ClassVar[bool] = False

    def __init__(self, group: Group, problem: Problem) -> None:
        super().__init__(group, problem)
        self._search: PartialCholesky | None = None
        self._asked = 0
        self._method = group.pin.landmarks if group.pin else None

    def propose(self, request: Request) -> Choice:
        size, method = self.group.pin.size if self.group.pin else None, self._method
        if isinstance(method, n.Param):
            size = len(self.problem.values[method.key])
        elif size:
            size = min(size, len(self.problem.points))
        if size and size > request.max_width:
            raise Refusal(f"rank {size:,} does not fit in memory")
        if isinstance(method, n.Param):
            points = self.problem.values[method.key].reshape(size, -1)
            check_data(self.group.core, self.problem.parameters, points)
            return self.at(points)
        if method in landmarks.METHODS:
            size = size or self._next_size(request)
            return self.at(
                landmarks.METHODS[method](self._covariance(), self.problem, size, self.generator(size))
            )
        pivots = self._pivots_to_rank(size) if size else self._pivots_to_level(request)
        # A kernel that is 0 everywhere has no pivots; any point gives it its factor of zeros.
        return self.at(self.problem.points[pivots or [0]])

    def at(self, points: np.ndarray) -> Choice:
        """The choice with these landmarks."""
        return Choice(self, padded_rank(len(points)), {"landmarks": points})

    def lower(self, group: Group, values: Values, choice: Choice) -> NystromBasis:
        # The user's landmarks lie in the columns that the pin sees, and chosen ones are rows of the data.
        kernel, frame = (
            (group.core, group.frame) if isinstance(self._method, n.Param) else (group.node, OPENING)
        )
        points = Rows.of(choice.frozen["landmarks"], choice.width)
        return NystromBasis(Covariance.of(kernel, values), Covariance.of(frame, values), points)

    def _covariance(self) -> Covariance:
        return Covariance.of(self.group.node, self.problem.values)

    def _next_size(self, request: Request) -> int:
        """Landmarks that are chosen all at once double until they pass."""
        last = self._asked if request.miss else 0
        size = self._asked = min(max(2 * last, _FIRST_TRY), len(self.problem.points), request.max_width)
        if size <= last:
            raise Refusal(f"needs a rank over {last:,}", request.miss.factor if request.miss else None)
        return size

    def _pivots_to_rank(self, rank: int) -> list[int]:
        # The user's approximation must be one matrix, whichever query comes first, so rows weigh alike.
        weights, sample = np.ones(len(self.problem.points)), padded_rank(5 * rank)
        search = PartialCholesky(
            self._covariance(), self.problem, weights, self.generator(), self.greedy, sample
        )
        search.reserve(rank)
        while search.rank < rank and (not search.exhausted or search.look_further()):
            search.advance(rank - search.rank)
        return search.pivots

    def _pivots_to_level(self, request: Request) -> list[int]:
        # Levels are kept for weights of mean 1, so that queries whose weights are in proportion share a
        # search.
        weights = request.goal.weights / (unit := request.goal.weights.mean())
        if self._search is None or not np.allclose(self._search.weights, weights):
            self._search = PartialCholesky(
                self._covariance(), self.problem, weights, self.generator(), self.greedy
            )
        search, level, least = self._search, request.level / unit, 0
        if (miss := request.miss) and miss.residual is not None:
            least = len(miss.choice.frozen["landmarks"]) + 1
            level = min(level, 0.4 * (weights @ miss.residual) / miss.factor)
            if search.subsampled:
                search.resample(miss.residual)
                least = max(least, search.rank)  # what the old sample said of lower ranks was wrong
        if search.subsampled:
            level *= 0.5  # the factor fits its own sample better than the other rows
        most = min(request.max_width, _MOST_GREEDY if self.greedy and not request.asked else math.inf)
        deadline = search.seconds + request.patience
        while (search.levels[-1] > level or search.rank < least) and not search.exhausted:
            needed = extrapolate(search.levels, level) if search.seconds > deadline else search.rank + 1
            if needed > most:
                beyond = "over" if search.rank >= most else "about"
                raise Refusal(
                    f"needs rank {beyond} {min(needed, len(weights)):,.0f}", search.levels[-1] / level
                )
            search.advance(int(most) - search.rank)
        if miss and search.rank < least:
            raise Refusal(f"its error stalls at rounding level, at rank {search.rank:,}", miss.factor)
        rank = next((r for r in range(least, search.rank) if search.levels[r] <= level), search.rank)
        # The padding may as well hold pivots.
        while search.rank < padded_rank(rank) and not search.exhausted:
            search.advance(padded_rank(rank) - search.rank)
        return search.pivots[: padded_rank(rank)]


class IncompleteCholesky(Nystrom):
    name = "icd"
    greedy = True


def extrapolate(levels: list[float], level: float, least: int = 32) -> float:
    """The rank at which the error reaches the level, if it goes on falling like exp(-(rank/r₀)^β)."""
    rank = len(levels) - 1
    if rank < least or not levels[0] > levels[rank // 2] > levels[rank] > 0:
        return rank + 1
    half, now, wanted = (math.log(levels[0] / value) for value in (levels[rank // 2], levels[rank], level))
    beta = max(math.log2(now / half), 1e-3)
    return rank * math.exp(min(math.log(max(wanted / now, 1)) / beta, 50)) + 1
