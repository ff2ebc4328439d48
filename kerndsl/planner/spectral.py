"""Queries of K itself: a factor, the matrix, eigenpairs and samples; of H K H if centred."""

from __future__ import annotations

import dataclasses
import itertools
from functools import cached_property

import jax
import numpy as np
from jax import Array

from kerndsl.backends.blocks import finite
from kerndsl.backends.nystrom import Nystrom
from kerndsl.errors import PlanError
from kerndsl.kernel import dense
from kerndsl.linalg.lowrank import Basis, Factor, in_bands, lower_gram, row_tile, symmetric
from kerndsl.linalg.tiles import Rows, bucket, matmul, pad
from kerndsl.numerics import compiled, quiet_blas
from kerndsl.planner import goals
from kerndsl.planner.layout import Layout
from kerndsl.planner.runner import Runner
from kerndsl.planner.terms import is_white
from kerndsl.planner.units import show_bytes

_whiten, _expand = compiled(Factor.of), compiled(Factor.expand)


@compiled
def _at(factor: Factor, x: Array) -> tuple[Array, Array]:
    """U, and its row sums, which are finite only if it is."""
    u = factor.at(x)
    return u, matmul(u, jax.numpy.ones(x.shape[1]))


@compiled
def _stored(factor: Factor, rows: Rows) -> Array:
    return factor.stored(rows)


@compiled
def _mean(factor: Factor, rows: Rows) -> Array:
    return factor.project(rows, rows.mask[None] / rows.mask.sum())


@compiled
def _gram(factor: Factor, rows: Rows, mean: Array) -> Array:
    return symmetric(
        factor.stream(lambda r: (lower_gram(in_bands((factor.at(r.x) - mean) * r.mask)), None), rows)[0]
    )


def kept_features(factor: Factor) -> list[np.ndarray]:
    """For each block, which of its features are real: not padding, and not dependent on the others."""
    return [
        np.ones(block.basis.size, bool) if block.whitener is None else np.diagonal(block.whitener) != 0
        for block in factor.blocks
    ]


def bases_of(layout: Layout) -> list[Basis]:
    """The basis of each choice, those in full first: each is its own Nyström factor on all the rows."""
    problem = layout.problem
    unpinned = (dataclasses.replace(choice.group, pin=None) for choice in layout.full)
    exact = [Nystrom(group, problem).at(problem.points) for group in unpinned]
    return [choice.lower(problem.values) for choice in (*exact, *layout.low)]


def whitened(bases: list[Basis]) -> Factor:
    with quiet_blas(sum(basis.size for basis in bases)):
        return jax.block_until_ready(_whiten(bases))


