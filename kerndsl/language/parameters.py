"""The table of numbers that stands beside a tree."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from kerndsl.catalog import REAL, Domain


@dataclass(frozen=True, eq=False)
class Parameter:
    """One entry of the table. The value is a read-only float64 array, in natural units (days for time)."""

    value: np.ndarray
    # The values that it may take: the intersection of its uses' domains and its `bounds`.
    domain: Domain = REAL
    trainable: bool = True
    bounds: tuple[float, float] | None = None
    # The user wrote no value, or wrote `ard`: it holds its default until `bind` or a fit fills it in.
    omitted: bool = False
    ard: bool = False
    # The time unit that it was written in, such as "year".
    unit: str | None = None
    # That unit's power (-1 for a frequency), and the entries of a list that were written without it.
    unit_power: float = 1
    unitless: tuple[int, ...] = ()

    def same_value(self, other: Parameter) -> bool:
        alike = (self.ard, self.unit is None) == (other.ard, other.unit is None)
        # Until it is filled in, `ard` is the same however many columns it has been spread over.
        return alike and (self.ard or np.array_equal(self.value, other.value))

    def same(self, other: Parameter) -> bool:
        """Whether the two would be written alike."""
        marks = [(p.trainable, p.bounds, p.omitted, p.unit, p.unit_power, p.unitless) for p in (self, other)]
        return self.same_value(other) and marks[0] == marks[1]


Parameters = Mapping[str, Parameter]


def values(parameters: Parameters) -> dict[str, np.ndarray]:
    return {key: parameter.value for key, parameter in parameters.items()}


def read_only(value: Any) -> np.ndarray:
    """A private float64 copy that nobody can change."""
    array = np.array(value, dtype=np.float64)
    array.setflags(write=False)
    return array


def is_named(key: str) -> bool:
    """Whether the user chose this key. Those of unnamed parameters have a dot, as in `RBF.lengthscale`."""
    return bool(key) and "." not in key
