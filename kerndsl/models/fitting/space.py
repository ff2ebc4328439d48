"""The coordinates in which a fit moves: free of the data's units, and inside a box."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from kerndsl.catalog import Domain

_INSIDE = 1e-6  # how far short of a domain's open end a value stays, in coordinates


class Axis(NamedTuple):
    """A parameter stays within limits, and a unit step moves it, or its log, by `unit`."""

    low: Any
    high: Any
    unit: Any = 1.0
    logarithmic: bool = True


def confined(axis: Axis, domain: Domain, start: np.ndarray, bounded: bool) -> Axis:
    """The axis within the domain, and wide enough for the start. Written bounds replace its own."""
    low, high = np.minimum(axis.low, start), np.maximum(axis.high, start)
    if bounded:
        low = domain.low if math.isfinite(domain.low) and (domain.low > 0 or not axis.logarithmic) else low
        high = domain.high if math.isfinite(domain.high) else high

    def end(value: float, closed: bool, inwards: int) -> Any:
        if closed or not math.isfinite(value):
            return value
        return value + inwards * _INSIDE * (abs(value) if axis.logarithmic else axis.unit)

    return axis._replace(
        low=np.maximum(low, end(domain.low, domain.low_closed, 1)),
        high=np.minimum(high, end(domain.high, domain.high_closed, -1)),
    )


class Space:
    """One coordinate for each entry of each parameter, 0 at `origin`.

    Adding t to the `scaling` coordinates multiplies K + noise by exp(t). There may be none.
    """

    def __init__(self, origin: Mapping[str, Any], axes: Mapping[str, Axis], scaling: Collection[str]) -> None:
        self.shapes = {key: np.shape(value) for key, value in origin.items()}
        self._origin = self._flat(origin)
        self._least, self._most, self._unit, logarithmic = (
            self._flat({key: axis[field] for key, axis in axes.items()}) for field in range(4)
        )
        self.logarithmic = logarithmic > 0
        self.low, self.high = self._coordinates(self._least), self._coordinates(self._most)
        self.scaling = self._flat({key: key in scaling for key in origin}) > 0

    def locate(self, params: Mapping[str, Any]) -> np.ndarray:
        return self._coordinates(np.clip(self._flat(params), self._least, self._most))

    def values(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values in one vector, and their slopes."""
        moved = self._unit * z
        values = np.where(
            self.logarithmic, self._origin * np.exp(moved * self.logarithmic), self._origin + moved
        )
        values = np.where(z <= self.low, self._least, np.where(z >= self.high, self._most, values))
        return np.clip(values, self._least, self._most), self._unit * np.where(self.logarithmic, values, 1)

    def params(self, z: np.ndarray) -> dict[str, np.ndarray]:
        return self._split(self.values(z)[0])

    def at_bounds(self, z: np.ndarray) -> tuple[str, ...]:
        touching = self._split((z <= self.low + _INSIDE) | (z >= self.high - _INSIDE))
        return tuple(key for key, entries in touching.items() if entries.any())

    def _coordinates(self, values: np.ndarray) -> np.ndarray:
        ratios = np.where(self.logarithmic, values, 1) / np.where(self.logarithmic, self._origin, 1)
        return np.where(self.logarithmic, np.log(ratios), values - self._origin) / self._unit

    def _flat(self, params: Mapping[str, Any]) -> np.ndarray:
        pieces = (np.broadcast_to(params[key], shape).ravel() for key, shape in self.shapes.items())
        return np.concatenate([np.zeros(0), *pieces])

    def _split(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        pieces = np.split(flat, np.cumsum([math.prod(shape) for shape in self.shapes.values()], dtype=int))
        return {key: pieces[i].reshape(shape) for i, (key, shape) in enumerate(self.shapes.items())}
