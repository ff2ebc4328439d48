"""Kernels of categories, whose labels arrive as codes 0, 1, ..."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import Array

from kerndsl.catalog.entry import REAL, Argument, Domain, Entry
from kerndsl.catalog.geometry import inner_product, sum_columns


def _same_labels(x: Array, y: Array) -> Array:
    return (sum_columns(lambda a, b: (a != b).astype(x.dtype), x, y) == 0).astype(x.dtype)


def _start_loadings(levels: float, rank: float) -> np.ndarray:
    """Independent labels, yet no saddle: each factor has one label, whose covariances then have a slope."""
    return np.sqrt(0.5) * np.eye(int(levels), int(rank))


def _start_specific(levels: float, rank: float) -> np.ndarray:
    return np.where(np.arange(int(levels)) < rank, 0.5, 1.0)


def _coregional(x: Array, y: Array, levels: float, rank: float, loadings: Array, specific: Array) -> Array:
    loadings, specific = jnp.asarray(loadings, x.dtype), jnp.asarray(specific, x.dtype)
    # One more level stands for the unseen labels: no shared factor, and the mean variance of the others.
    factors = jnp.pad(loadings.T, ((0, 0), (0, 1)))
    own = jnp.append(specific, jnp.mean(specific + jnp.sum(loadings**2, axis=1)))

    def level(code: Array) -> Array:
        return jnp.where((code >= 0) & (code < levels) & (code == jnp.floor(code)), code, levels).astype(int)

    i, j = level(x[0]), level(y[0])
    return inner_product(factors[:, i], factors[:, j]) + own[i] * _same_labels(x, y)


ENTRIES = (
    Entry(
        "Categorical",
        "1 where the labels are equal",
        (),
        _same_labels,
        divisible=True,
        variance=1.0,
        constant_variance=True,
        reads="labels",
        about="An unseen label matches none of the known ones.",
    ),
    Entry(
        "Coregional",
        "B[label, label'], B = loadings · loadingsᵀ + diag(specific)",
        (
            Argument("levels", Domain(1, 100_000, True, True, integer=True), None, kind="structure"),
            Argument("rank", Domain(1, 100, True, True, integer=True), 1, kind="structure"),
            Argument("loadings", REAL, array=_start_loadings),
            Argument("specific", array=_start_specific),
        ),
        _coregional,
        max_columns=lambda levels, rank: 1,
        levels=lambda levels, rank: levels,
        reads="labels",
        about="A learned covariance between `levels` categories. Times a kernel of other columns it is a "
        "multi-output model: `Coregional(3)[sensor] * Matern32()[time]`. `loadings` is `levels` by `rank` "
        "and `specific` has one variance a level; omitted, they start from B = I. An unseen label is "
        "independent of the known ones and has their mean variance.",
        peers={"GPyTorch": "`IndexKernel(levels, rank).initialize(covar_factor=loadings, var=specific)`"},
    ),
)
