"""Logarithms of formulas, taken apart so that an exponential is never formed and so cannot underflow."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import jax

from kerndsl.catalog.tails import safe_log
from kerndsl.codegen.formulas import evaluate_formula
from kerndsl.language.nodes import Call, Expr, Number


def is_exponential(formula: Expr) -> bool:
    """Whether the formula is a product with a factor that falls off or grows exponentially."""
    match formula:
        case Call("exp" | "sigmoid"):
            return True
        case Call("^", (base, exponent)):
            return is_exponential(base) or not isinstance(exponent, Number)
        case Call("*" | "/" | "sqrt" | "abs" | "neg", operands):
            return any(map(is_exponential, operands))
    return False


def log_formula(formula: Expr, values: Mapping[str, Any], x: Any = None) -> tuple[Any, Any]:
    """The logarithm of the formula's size, and its sign."""
    if is_exponential(formula):
        match formula:
            case Call("exp", (exponent,)):
                return evaluate_formula(exponent, values, x), 1
            case Call("sigmoid", (operand,)):
                return jax.nn.log_sigmoid(evaluate_formula(operand, values, x)), 1
            case Call("^", (base, exponent)):
                (size, sign), power = log_formula(base, values, x), evaluate_formula(exponent, values, x)
                return power * size, sign ** jax.lax.stop_gradient(power)
            case Call(name, (operand,)):
                size, sign = log_formula(operand, values, x)
                return (size / 2, sign**0.5) if name == "sqrt" else (size, 1 if name == "abs" else -sign)
            case Call(name, (left, right)):
                (a, first), (b, second) = log_formula(left, values, x), log_formula(right, values, x)
                return a + b if name == "*" else a - b, first * second
    return signed_log(evaluate_formula(formula, values, x))


def signed_log(value: Any) -> tuple[Any, Any]:
    sign = jax.numpy.where(value < 0, -1.0, 1.0)
    return safe_log(value * sign), sign
