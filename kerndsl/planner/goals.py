"""What each query needs of an approximation, from what `tol` promises for it."""

from __future__ import annotations

import math

import numpy as np

from kerndsl.backends.base import Goal
from kerndsl.planner.checks import PREDICT_SCALE


def inverse(query: str, diagonal: np.ndarray) -> Goal:
    """A query of A⁻¹. The error of logdet A is at most Σ dᵢ/noiseᵢ; the others are checked on their answers.

    A residual runs at about √n times the error of logdet a row, and the aims allow for that.
    """
    count = len(diagonal)
    with np.errstate(divide="ignore"):
        weights = 1 / diagonal
    scale, aim = {
        "logdet": (count, 1.0),
        "log_likelihood": (count, min(0.5, 30 / math.sqrt(count))),
        "solve": (count, 1 / math.sqrt(count)),
        "predict": (PREDICT_SCALE, 0.1),
    }[query]
    return Goal(query, "inverse", weights, scale, aim)


def of_kernel(query: str, variances: np.ndarray) -> Goal:
    """A query of K itself, which is promised to within tol · tr K in trace norm."""
    return Goal(
        query, "dense" if query == "dense" else "factor", np.ones(len(variances)), variances.sum(), 1.0
    )


def products(query: str, weights: np.ndarray, scale: float) -> Goal:
    """A query that only multiplies by K, whose error is at most the weighted Frobenius norm of E."""
    return Goal(query, "products", weights, scale, 1.0)
