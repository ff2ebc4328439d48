"""Pieces of a kernel matrix as NumPy arrays, for the searches that planning runs on the host."""

from __future__ import annotations

import numpy as np
from jax import Array

from kerndsl.backends.base import Problem
from kerndsl.codegen import Covariance
from kerndsl.errors import DataError
from kerndsl.numerics import compiled

_tile = compiled(Covariance.tile)


@compiled
def _diagonal(covariance: Covariance, x: Array) -> Array:
    return covariance.diagonal(x)


def finite(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise DataError("the kernel overflows float64 on this data", "Rescale the inputs, or the kernel.")
    return values


def variances(covariance: Covariance, problem: Problem) -> np.ndarray:
    """k(x, x) for each row, without `White`."""
    return finite(np.asarray(_diagonal(covariance, problem.rows.x))[: len(problem.points)])


def columns(covariance: Covariance, pivots: np.ndarray, x: Array) -> np.ndarray:
    """K between a few points (rows, columns) and points already laid out. Each count of pivots compiles."""
    return np.asarray(_tile(covariance, pivots.T, x))
