"""New values for a kernel's parameters."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from kerndsl.errors import DataError
from kerndsl.language.parameters import Parameter, Parameters, read_only
from kerndsl.language.scope import suggestion


def updated(parameters: Parameters, changes: Mapping[str, Any]) -> dict[str, Parameter]:
    """The table with these values, each checked against its own domain."""
    table = dict(parameters)
    for key, value in changes.items():
        if key not in table:
            known = f"The parameters are {', '.join(list(table)[:20])}." if table else "It has none."
            raise DataError(f"the kernel has no parameter {key!r}", suggestion(str(key), table) + known)
        old, array = table[key], _numbers(key, value)
        if array.ndim == 0:
            array = read_only(np.broadcast_to(array, old.value.shape))
        elif old.value.ndim and array.shape != old.value.shape:
            cause = f"{key} has shape {old.value.shape}, and the new value has shape {array.shape}"
            raise DataError(cause, "Give one number, or an array of the same shape.")
        if not (inside := old.domain.contains(array)).all():
            remedy = "Choose a value in that range" + (", or widen its bounds." if old.bounds else ".")
            raise DataError(
                f"{key} must lie in {old.domain}, and {array[~inside].flat[0]:g} does not", remedy
            )
        table[key] = replace(old, value=array, omitted=False, ard=False)
    return table


def _numbers(key: str, value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        array = np.asarray(None)
    if array.dtype.kind not in "iuf" or array.size == 0:
        raise DataError(
            f"{key} must be a real number or an array of them, and this is a {type(value).__name__}",
            "Pass concrete values. To trace or differentiate a parameter, use the functions of kerndsl.emit.",
        )
    return read_only(array)
