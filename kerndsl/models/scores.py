"""Intervals and scores of predictions that are Gaussian on a transformed scale."""

from __future__ import annotations

import numpy as np
from scipy.special import ndtr, ndtri

from kerndsl.models.transforms import Transform

_NODES = 64
_REACH = 12.0  # standard deviations


def interval(
    transform: Transform, mean: np.ndarray, std: np.ndarray, level: float
) -> tuple[np.ndarray, np.ndarray]:
    """The central interval of y with this probability."""
    half = ndtri(0.5 + level / 2) * std
    return transform.inverse(mean - half), transform.inverse(mean + half)


def crps(transform: Transform, mean: np.ndarray, std: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Twice the pinball loss, averaged over all quantiles, by quadrature on each side of y's own."""
    with np.errstate(all="ignore"):  # a y that the transform cannot take lies below every quantile
        own = np.nan_to_num((transform.forward(y) - mean) / std, nan=-_REACH).clip(-_REACH, _REACH)
    total = np.zeros(y.shape)
    for node, weight in zip(*np.polynomial.legendre.leggauss(_NODES), strict=True):
        for side in (-1, 1):
            half = (_REACH - side * own) / 2
            u = own + side * half * (1 + node)
            loss = side * (transform.inverse(mean + std * u) - y) * ndtr(-side * u)
            total += weight * half * loss * np.exp(-(u**2) / 2)
    return total * np.sqrt(2 / np.pi)


def scores(
    transform: Transform, mean: np.ndarray, std: np.ndarray, y: np.ndarray, level: float
) -> dict[str, float]:
    """Over all rows and targets, in y's units."""
    lower, upper = interval(transform, mean, std, level)
    return {
        "rmse": float(np.sqrt(np.mean((transform.inverse(mean) - y) ** 2))),
        "crps": float(crps(transform, mean, std, y).mean()),
        "coverage": float(np.mean((lower <= y) & (y <= upper))),
    }
