"""Partial Cholesky, greedy (Bach and Jordan) or randomly pivoted (Chen, Epperly, Tropp, Webber).

On many rows it runs on a weighted sample that grows with the rank, so it takes O(rank²) memory.
"""

from __future__ import annotations

import math
from typing import Any

import jax
import numpy as np

from kerndsl.backends import blocks, cost
from kerndsl.backends.base import Problem
from kerndsl.codegen import Covariance
from kerndsl.kernel import dense
from kerndsl.linalg.tiles import Rows
from kerndsl.linalg.whitening import DEPENDENT
from kerndsl.numerics import quiet_blas

_SAMPLE = 4096  # rows at the least; all are used when there are not as many again
_ROWS_A_PIVOT = 4
_PROPOSALS = 96
_CHUNK = 16384


def _inclusion(priority: np.ndarray, count: int) -> np.ndarray:
    """Probabilities that sum to `count` or just under, in proportion to the priorities where 1 allows."""
    probability = np.zeros(len(priority))
    for _ in range(4):
        free = probability < 1
        if not (total := priority @ free) > 0:
            break
        probability = np.where(free, np.minimum(1, priority * ((count - np.sum(~free)) / total)), 1)
    return probability


def centre_distances(x: np.ndarray) -> np.ndarray:
    """The squared distance of each point (columns, rows) from the centre, in units of the columns' spread."""
    some = x[:, :: max(1, x.shape[1] // _SAMPLE)]
    centre, spread = some.mean(axis=1, keepdims=True), some.std(axis=1, keepdims=True)
    scale, radii = 1 / np.where(spread > 0, spread, 1), np.empty(x.shape[1])
    for start in range(0, len(radii), _CHUNK):
        u = (x[:, start : start + _CHUNK] - centre) * scale
        radii[start : start + _CHUNK] = np.einsum("ij,ij->j", u, u)
    return radii


def draw_rows(
    score: np.ndarray, by_rank: bool, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """At most `size` rows with the probability of each: half evenly, and half among those of high score."""
    count = len(score)
    even = rng.choice(count, size // 2, replace=False)
    high = np.flatnonzero(score > (bar := np.quantile(score[even], max(0, 1 - 4 * size / count))))
    high = high[np.argsort(-score[high])]
    priority = 1 / np.arange(1, len(high) + 1) if by_rank else np.sqrt(score[high])
    probability = np.minimum(1, _inclusion(priority, size // 2 - 1) + len(even) / count)
    edges = np.cumsum(probability)
    drawn = np.searchsorted(edges, np.arange(rng.uniform(), edges[-1] if len(high) else 0), side="right")
    others = even[score[even] <= bar][: size - len(drawn)]
    share = np.full(len(others), len(others) / (count - len(high)))
    return np.concatenate([high[drawn], others]), np.concatenate([probability[drawn], share])


class PartialCholesky:
    """K ≈ FᵀF on the sample. `levels[r]` estimates the weighted residual trace over all rows at rank r."""

    def __init__(
        self,
        covariance: Covariance,
        problem: Problem,
        weights: np.ndarray,
        rng: np.random.Generator,
        greedy: bool,
        sample: int = _SAMPLE,
        nugget: np.ndarray | float = 0.0,
    ) -> None:
        """A `nugget` joins the diagonal; it is for a greedy factorisation on all the rows."""
        self.covariance, self.points, self.weights = jax.device_put(covariance), problem.points, weights
        self.rng, self.greedy = rng, greedy
        self.variances = blocks.variances(covariance, problem) + nugget
        self._rows: Any = problem.rows
        self.pivots: list[int] = []
        self.levels: list[float] = []
        self.seconds = 0.0  # as the cost model counts them
        self._lower: list[np.ndarray] = []  # F at each pivot
        self._size = max(_SAMPLE, sample)
        self.resample()

    @property
    def rank(self) -> int:
        return len(self.pivots)

    @property
    def subsampled(self) -> bool:
        return len(self.sample) < len(self.points)

    @property
    def exhausted(self) -> bool:
        """Whether all that is left on the sample is rounding error."""
        return not self.residual.any()

    def resample(self, residual: np.ndarray | None = None) -> None:
        """Draw a new sample, half evenly and half where the residual is known, or likely, to be large."""
        count = len(self.points)
        if count <= self._size + _SAMPLE:
            self.sample, share, padded = np.arange(count), np.ones(count), None
        else:
            # Until it is known, the residual is likely to be largest in the rows farthest from the centre.
            score = centre_distances(self._rows.x[:, :count]) if residual is None else residual * self.weights
            (self.sample, share), padded = (
                draw_rows(score, residual is None, self._size, self.rng),
                self._size,
            )
        self._x = jax.device_put(Rows.of(self.points[self.sample], padded).x)
        self._mass = self.weights[self.sample] / share
        self._floor = 2 * DEPENDENT * self.variances[self.sample]
        self.residual = self.variances[self.sample]
        self._factor = np.empty((self.rank + 64, len(self.sample)))
        if self.pivots:
            self._refactor()
        self.levels[self.rank :] = [float(self._mass @ self.residual)]

    def look_further(self) -> bool:
        """When the sample is exhausted, resample where any other row is not; and say whether one was."""
        if not self.subsampled:
            return False
        lower, chunks = self._triangle(), np.array_split(self.points, -(-len(self.points) // self._size))
        explained = np.concatenate([np.square(self._project(lower, chunk)).sum(axis=0) for chunk in chunks])
        residual = self.variances - explained
        residual[residual < 1e3 * DEPENDENT * self.variances] = 0
        if residual.any():
            self.resample(residual)
        return not self.exhausted

    @property
    def factor(self) -> np.ndarray:
        return self._factor[: self.rank]

    def reserve(self, rank: int) -> None:
        """Make room for this many pivots."""
        self._factor, old = np.empty((rank, len(self.sample))), self.factor
        self._factor[: len(old)] = old

    def advance(self, at_most: int) -> None:
        """Add one pivot, or when drawing at random, a batch of up to `at_most`."""
        if self.subsampled and _ROWS_A_PIVOT * self.rank >= self._size:
            self._size *= 2
            self.resample()
        if self.exhausted:
            return
        if self.greedy:
            chosen = np.argmax(self.residual * self.weights[self.sample], keepdims=True)
            rows = self._columns(self.sample[chosen]) - self.factor[:, chosen].T @ self.factor
            rows[0, chosen] = self.residual[chosen]
            rows /= math.sqrt(self.residual[chosen[0]])
            self.seconds += cost.DISPATCH + 8 * self.factor.size / cost.BANDWIDTH
        else:
            with quiet_blas(self.rank):
                chosen, rows = self._random_batch(at_most)
            self.seconds += 20 * cost.DISPATCH + 2 * len(chosen) * self.factor.size / cost.FLOPS
        with quiet_blas(len(chosen)):
            self._append(chosen, rows)

    def _random_batch(self, at_most: int) -> tuple[np.ndarray, np.ndarray]:
        """Rejection sampling gives the law of one pivot at a time, at the speed of a matrix product."""
        from scipy.linalg import solve_triangular

        edges = np.cumsum(self.residual * self._mass)
        proposals = np.searchsorted(edges, self.rng.uniform(0, edges[-1], _PROPOSALS), side="right")
        kernel, known = self._columns(self.sample[proposals]), self.factor[:, proposals]
        schur = kernel[:, proposals] - known.T @ known
        # Each is accepted with probability (its residual now) / (its residual when drawn).
        bars = np.maximum(
            self.rng.uniform(size=_PROPOSALS) * self.residual[proposals], self._floor[proposals]
        )
        lower, left, accepted = np.zeros((_PROPOSALS, _PROPOSALS)), schur.diagonal().copy(), list[int]()
        self.residual[proposals[left <= self._floor[proposals]]] = 0
        for j in range(_PROPOSALS):
            if left[j] > bars[j] and (k := len(accepted)) < at_most:
                lower[k] = (schur[j] - lower[:k, j] @ lower[:k]) / math.sqrt(left[j])
                left -= lower[k] ** 2
                accepted.append(j)
        rows = kernel[accepted] - known[:, accepted].T @ self.factor
        if accepted:
            rows = solve_triangular(lower[: len(accepted), accepted].T, rows, lower=True, check_finite=False)
        return proposals[accepted], rows

    def _columns(self, pivots: np.ndarray) -> np.ndarray:
        return blocks.columns(self.covariance, self.points[pivots], self._x)[:, : len(self.sample)]

    def _append(self, chosen: np.ndarray, rows: np.ndarray) -> None:
        start, end = self.rank, self.rank + len(chosen)
        if end > len(self._factor):
            self.reserve(3 * end // 2)
        self._factor[start:end] = rows
        self._lower += [self._factor[: start + k + 1, index].copy() for k, index in enumerate(chosen)]
        self.pivots += self.sample[chosen].tolist()
        squares = rows * rows
        self.residual -= squares.sum(axis=0)
        self.residual[chosen] = 0
        self.residual[~(self.residual > self._floor)] = 0
        # Counted back from the last, where a running difference would cancel.
        later = np.cumsum((squares @ self._mass)[:0:-1])[::-1]
        self.levels += (self._mass @ self.residual + np.append(later, 0))[: len(chosen)].tolist()

    def _triangle(self) -> np.ndarray:
        lower = np.zeros((self.rank, self.rank))
        for k, row in enumerate(self._lower):
            lower[k, : k + 1] = row
        return lower

    def _project(self, lower: np.ndarray, points: np.ndarray) -> np.ndarray:
        """F at any points."""
        from scipy.linalg import solve_triangular

        if not self.pivots:
            return np.zeros((0, len(points)))
        kernel = dense.gram(self.covariance, self.points[self.pivots], points)
        return solve_triangular(lower, kernel, lower=True, check_finite=False)

    def _refactor(self) -> None:
        self._factor[: self.rank] = self._project(self._triangle(), self.points[self.sample])
        self.residual -= np.einsum("ij,ij->j", self.factor, self.factor)
        self.residual[~(self.residual > self._floor) | np.isin(self.sample, self.pivots)] = 0
        self.seconds += self.rank * self.factor.size / cost.FLOPS
