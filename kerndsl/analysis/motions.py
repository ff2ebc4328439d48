"""Cyclic maps as affine maps of the columns, and the conditions that a harmonic split puts on them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from kerndsl.analysis.arithmetic import value_of
from kerndsl.language import nodes as n
from kerndsl.language.parameters import Parameters

ROUNDING = 1e-12


def close(a: np.ndarray, b: np.ndarray) -> bool:
    """Equality, to rounding, of matrices whose entries are about 1 at most."""
    return a.shape == b.shape and bool(np.all(np.abs(a - b) <= ROUNDING))


def is_orthogonal(matrix: np.ndarray) -> bool:
    return close(matrix.T @ matrix, np.eye(matrix.shape[1]))


def difference(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """a - b, with 0 where nothing but rounding is left."""
    return np.where(np.abs(a - b) <= ROUNDING * np.maximum(np.abs(a), np.abs(b)), 0.0, a - b)


@dataclass(frozen=True, eq=False)
class Motion:
    """x ↦ matrix x + offset."""

    matrix: np.ndarray
    offset: np.ndarray

    @staticmethod
    def of(matrix: np.ndarray, offset: np.ndarray | None = None) -> Motion:
        whole = np.round(matrix)
        matrix = np.where(np.abs(matrix - whole) <= 1e-14, whole, matrix)
        return Motion(matrix, np.zeros(len(matrix)) if offset is None else offset)

    @staticmethod
    def rest(width: int) -> Motion:
        return Motion(np.eye(width), np.zeros(width))

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return points @ self.matrix.T + self.offset

    def __matmul__(self, first: Motion) -> Motion:
        return Motion.of(self.matrix @ first.matrix, difference(self.matrix @ first.offset, -self.offset))

    def equals(self, other: Motion) -> bool:
        return self is other or (
            close(self.matrix, other.matrix) and not difference(self.offset, other.offset).any()
        )

    def keeps(self, columns: set[int]) -> bool:
        """Whether these columns stay as they are."""
        rows = sorted(columns)
        return close(self.matrix[rows], np.eye(self.matrix.shape[1])[rows]) and not self.offset[rows].any()


def turn(angle: float) -> np.ndarray:
    return np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])


def generators(cyclic: n.CyclicMap, parameters: Parameters, width: int) -> list[Motion]:
    """The map at the current values: one motion, or one for each reflection of `pca`."""
    matrix, offset = np.eye(width), np.zeros(width)
    match cyclic:
        case n.Reflect(columns):
            matrix[sorted(set(columns)) or slice(None)] *= -1
        case n.Rotate(order, plane):
            matrix[np.ix_(np.array(plane), np.array(plane))] = turn(2 * math.pi / order)
        case n.Shift(order, period, column):
            offset[int(column)] = value_of(period, parameters) / order
        case n.Permute(columns):
            matrix[: len(columns)] = matrix[np.array(columns)]
        case n.Pca(count):
            axes, center = principal_axes(cyclic, parameters, width)
            folds = [2 * axes[group::count].T @ axes[group::count] for group in range(count)]
            return [Motion.of(matrix - fold, fold @ center) for fold in folds]
    return [Motion.of(matrix, offset)]


def is_unbound(cyclic: n.CyclicMap) -> bool:
    return isinstance(cyclic, n.Pca) and cyclic.axes is None


def principal_axes(pca: n.Pca, parameters: Parameters, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The axes and center. Until data set them they are in general position, which only isotropy survives."""
    if pca.axes is None or pca.center is None:
        random = np.random.default_rng(0)
        return np.linalg.qr(random.normal(size=(width, width)))[0], random.normal(size=width)
    return value_of(pca.axes, parameters), np.broadcast_to(value_of(pca.center, parameters), width)


class Condition(NamedTuple):
    """k(left x, right x') = k(x, x'), which the split needs of these maps."""

    kind: Literal["invariant", "cyclic", "commuting"]
    maps: tuple[n.CyclicMap, ...]
    left: Motion
    right: Motion


def conditions(maps: tuple[n.CyclicMap, ...], parameters: Parameters, width: int) -> Iterator[Condition]:
    rest = Motion.rest(width)
    group = [(i, motion) for i, cyclic in enumerate(maps) for motion in generators(cyclic, parameters, width)]
    for i, motion in group:
        yield Condition("invariant", (maps[i],), motion, motion)
    for i, motion in group:
        cyclic = maps[i]
        # Every other map comes back to the very point where it began.
        steps = cyclic.order if isinstance(cyclic, n.Shift) else 0
        yield Condition("cyclic", (cyclic,), rest, Motion(rest.matrix, motion.offset * steps))
    for (i, g), (j, h) in itertools.combinations(group, 2):
        if i != j:  # the reflections of one pca are along orthogonal axes
            undo = Motion.of((one_way := h @ g).matrix.T, -one_way.matrix.T @ one_way.offset)
            yield Condition(
                "commuting", (maps[i], maps[j]), rest, rest if one_way.equals(g @ h) else g @ h @ undo
            )
