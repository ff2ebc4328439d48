"""The maps of an `hkd` as they act on data, in NumPy. Points have their columns on the first axis."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kerndsl.analysis.motions import Motion, close

# Where a turn is cut, in steps. Grids fall on simple fractions, and an orbit on the cut would be split.
_CUT = (3 - math.sqrt(5)) / 2


def move(motion: Motion, x: np.ndarray) -> np.ndarray:
    return np.tensordot(motion.matrix, x, 1) + motion.offset.reshape(-1, *[1] * (x.ndim - 1))


def score(x: np.ndarray) -> np.ndarray:
    """A linear function in general position, whose largest value singles out one point of an orbit."""
    return np.random.default_rng(0).normal(size=len(x)) @ x


@dataclass(frozen=True)
class Cycle:
    """A map G with its order. This general form goes through the powers of G, and suits a low order."""

    motion: Motion
    order: int

    @functools.cached_property
    def moved(self) -> np.ndarray:
        """Columns that span the directions in which it moves points."""
        return np.column_stack(
            [self.motion.matrix - np.eye(len(self.motion.matrix)), np.sign(self.motion.offset)]
        )

    def is_apart_from(self, other: Cycle) -> bool:
        overlap = self.moved.T @ other.moved
        return close(overlap, np.zeros_like(overlap))

    def orbit(self, x: np.ndarray) -> np.ndarray:
        """Gˢx for each s, on a new second axis."""
        images = [x]
        while len(images) < self.order:
            images.append(move(self.motion, images[-1]))
        return np.stack(images, axis=1)

    def reduce(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """s and y with x = Gˢy, where y is the same for all the points of an orbit."""
        steps, best, image = np.zeros(x.shape[1], int), x, x
        for power in range(1, self.order):
            better = score(image := move(self.motion, image)) > score(best)
            steps, best = np.where(better, self.order - power, steps), np.where(better, image, best)
        return steps, best

    def wrap(self, differences: np.ndarray) -> None:
        """Take out of differences of points, in place, what the kernel does not see."""

    def mirror(self, x: np.ndarray) -> Motion | None:
        """A reflection that reverses G and comes near to keeping these points, if there is one."""
        return None


@dataclass(frozen=True)
class Shift(Cycle):
    column: int

    @property
    def step(self) -> float:
        return self.motion.offset[self.column]

    def orbit(self, x: np.ndarray) -> np.ndarray:
        images = np.repeat(x[:, None], self.order, axis=1)
        images[self.column] += self.step * np.arange(self.order).reshape(-1, *[1] * (x.ndim - 1))
        return images

    def reduce(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        steps, y = np.floor(x[self.column] / self.step + _CUT), x.copy()
        y[self.column] -= steps * self.step
        return steps.astype(int) % self.order, y

    def wrap(self, differences: np.ndarray) -> None:
        period = self.step * self.order
        differences[self.column] -= period * np.round(differences[self.column] / period)

    def mirror(self, x: np.ndarray) -> Motion:
        along = np.eye(len(x))[self.column]
        return Motion(np.diag(1 - 2 * along), 2 * along * x[self.column].mean())


@dataclass(frozen=True)
class Rotation(Cycle):
    plane: tuple[int, int]

    def _complex(self, x: np.ndarray) -> np.ndarray:
        return x[self.plane[0]] + 1j * x[self.plane[1]]

    def _turned(self, x: np.ndarray, steps: np.ndarray) -> np.ndarray:
        turned, y = (
            self._complex(x) * np.exp(2j * np.pi / self.order * np.arange(self.order))[steps],
            x.copy(),
        )
        y[self.plane[0]], y[self.plane[1]] = turned.real, turned.imag
        return y

    def orbit(self, x: np.ndarray) -> np.ndarray:
        steps = np.arange(self.order).reshape(-1, *[1] * (x.ndim - 1))
        return self._turned(np.repeat(x[:, None], self.order, axis=1), steps)

    def reduce(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        steps = np.floor(np.angle(self._complex(x)) * (self.order / (2 * np.pi)) + _CUT).astype(int)
        return steps % self.order, self._turned(x, -steps % self.order)

    def mirror(self, x: np.ndarray) -> Motion:
        twice, matrix = 2 * np.angle(self._complex(x).sum()), np.eye(len(x))
        sin, cos = math.sin(twice), math.cos(twice)
        matrix[np.ix_(self.plane, self.plane)] = [[cos, sin], [sin, -cos]]
        return Motion.of(matrix)


def images(cycles: Sequence[Cycle], x: np.ndarray) -> np.ndarray:
    """(columns, elements, points), with the last cycle's steps varying fastest."""
    every = functools.reduce(lambda found, cycle: cycle.orbit(found), reversed(cycles), x)
    return every.reshape(len(x), -1, x.shape[1])


def wrapped(cycles: Sequence[Cycle], differences: np.ndarray) -> np.ndarray:
    for cycle in cycles:
        cycle.wrap(differences)
    return differences
