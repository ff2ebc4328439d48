"""Maps of the target to the scale z on which it is Gaussian, and the moments of y from those of z.

Each is increasing, so quantiles of z map to quantiles of y. `inverse` and `variance` take traced arrays too.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from kerndsl.errors import DataError

_SERIES_TERMS = 64  # they fall like k^-3.5
_CLEAR_OF_ZERO = 9.0  # standard deviations, beyond which no mass lies on the other side


def _namespace(array: Any) -> Any:
    return jax.numpy if isinstance(array, jax.Array) else np


def _normal(t: Any) -> tuple[Any, Any]:
    """The standard normal's distribution function and density."""
    import scipy.special

    special = jax.scipy.special if isinstance(t, jax.Array) else scipy.special
    return special.ndtr(t), _namespace(t).exp(-(t**2) / 2) / math.sqrt(2 * math.pi)


@dataclass(frozen=True)
class Transform:
    """z = y."""

    name: str | None = None

    def check(self, y: np.ndarray) -> None:
        """Raise unless each of the (rows, targets) values has an image."""

    def forward(self, y: np.ndarray) -> np.ndarray:
        return y

    def inverse(self, z: Any) -> Any:
        return z

    def log_jacobian(self, y: np.ndarray) -> float:
        """Σ log dz/dy, which turns a log likelihood of z into one of y."""
        return 0.0

    def variance(self, mean: Any, variance: Any) -> Any:
        """Of y, from the moments of z."""
        return variance + _namespace(mean).zeros_like(mean)

    def covariance(self, mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """Of one target at several rows."""
        return covariance

    def _require(self, valid: np.ndarray, y: np.ndarray, needs: str, remedy: str) -> None:
        if not valid.all():
            row, column = np.argwhere(~valid)[0]
            cause = f"transform={self.name!r} needs y {needs}, and row {row} has {y[row, column]:g}"
            raise DataError(cause, remedy)


@dataclass(frozen=True)
class Logarithm(Transform):
    """z = log(y + shift), for a shift of 0 or 1."""

    shift: int = 0

    def check(self, y: np.ndarray) -> None:
        remedy = (
            "Use no transform." if self.shift else 'Use "log1p" or "sqrt" if y can be 0, or no transform.'
        )
        self._require(y > -self.shift, y, f"above {-self.shift}", remedy)

    def forward(self, y: np.ndarray) -> np.ndarray:
        return np.log1p(y) if self.shift else np.log(y)

    def inverse(self, z: Any) -> Any:
        return _namespace(z).expm1(z) if self.shift else _namespace(z).exp(z)

    def log_jacobian(self, y: np.ndarray) -> float:
        return -float(self.forward(y).sum())

    def variance(self, mean: Any, variance: Any) -> Any:
        xp = _namespace(mean)
        return xp.exp(2 * mean + variance) * xp.expm1(variance)

    def covariance(self, mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        means = np.exp(mean + covariance.diagonal() / 2)
        return np.outer(means, means) * np.expm1(covariance)


@dataclass(frozen=True)
class SquareRoot(Transform):
    """z = √y, with every z below 0 standing for y = 0."""

    def check(self, y: np.ndarray) -> None:
        self._require(y >= 0, y, "of at least 0", "Use no transform.")

    def forward(self, y: np.ndarray) -> np.ndarray:
        return np.sqrt(y)

    def inverse(self, z: Any) -> Any:
        return _namespace(z).maximum(z, 0) ** 2

    def log_jacobian(self, y: np.ndarray) -> float:
        # The slope at 0 is infinite, so a 0 gets the mean slope up to half the least positive value.
        half = y[y > 0].min() / 2 if y.any() else 1.0
        return -0.5 * float(np.log(np.where(y > 0, 4 * y, half)).sum())

    def variance(self, mean: Any, variance: Any) -> Any:
        xp, t = _namespace(mean), _standardized(mean, variance)
        cdf, pdf = _normal(t)
        second = (t**2 + 1) * cdf + t * pdf
        fourth = (t**4 + 6 * t**2 + 3) * cdf + (t**3 + 5 * t) * pdf
        clipped = variance**2 * xp.maximum(fourth - second**2, 0)
        return xp.where(t < _CLEAR_OF_ZERO, clipped, variance * (4 * mean**2 + 2 * variance))

    def covariance(self, mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """Mehler's series Σₖ aₖ aₖᵀ ρᵏ, where aₖ = σᵏ E[∂ᵏy/∂zᵏ] / √k!. Far above 0 it has two terms."""
        variance = covariance.diagonal()
        std, t = np.sqrt(variance), _standardized(mean, variance)
        cdf, pdf = _normal(t)
        terms = [2 * std * (mean * cdf + std * pdf), math.sqrt(2) * variance * cdf]
        # The Hermite polynomials at -t, each over the root of its factorial, times the density.
        previous, hermite = 0 * t, pdf
        for j in range(_SERIES_TERMS if t.min() < _CLEAR_OF_ZERO else 0):
            terms.append(2 * variance * hermite / math.sqrt((j + 1) * (j + 2) * (j + 3)))
            previous, hermite = hermite, (-t * hermite - math.sqrt(j) * previous) / math.sqrt(j + 1)
        correlation = covariance / np.outer(*[np.where(std > 0, std, 1)] * 2)
        total = np.zeros_like(covariance)
        for term in reversed(terms):
            total += np.outer(term, term)
            total *= correlation
        np.fill_diagonal(total, self.variance(mean, variance))
        return total


def _standardized(mean: Any, variance: Any) -> Any:
    xp = _namespace(mean)
    return xp.clip(mean / xp.sqrt(xp.where(variance > 0, variance, 1)), -40, _CLEAR_OF_ZERO)


TRANSFORMS = {t.name: t for t in (Transform(), Logarithm("log"), Logarithm("log1p", 1), SquareRoot("sqrt"))}
