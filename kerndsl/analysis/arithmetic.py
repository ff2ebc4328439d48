"""Formulas on the host: their NumPy values, and what they depend on."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from kerndsl.language import nodes as n
from kerndsl.language.parameters import Parameters

_NUMPY: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "neg": np.negative,
    "list": lambda *items: np.array(items, dtype=float),
    "sec": lambda z: 1 / np.cos(z),
    "sigmoid": lambda z: np.exp(-np.logaddexp(0, -z)),
    "softplus": lambda z: np.logaddexp(0, z),
}


def apply(name: str, *operands: Any) -> Any:
    """An operator or function of the language. Outside its domain it is NaN or infinite, silently."""
    if name in ("erf", "i0", "i1"):
        import scipy.special

        function = getattr(scipy.special, name)
    else:
        function = _NUMPY.get(name) or getattr(np, name)
    with np.errstate(all="ignore"):
        return function(*operands)


def value_of(formula: n.Expr, parameters: Parameters, points: Any = None) -> Any:
    """The formula at the parameters' current values, and at each row of `points` if it reads `x`."""
    match formula:
        case n.Number(value):
            return float(value)
        case n.Param(key):
            return parameters[key].value
        case n.Input(column):
            return points[:, column or 0]
        case n.Call(name, operands):
            return apply(name, *(value_of(operand, parameters, points) for operand in operands))
    raise TypeError(formula)


def leaves(formula: n.Expr) -> list[n.Expr]:
    if isinstance(formula, n.Call):
        return [leaf for operand in formula.operands for leaf in leaves(operand)]
    return [formula]


def columns_read(formula: n.Expr, width: int) -> set[int]:
    """The positions that a formula of `x` depends on."""
    if isinstance(formula, n.Input):
        return {int(formula.column or 0)}
    if isinstance(formula, n.Call):
        return set().union(*(columns_read(operand, width) for operand in formula.operands))
    return set(range(width)) if isinstance(formula, n.RowFunction) else set()


def fixed_value(formula: n.Expr, parameters: Parameters) -> np.ndarray | None:
    """The value of a formula of parameters, unless training could change it."""
    if not any(parameters[leaf.key].trainable for leaf in leaves(formula) if isinstance(leaf, n.Param)):
        return np.asarray(value_of(formula, parameters))
    return None
