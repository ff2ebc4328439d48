"""The exact likelihood of a few thousand rows at most, with next to nothing to compile.

Compiling a plan's tiled factorisation takes longer than a whole fit of this size. Here LAPACK factorises, and
only the kernel on one tile is compiled, once for any number of rows.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

import jax
import numpy as np
from jax import Array

from kerndsl.analysis import rewrite
from kerndsl.codegen import Covariance
from kerndsl.kernel import Kernel
from kerndsl.linalg.tiles import pad
from kerndsl.models.fitting.task import DEFAULT_TOL, Task
from kerndsl.numerics import compiled, float64
from kerndsl.planner.objective import Expansion, row_slopes

TILE = 192
# The least pivot, as a share of its row's variance. A plan accepts less, so it can always follow.
_SINGULAR = 1e-13


@compiled
def _nugget(kernel: Covariance, x: Array) -> tuple[Array, Array]:
    return kernel.nugget(x), jax.jacfwd(Covariance.nugget)(kernel, x).theta


_tile, _row_slopes = compiled(Covariance.tile), compiled(row_slopes)


class SmallObjective:
    """`Objective.expand` for the kernel without its pins."""

    @float64()
    def __init__(self, kernel: Kernel, task: Task) -> None:
        self._task, count = task, len(task.points)
        # Each pivot carries its variance's rounding into logdet, which a written tolerance limits.
        needed = 0 if task.tol is None else 2.0**-50 / (max(task.tol, DEFAULT_TOL) * math.sqrt(count))
        self._singular = max(_SINGULAR, needed)
        ordered = sorted(kernel.parameters.items(), key=lambda item: not item[1].trainable)
        ends = np.cumsum([p.value.size for _, p in ordered], dtype=int)
        positions = {
            key: np.arange(end - p.value.size, end).reshape(p.value.shape)
            for (key, p), end in zip(ordered, ends, strict=True)
        }
        lowered = Covariance.of(rewrite(kernel.tree)[0], positions)
        self._program, self._positions = lowered.program, np.asarray(lowered.theta, int)
        self._fixed = np.concatenate([[], *(p.value.ravel() for _, p in ordered if not p.trainable)])
        self._spans = [slice(start, min(start + TILE, count)) for start in range(0, count, TILE)]
        self._tiles = [jax.device_put(pad(task.points[span].T, TILE, "edge")) for span in self._spans]
        self._lower = [(i, j) for i in range(len(self._spans)) for j in range(i + 1)]

    @float64()
    @np.errstate(all="ignore")  # a step too far overflows, and the climb takes it back
    def expand(self, flat: np.ndarray, slopes: np.ndarray) -> Expansion:
        from scipy.linalg import lapack

        task, (count, targets), learned = self._task, self._task.y.shape, self._task.noise is None
        trainable = len(flat) - learned
        theta = np.append(flat[:trainable], self._fixed)[self._positions]
        kernel = Covariance(self._program, jax.device_put(theta))
        nugget, nugget_slopes = self._nuggets(kernel)
        matrix = self._gram(kernel)
        variances = matrix.diagonal() + nugget + (flat[-1] if learned else task.noise)
        np.fill_diagonal(matrix, variances)
        lower, failed = lapack.dpotrf(matrix, lower=True, overwrite_a=True)
        if failed or not np.all((pivots := lower.diagonal() ** 2) > self._singular * variances):
            return Expansion(math.nan, 0 * flat, np.diag(0 * flat), math.nan, 0 * flat, 0.0)

        def divided(b: np.ndarray, transposed: bool = False) -> np.ndarray:
            return lapack.dtrtrs(lower, b, lower=True, trans=transposed)[0]

        design = np.zeros((count, 0)) if task.design is None else np.linalg.qr(divided(task.design))[0]

        def whitened(b: np.ndarray) -> np.ndarray:
            """L⁻¹ b, less what the mean can explain."""
            b = divided(b)
            return b - design @ (design.T @ b)

        def in_coordinates(of_theta: np.ndarray, of_noise: Any) -> np.ndarray:
            """From slopes in the kernel's own values, along the last axis."""
            found = np.zeros((*of_theta.shape[:-1], len(flat)))
            found[..., self._positions[free]] = of_theta[..., free]
            found[..., trainable:] = of_noise
            return found * slopes

        free, residuals = self._positions < trainable, whitened(task.y)
        alpha, quadratic = divided(residuals, True), float(np.sum(residuals**2))
        products = np.stack([self._products(kernel, column) for column in alpha.T], axis=1)
        changes = in_coordinates(products + alpha[..., None] * nugget_slopes[:, None], alpha[..., None])
        moved = whitened(changes.reshape(count, -1)).reshape(-1, len(flat))
        pull = 0.5 * np.tensordot(alpha, changes, 2)

        # The lower triangle of A⁻¹, with its diagonal halved, weighs ∂K as half of the whole would.
        inverse = lapack.dpotri(lower, lower=True, overwrite_c=True)[0]
        np.fill_diagonal(inverse, halves := inverse.diagonal() / 2)
        traces = in_coordinates(self._contraction(kernel, inverse) + halves @ nugget_slopes, halves.sum())
        value = -0.5 * (quadratic + targets * np.log(2 * math.pi * pivots).sum())
        return Expansion(float(value), pull - targets * traces, 0.5 * moved.T @ moved, quadratic, pull, 0.0)

    def _gram(self, kernel: Covariance) -> np.ndarray:
        """The lower triangle of K, in the order that LAPACK takes without a copy."""
        matrix = np.zeros((len(self._task.points),) * 2, order="F")
        tiles = [_tile(kernel, self._tiles[j], self._tiles[i]) for i, j in self._lower]
        for (i, j), tile in zip(self._lower, tiles, strict=True):
            place = matrix[self._spans[i], self._spans[j]].T
            place[:] = np.asarray(tile)[: len(place), : place.shape[1]]
        return matrix

    def _nuggets(self, kernel: Covariance) -> tuple[np.ndarray, np.ndarray]:
        """What `White` adds to each row, and its (rows, values) slopes."""
        count = len(self._task.points)
        if not self._program.has_white:
            return np.zeros(count), np.zeros((count, len(self._positions)))
        nugget, slopes = map(np.concatenate, zip(*(_nugget(kernel, x) for x in self._tiles), strict=True))
        return nugget[:count], slopes[:count]

    def _products(self, kernel: Covariance, vector: np.ndarray) -> np.ndarray:
        """∂K times the vector, as (rows, values)."""
        weights = [jax.device_put(np.tile(pad(vector[span], TILE), (TILE, 1))) for span in self._spans]
        pairs = itertools.product(self._tiles, zip(self._tiles, weights, strict=True))
        found = np.array([_row_slopes(kernel, x, *right) for x, right in pairs])
        found = found.reshape(len(weights), len(weights), len(self._positions), TILE)
        return np.hstack(list(found.sum(axis=1))).T[: len(vector)]

    def _contraction(self, kernel: Covariance, lower: np.ndarray) -> np.ndarray:
        """Σᵢⱼ lowerᵢⱼ ∂Kᵢⱼ."""
        found = []
        for i, j in self._lower:
            part, weights = lower[self._spans[i], self._spans[j]].T, np.zeros((TILE, TILE))
            weights[: len(part), : part.shape[1]] = part
            found.append(_row_slopes(kernel, self._tiles[j], self._tiles[i], weights))
        return np.sum(np.array(found), axis=(0, 2))
