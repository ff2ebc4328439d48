"""Finding the orbits among the rows, by reducing each row to one point of its orbit and sorting those."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from kerndsl.analysis.motions import Motion
from kerndsl.backends.base import Refusal
from kerndsl.backends.cycles import Cycle, Rotation, Shift, images, move, score, wrapped
from kerndsl.linalg.fourier import difference, halved

_ARITHMETIC = 64 * 2.0**-52  # of the largest coordinate
_SINGLE = 2e-7  # of the spread: a few roundings to float32
_COARSEST = 1e-4  # of the spread: a last digit worth more than this was not rounded away
_MOST_SITES = 8  # for each row
_MOST_ENTANGLED = 512
_NOT_CLOSED = "the rows are not closed under the maps"


@dataclass(frozen=True)
class Closure:
    """`points` (columns, orbits) has one point an orbit. Row i lies at element `steps[i]` of `orbit[i]`.

    `fixers` (elements, orbits) says which elements keep each point, and `distinct` which give a point that no
    earlier one does. `moves` takes the rows to their places. With `mirrored`, the blocks are real.
    """

    points: np.ndarray
    steps: np.ndarray
    orbit: np.ndarray
    fixers: np.ndarray
    distinct: np.ndarray
    moves: np.ndarray
    mirrored: bool

    def gain(self, orders: tuple[int, ...]) -> np.ndarray:
        """√(the number of fixers) at the frequencies that are 1 on all of them, and 0 at the others."""
        counts, kept = self.fixers.sum(axis=0), halved(orders)[0]
        gain, short = np.ones((len(kept), len(counts))), np.flatnonzero(counts > 1)
        sums = np.fft.fftn(self.fixers[:, short].reshape(*orders, -1), axes=range(len(orders))).real
        gain[:, short] = np.sqrt(np.round(sums.reshape(len(self.fixers), -1)[kept]).clip(0))
        return gain


def radii(cycles: Sequence[Cycle], x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column, how far apart arithmetic can leave equal points, and how far a file's rounding can."""
    touched = np.any([cycle.moved.any(axis=1) for cycle in cycles], axis=0)
    low, high = x.min(axis=1), x.max(axis=1)
    size = np.maximum(-low, high)
    size[touched] = max(size[touched].max(), *(np.abs(c.motion.offset).max() * c.order for c in cycles))
    tight, loose = _ARITHMETIC * size, _SINGLE * (spread := (high - low)[touched].max())
    for cycle in cycles:
        # Rounding keeps equal what a map takes from one multiple of the last digit to another.
        for column in np.flatnonzero(cycle.moved.any(axis=1)):
            digit = _last_digit(x[column])
            entries = np.append(cycle.motion.matrix[column], cycle.motion.offset[column] / digit)
            if digit <= _COARSEST * spread and np.abs(entries - np.round(entries)).max() > 1e-3:
                loose = max(loose, 2 * digit)
    return tight[:, None], np.maximum(tight, loose * touched)[:, None]


