"""Formulas in NumPy, for work on the host that must not wait for a compilation."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from kerndsl.language import nodes as n

_OWN: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "neg": np.negative,
    "list": lambda *items: np.stack(items),
    "sec": lambda z: 1 / np.cos(z),
    "sigmoid": lambda z: np.exp(-np.logaddexp(0, -z)),
    "softplus": lambda z: np.logaddexp(0, z),
}


def apply(name: str, *operands: Any) -> np.ndarray:
    """An operator or a function of the language. Overflow gives inf or NaN, for the caller to report."""
    function = (
        _OWN.get(name) or getattr(np, name, None) or getattr(importlib.import_module("scipy.special"), name)
    )
    with np.errstate(all="ignore"):
        return np.asarray(function(*operands), dtype=np.float64)


def value_of(
    formula: n.Expr, values: Mapping[str, Any], leaf: Callable[[n.Expr], Any] | None = None
) -> np.ndarray:
    """The formula's value. `leaf` gives the values of whatever depends on the inputs."""
    match formula:
        case n.Number(value):
            return np.asarray(value, dtype=np.float64)
        case n.Param(key):
            return values[key]
        case n.Call(name, operands):
            return apply(name, *(value_of(operand, values, leaf) for operand in operands))
    assert leaf is not None, formula
    return leaf(formula)
