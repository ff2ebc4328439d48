"""What formulas depend on, and their values at the current parameters."""

from __future__ import annotations

from typing import Any

import numpy as np

from kerndsl.language import arithmetic
from kerndsl.language import nodes as n
from kerndsl.language.parameters import Parameters


def value_of(formula: n.Expr, parameters: Parameters, points: Any = None) -> np.ndarray:
    """The formula at the parameters' current values, and at each row of `points` if it reads `x`."""
    if isinstance(formula, n.Param):
        return parameters[formula.key].value
    table = {leaf.key: parameters[leaf.key].value for leaf in leaves(formula) if isinstance(leaf, n.Param)}
    return arithmetic.value_of(formula, table, lambda leaf: points[:, getattr(leaf, "column", None) or 0])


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
        return value_of(formula, parameters)
    return None
