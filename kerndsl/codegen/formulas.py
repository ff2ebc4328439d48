"""Numeric formulas: of parameters, of a point's columns, or of a kernel's value."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from kerndsl.catalog.geometry import once_a_point
from kerndsl.language.functions import FUNCTIONS, OPERATORS
from kerndsl.language.nodes import Call, Expr, Hole, Input, Number, Param, RowFunction


def evaluate_formula(formula: Expr, values: Mapping[str, Any], x: Any = None) -> Any:
    """The formula's value. `x` is the points, columns first, or what a `Hole` stands for."""
    match formula:
        case Number(value):
            return value
        case Param(key):
            return values[key]
        case Hole():
            return x
        case Input(column):
            return x[column or 0]
        case Call("^", (base, Number(exponent))) if float(exponent).is_integer():
            # An integer power is exact, and has a slope at 0 and below.
            return evaluate_formula(base, values, x) ** int(exponent)
        case Call(name, operands):
            function = OPERATORS.get(name) or FUNCTIONS[name]
            return function(*(evaluate_formula(operand, values, x) for operand in operands))
        case RowFunction():
            return new_columns(formula, values, x)[0]
    raise TypeError(formula)


def new_columns(formula: Expr, values: Mapping[str, Any], x: Array) -> Array:
    """The columns that a formula makes of `x`: one, or as many as a bound function returns."""
    if isinstance(formula, RowFunction):
        rows = x.reshape(len(x), -1).T
        images = jax.vmap(lambda row: jnp.asarray(formula.function(row), x.dtype).reshape(-1))(rows)
        return once_a_point(images.T.reshape(-1, *x.shape[1:]))[0]
    column = jnp.asarray(evaluate_formula(formula, values, x), x.dtype)
    return once_a_point(jnp.broadcast_to(column, x.shape[1:]))
