"""Newton's method in a trust region, with the average information in place of the Hessian."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple, Protocol

import numpy as np

from kerndsl.models.fitting.space import Space
from kerndsl.planner.objective import Expansion

_FIRST_RADIUS, _WIDEST_RADIUS, _NARROWEST_RADIUS = 1.0, 2.0, 1e-4
_SECANTS = 3  # recent steps whose changes of gradient correct the information
_RIDGE = 1e-4  # keeps a step out of the directions in which the likelihood is flat


class Point(NamedTuple):
    z: np.ndarray
    found: Expansion

    @property
    def value(self) -> float:
        """The log likelihood, or -∞ where any part of the expansion could not be computed."""
        return self.found.value if all(np.isfinite(part).all() for part in self.found) else -math.inf


class Surface(Protocol):
    space: Space

    def at(self, z: np.ndarray) -> Point:
        """The expansion at z, or at a better point that costs nothing more to find."""

    def settle(self, point: Point) -> Point:
        """An accepted point, again and on another layout if it has outgrown this one."""


class Summit(NamedTuple):
    point: Point
    converged: bool


def rescaled(point: Point, space: Space, count: int) -> Point:
    """The point with K + noise times the factor that is best for its `count` observations, in closed form."""
    (z, found), moving = point, space.scaling
    resting = moving & ((z <= space.low) | (z >= space.high))
    if not moving.any() or resting.any() or point.value == -math.inf:
        return point
    best = math.log(found.quadratic / count) if found.quadratic > 0 else -math.inf
    shift = float(np.clip(best, (space.low - z)[moving].max(), (space.high - z)[moving].min()))
    shrink = math.exp(-shift)
    return Point(
        z + shift * moving,
        found._replace(
            value=found.value + 0.5 * (found.quadratic * (1 - shrink) - count * shift),
            gradient=found.gradient + (shrink - 1) * found.pull,
            information=shrink * found.information,
            quadratic=shrink * found.quadratic,
            pull=shrink * found.pull,
        ),
    )


def _curvature(found: Expansion, secants: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """The information, after a BFGS update for each step and its unforeseen fall in gradient."""
    # The information leaves out how a value bends in its log, which is about the size of its gradient.
    matrix = found.information + np.diag(_RIDGE + 0.5 * np.minimum(np.abs(found.gradient), 1))
    for step, surprise in secants:
        expected, fall = matrix @ step, found.information @ step + surprise
        if step @ fall > 0.05 * (step @ expected) > 0:
            matrix += np.outer(fall, fall) / (step @ fall) - np.outer(expected, expected) / (step @ expected)
    return matrix


def _step(point: Point, curvature: np.ndarray, space: Space, radius: float) -> tuple[np.ndarray, float]:
    """The top of the quadratic model within the limits and the radius, and the gain that it promises."""
    from scipy.optimize import lsq_linear

    gradient, size = point.found.gradient, np.sqrt(np.maximum(curvature.diagonal(), _RIDGE))
    low, high = np.clip(space.low - point.z, -radius, 0), np.clip(space.high - point.z, 1e-12, radius)
    eigenvalues, vectors = np.linalg.eigh(curvature / np.outer(size, size))
    roots = np.sqrt(np.maximum(eigenvalues, 1e-12))
    target, bounds = vectors.T @ (gradient / size) / roots, (low * size, high * size)
    scaled = lsq_linear((vectors * roots).T, target, bounds, "bvls", 1e-14, max_iter=10 * len(size)).x
    step = scaled / size
    return step, float(gradient @ step - 0.5 * step @ curvature @ step)


def ascend(surface: Surface, point: Point, tolerance: float, steps: int) -> Summit:
    """Climb until a step promises less than `tolerance`. A step that fails is taken again, shorter."""
    space, radius = surface.space, _FIRST_RADIUS
    secants: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_SECANTS)
    for _ in range(steps):
        curvature = _curvature(point.found, secants)
        step, gain = _step(point, curvature, space, radius)
        if gain < tolerance or radius < _NARROWEST_RADIUS:
            # A radius that has closed in on a wall of failures says nothing of the slope there.
            level = _step(point, curvature, space, max(radius, 0.1))[1] < 100 * tolerance
            return Summit(point, level)
        trial = surface.at(np.clip(point.z + step, space.low, space.high))
        ratio, length = (trial.value - point.value) / gain, np.abs(step).max()
        if ratio > -1:
            old, new, moved = point.found, trial.found, trial.z - point.z
            secants.append(
                (moved, old.gradient - new.gradient - (old.information + new.information) @ moved / 2)
            )
        if ratio < 0.25:
            radius = length / (2 if ratio > 0 else 3)
        elif ratio > 0.6:
            radius = min(max(radius, 2 * length), _WIDEST_RADIUS)
        if ratio > 0:
            point = surface.settle(trial)
    return Summit(point, False)


def slide(surface: Surface, summit: Summit) -> Summit:
    """Take to its limit each parameter that is heading there over level ground, if the likelihood agrees."""
    (z, found), space = summit.point, surface.space
    ends = np.where(found.gradient > 0, space.high, space.low)
    drifting = (
        space.logarithmic & (found.information.diagonal() < 0.05 * np.abs(found.gradient)) & (z != ends)
    )
    if drifting.any() and (trial := surface.at(np.where(drifting, ends, z))).value >= summit.point.value:
        return summit._replace(point=trial)
    return summit
