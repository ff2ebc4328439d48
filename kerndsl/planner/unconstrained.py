"""Parameters mapped to the whole real line, and back."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kerndsl.catalog import POSITIVE, Domain
from kerndsl.errors import DataError
from kerndsl.language.parameters import Parameters


def _namespace(value: Any) -> Any:
    """NumPy values stay NumPy, and so keep float64 whatever JAX's settings are."""
    return jnp if isinstance(value, jax.Array) else np


def _to_real(value: Any, low: float, high: float) -> Any:
    log = _namespace(value).log
    if math.isinf(low):
        return value if math.isinf(high) else -log(high - value)
    return log(value - low) - (0 if math.isinf(high) else log(high - value))


def _from_real(free: Any, low: float, high: float) -> tuple[Any, Any]:
    """The value, and the log of its slope."""
    xp = _namespace(free)
    if math.isinf(low):
        return (free, 0 * free) if math.isinf(high) else (high - xp.exp(-free), -free)
    if math.isinf(high):
        return low + xp.exp(free), free
    log_share = -xp.logaddexp(0, -free)
    return low + (high - low) * xp.exp(log_share), math.log(high - low) + 2 * log_share - free


@dataclass(frozen=True)
class Unconstrained:
    """A log for a parameter that is bounded on one side, a logit for both, and the identity for neither."""

    domains: Mapping[str, Domain]

    @staticmethod
    def of(parameters: Parameters, noise: bool) -> Unconstrained:
        domains = {key: parameter.domain for key, parameter in parameters.items() if parameter.trainable}
        return Unconstrained(domains | ({"noise": POSITIVE} if noise else {}))

    def forward(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """From natural units to unconstrained ones."""
        return {key: _to_real(value, *self._ends(key)) for key, value in params.items()}

    def inverse(self, free: Mapping[str, Any]) -> dict[str, Any]:
        """From unconstrained units to natural ones."""
        return {key: _from_real(value, *self._ends(key))[0] for key, value in free.items()}

    def log_jacobian(self, free: Mapping[str, Any]) -> Any:
        """What to add to a log density in natural units to make it one in unconstrained units."""
        return sum(
            _namespace(value).sum(_from_real(value, *self._ends(key))[1]) for key, value in free.items()
        )

    def _ends(self, key: str) -> tuple[float, float]:
        if key not in self.domains:
            raise DataError(
                f"there is no trainable parameter {key!r}", f"The parameters are {list(self.domains)}."
            )
        return self.domains[key].low, self.domains[key].high
