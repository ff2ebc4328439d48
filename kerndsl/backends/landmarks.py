"""Ways to choose a given number of Nyström landmarks at once."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from kerndsl.backends import blocks
from kerndsl.backends.base import Problem
from kerndsl.codegen import Covariance
from kerndsl.kernel import dense
from kerndsl.language import nodes as n

_CHUNK = 4096
_ROWS_A_CENTRE = 24


def uniform(covariance: Covariance, problem: Problem, count: int, rng: np.random.Generator) -> np.ndarray:
    return problem.points[rng.choice(len(problem.points), count, replace=False)]


def kmeans(covariance: Covariance, problem: Problem, count: int, rng: np.random.Generator) -> np.ndarray:
    """Cluster centres of a sample, with each column scaled by how fast the kernel changes along it."""
    from sklearn.cluster import KMeans
    from sklearn.metrics import pairwise_distances_argmin

    sample = uniform(covariance, problem, min(len(problem.points), _ROWS_A_CENTRE * count), rng)
    sample, repeats = np.unique(sample, axis=0, return_counts=True)
    scale = _sensitivity(covariance, sample)
    scaled = (sample - sample[0]) * scale
    distinct = np.unique(scaled, axis=0, return_index=True)[1]
    if len(distinct) <= count:
        return sample[distinct]
    start = scaled[rng.choice(distinct, count, replace=False)]
    centres = (
        KMeans(count, init=start, n_init=1, max_iter=10).fit(scaled, sample_weight=repeats).cluster_centers_
    )
    parts = list(n.walk(covariance.tree))
    if any(
        isinstance(p, n.Warp | n.Rescaling) or (isinstance(p, n.Base) and p.entry.reads == "labels")
        for p in parts
    ):
        # A mean of rows need not be a valid input here, so take the nearest row.
        return sample[pairwise_distances_argmin(centres, scaled)]
    return np.clip(
        sample[0] + centres / np.where(scale > 0, scale, 1), sample.min(axis=0), sample.max(axis=0)
    )


def _sensitivity(covariance: Covariance, sample: np.ndarray) -> np.ndarray:
    """For each column, the kernel's distance a unit of that column, over a short step towards other rows."""
    some = sample[:: -(-len(sample) // 32)]
    scale = np.zeros(sample.shape[1])
    for column, step in enumerate(0.05 * (np.roll(some, 1, axis=0) - some).T):
        moved = some.copy()
        moved[:, column] += step
        gram = dense.gram(covariance, *[np.vstack([some, moved])] * 2)
        distance = np.trace(gram) - 2 * np.trace(gram, len(some))
        scale[column] = (
            math.sqrt(max(distance, 0) / (step @ step))
            if step.any()
            else 1 / (np.ptp(sample[:, column]) or 1)
        )
    return scale / (scale.max() or 1)


def leverage(
    covariance: Covariance, problem: Problem, count: int, rng: np.random.Generator, accelerated: bool = False
) -> np.ndarray:
    """Recursive ridge leverage scores (Musco and Musco). Accelerated, it keeps fewer below the top."""
    total = len(problem.points)
    order = rng.permutation(total)
    points, variances = problem.points[order], blocks.variances(covariance, problem)[order]
    inner = (
        min(count, math.ceil(math.sqrt((total * count + count**3) / (4 * total)))) if accelerated else count
    )
    oversampling = max(1.0, math.log(inner))
    top = math.ceil(inner / (4 * oversampling))
    sizes = [total]
    while sizes[-1] > inner or len(sizes) < 2:
        sizes.append(math.ceil(sizes[-1] / 2))
    kept, weights = np.arange(sizes[-1]), np.ones(sizes[-1])
    for size in sizes[-2:0:-1]:
        probability = np.minimum(
            1, oversampling * _scores(covariance, points[:size], variances, kept, weights, top)
        )
        if len(drawn := np.flatnonzero(rng.uniform(size=size) < probability)):
            kept, weights = drawn, probability[drawn] ** -0.5
    scores = np.clip(_scores(covariance, points, variances, kept, weights, top), 1e-12, 1)
    return points[rng.choice(total, count, replace=False, p=scores / scores.sum())]


def _scores(
    covariance: Covariance,
    points: np.ndarray,
    variances: np.ndarray,
    kept: np.ndarray,
    weights: np.ndarray,
    top: int,
) -> np.ndarray:
    """Each point's residual given the weighted sample, over the ridge that leaves `top` directions."""
    eigenvalues, vectors = np.linalg.eigh(
        weights[:, None] * dense.gram(covariance, *[points[kept]] * 2) * weights
    )
    eigenvalues = np.maximum(eigenvalues, 0)
    ridge = max(eigenvalues[:-top].sum() / top, 1e-12 * eigenvalues[-1], 1e-300)
    root = (vectors * weights[:, None] / np.sqrt(eigenvalues + ridge)).T
    explained = [
        np.square(root @ dense.gram(covariance, points[kept], points[start : start + _CHUNK])).sum(axis=0)
        for start in range(0, len(points), _CHUNK)
    ]
    return np.maximum(variances[: len(points)] - np.concatenate(explained), 0) / ridge


METHODS: dict[str, Callable[[Covariance, Problem, int, np.random.Generator], np.ndarray]] = {
    "uniform": uniform,
    "kmeans": kmeans,
    "rls": leverage,
    "rls-accelerated": functools.partial(leverage, accelerated=True),
}