def _last_digit(column: np.ndarray) -> float:
    """The worth of the last decimal of the largest values, which is infinite if they show no rounding."""
    sizes = np.abs(column)
    largest = sizes[sizes >= 0.9 * sizes.max()]
    some = largest[:: -(-len(largest) // 997)]
    for decimals in range(13):
        if np.abs(some - np.round(some, decimals)).max() <= 4 * 2.0**-52 * some.max():
            return 10.0**-decimals
    return math.inf


def close(
    cycles: Sequence[Cycle],
    x: np.ndarray,
    tight: np.ndarray,
    radius: np.ndarray,
    mirror: Callable[[np.ndarray], Motion | None],
) -> Closure:
    """The orbits on which the rows lie to within the radius, or a `Refusal` if they are too sparse."""
    orders, count = tuple(cycle.order for cycle in cycles), x.shape[1]
    most = min(_MOST_SITES * count // math.prod(orders), count)
    if not most:
        raise Refusal(_NOT_CLOSED)
    steps, reduced = _reduce(cycles, x)
    orbit, points = _cluster(reduced, radius, most)
    if (reflection := mirror(points)) is not None:
        offsets = (move(reflection, points) - points) / 2
        points, reflection = (
            (points + offsets, reflection) if (np.abs(offsets) <= radius).all() else (points, None)
        )
    points, fixers = _settle(cycles, points, tight, radius)
    first = _first_equal(orders, fixers)
    steps, sites = first[steps, orbit], images(cycles, points)
    moves = wrapped(cycles, sites.reshape(len(x), -1).take(steps * points.shape[1] + orbit, axis=1) - x)
    if not (np.abs(moves) <= 2 * radius).all() or not np.array_equal(first == 0, fixers):
        raise Refusal(_NOT_CLOSED)
    mirrored = reflection is not None and bool((np.abs(move(reflection, points) - points) <= tight).all())
    return Closure(points, steps, orbit, fixers, first == np.arange(len(first))[:, None], moves, mirrored)


def _reduce(cycles: Sequence[Cycle], x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's element, and the point of its orbit that the element takes to it.

    Cycles that move points in separate directions reduce in turn. The others are tried in every power.
    """
    apart: list[int] = []
    for i in sorted(
        range(len(cycles)), key=lambda i: (type(cycles[i]) not in (Shift, Rotation), -cycles[i].order)
    ):
        if all(cycles[i].is_apart_from(cycles[j]) for j in apart):
            apart.append(i)
    entangled = [i for i in range(len(cycles)) if i not in apart]
    if math.prod(cycles[i].order for i in entangled) > _MOST_ENTANGLED:
        raise Refusal("too many of the maps act on the same columns")
    strides = [math.prod(cycle.order for cycle in cycles[i + 1 :]) for i in range(len(cycles))]

    def candidate(powers: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        y, element = x, np.zeros(x.shape[1], int)
        for i, power in zip(entangled, powers, strict=True):
            if power:
                y = move(functools.reduce(Motion.__matmul__, [cycles[i].motion] * power), y)
                element += (cycles[i].order - power) * strides[i]
        for i in apart:
            steps, y = cycles[i].reduce(y)
            element += steps * strides[i]
        return element, y

    def better(
        a: tuple[np.ndarray, np.ndarray], b: tuple[np.ndarray, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        first = score(a[1]) >= score(b[1])
        return np.where(first, a[0], b[0]), np.where(first, a[1], b[1])

    return functools.reduce(
        better, map(candidate, itertools.product(*(range(cycles[i].order) for i in entangled)))
    )


def _cluster(y: np.ndarray, radius: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Labels, equal for points with no gap over the radius in any column; and each label's mean."""
    labels, count = np.zeros(y.shape[1], int), 1
    for column, gap in zip(y, radius[:, 0], strict=True):
        if np.ptp(column) <= gap:
            continue
        ordered = np.sort(column)
        starts = ordered[1:][np.diff(ordered) > gap]
        labels = labels * (len(starts) + 1) + np.searchsorted(starts, column, side="right")
        if count > 1:
            labels = np.searchsorted(np.unique(labels), labels)
        if (count := int(labels.max()) + 1) > most:
            raise Refusal(_NOT_CLOSED)
    member = np.empty(count, int)
    member[labels] = np.arange(len(labels))
    # From one member, so that equal coordinates come through exactly.
    offsets = [np.bincount(labels, column - column[member][labels]) for column in y]
    return labels, y[:, member] + np.array(offsets) / np.bincount(labels)


def _settle(
    cycles: Sequence[Cycle], points: np.ndarray, tight: np.ndarray, radius: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The points, with those that some elements all but keep moved to where they do; and those elements."""
    offsets = wrapped(cycles, images(cycles, points) - points[:, None])
    fixers = (np.abs(offsets) <= radius[:, None]).all(axis=0)
    if len(short := np.flatnonzero(fixers.sum(axis=0) > 1)):
        points = points.copy()
        points[:, short] += (offsets[:, :, short] * fixers[:, short]).sum(axis=1) / fixers[:, short].sum(
            axis=0
        )
        offsets = wrapped(cycles, images(cycles, points[:, short]) - points[:, None, short])
        fixers[:, short] = (np.abs(offsets) <= tight[:, None]).all(axis=0)
    return points, fixers


def _first_equal(orders: tuple[int, ...], fixers: np.ndarray) -> np.ndarray:
    """For each element and orbit, the first element that gives the same point."""
    every = np.arange(len(fixers))
    first, short = np.repeat(every[:, None], fixers.shape[1], axis=1), np.flatnonzero(fixers.sum(axis=0) > 1)
    patterns, which = np.unique(fixers[:, short], axis=1, return_inverse=True)
    for index, pattern in enumerate(patterns.T):
        least = every
        while len(left := np.flatnonzero(pattern & (least > 0))):
            back = difference(orders, every, left[0])
            for _ in range(len(every).bit_length()):  # over all the multiples of that element, by doubling
                least, back = np.minimum(least, least[back]), back[back]
        first[:, short[which.ravel() == index]] = least[:, None]
    return first