def _by_tiles(factor: Factor, points: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The kept features at the points. Each tile is computed while the one before it is copied out."""
    size = min(1 << row_tile(factor.rank).bit_length() - 1, bucket(len(points), step=8, bits=1))
    starts, features = range(0, len(points), size), np.empty((kept.sum(), len(points)))
    chosen = slice(len(features)) if kept[: len(features)].all() else kept
    tiles = (_at(factor, pad(points[start : start + size].T, size, "edge")) for start in starts)
    for start, ((tile, sums), _) in zip(
        starts, itertools.pairwise(itertools.chain(tiles, [()])), strict=True
    ):
        features[:, start : start + size] = np.asarray(tile)[chosen, : len(points) - start]
        finite(np.asarray(sums))
    return features.T


def _center(array: np.ndarray, centered: bool) -> np.ndarray:
    return array - array.mean(axis=0) if centered else array


class Spectral:
    def __init__(self, runner: Runner) -> None:
        self.runner, self.problem, self.count = runner, runner.problem, runner.count

    def _layout(self, query: str) -> Layout:
        return self.runner.approximate(goals.of_kernel(query, self.runner.variances)).decision.layout

    @cached_property
    def _factor(self) -> Factor:
        return whitened(bases_of(self._layout("factor")))

    def features(self, points: np.ndarray | None, centered: bool) -> np.ndarray:
        """The factor at new points or, with None, at the rows. `White` has a feature for each row."""
        factor, white = self._factor, np.flatnonzero(self.runner.nugget)
        count = self.count if points is None else len(points)
        self._afford("a factor", count * (factor.rank + 2 * len(white)))
        kept = np.concatenate(kept_features(factor)) & (not is_white(self.runner.kernel.tree))
        features = _by_tiles(factor, self.problem.points if points is None else points, kept)
        if centered:
            features -= np.asarray(_mean(factor, self.problem.rows))[kept, 0]
        if not len(white):
            return features
        own, roots = np.zeros((count, len(white))), np.sqrt(self.runner.nugget[white])
        if points is None:
            own[white, np.arange(len(white))] = roots
        return finite(np.hstack([features, own - centered * roots / self.count]))

    def dense(self, centered: bool, layout: Layout | None = None) -> np.ndarray:
        layout, points = layout or self._layout("dense"), self.problem.points
        gram = layout.gram(self.problem.values)
        matrix = np.zeros((self.count, self.count)) if gram is None else dense.gram(gram, points, points)
        if layout.low:
            factor = whitened([choice.lower(self.problem.values) for choice in layout.low])
            u = np.asarray(_stored(factor, self.problem.rows))[:, : self.count]
            for start in range(0, self.count, 1024):
                matrix[start : start + 1024] += u[:, start : start + 1024].T @ u
        matrix[np.diag_indices(self.count)] += self.runner.nugget
        if centered:
            matrix -= matrix.mean(axis=0)
            matrix -= matrix.mean(axis=1, keepdims=True)
        return finite(matrix)

    def eigh(self, count: int, centered: bool) -> tuple[np.ndarray, np.ndarray]:
        layout, nugget = self._layout("eigh"), self.runner.nugget
        self._afford("eigenvectors", 3 * self.count * count)
        if layout.full or layout.width >= self.count or np.ptp(nugget) > 0:
            self._afford("eigenvalues of the full matrix", 2 * self.count**2)
            values, vectors = _top_eigenpairs(self.dense(centered, layout), count)
        else:
            factor, rows = whitened(bases_of(layout)), self.problem.rows
            mean = np.asarray(_mean(factor, rows)) * centered
            values, small = _top_eigenpairs(np.array(_gram(factor, rows, mean)), min(count, factor.rank))
            vectors = np.asarray(_expand(factor, rows, small))[:, : self.count].T - mean.T @ small
            # Past the rank any orthonormal vectors will do; a centred matrix keeps the constant one for last.
            filler = np.random.default_rng(self.problem.seed).normal(size=(self.count, count))
            real = np.flatnonzero(values > 1e-14 * values[0])
            filler[:, real] = vectors[:, real]
            vectors = np.linalg.qr(_center(filler, centered))[0]
            values = np.pad(values, (0, count - len(values))) + nugget[0] * (
                np.arange(count) < self.count - centered
            )
        signs = np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(count)])
        return finite(np.maximum(values, 0)), vectors * signs

    def sample(self, count: int, centered: bool, rng: np.random.Generator) -> np.ndarray:
        layout = self._layout("sample")
        self._afford("samples", 3 * self.count * count)
        if layout.full:
            return _center(draw_normal(self.dense(False, layout), count, rng), centered)
        factor = whitened(bases_of(layout))
        draws = np.asarray(_expand(factor, self.problem.rows, rng.normal(size=(factor.rank, count))))
        white = np.sqrt(self.runner.nugget)[:, None] * rng.normal(size=(self.count, count))
        return finite(_center(draws[:, : self.count].T + white, centered))

    def _afford(self, what: str, numbers: float) -> None:
        if 8 * numbers > (memory := self.runner.planner.memory):
            raise PlanError(
                f"{what} on {self.count:,} rows needs {show_bytes(8 * numbers)}, over {show_bytes(memory)}",
                "Ask for less, move any White term into noise=, or allow more memory.",
            )


def draw_normal(covariance: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Columns from N(0, covariance), which is overwritten. Pivoting handles a singular one without jitter."""
    from scipy.linalg.lapack import dpstrf

    lower, order, rank, _ = dpstrf(covariance.T, lower=True, overwrite_a=True)
    return (np.tril(lower[:, :rank]) @ rng.normal(size=(rank, count)))[np.argsort(order)]


def _top_eigenpairs(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    from scipy.linalg import eigh

    size = len(finite(matrix))
    values, vectors = eigh(
        matrix, subset_by_index=(size - count, size - 1), overwrite_a=True, check_finite=False
    )
    if len(values) < count:
        raise PlanError("LAPACK could not separate the largest eigenvalues", "Ask for all of them.")
    return values[::-1], vectors[:, ::-1]
