"""The table of numbers that stands beside a tree."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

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


Parameters = Mapping[str, Parameter]


def values(parameters: Parameters) -> dict[str, np.ndarray]:
    return {key: parameter.value for key, parameter in parameters.items()}
