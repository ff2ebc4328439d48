"""Numbers while a tree is being built, and arithmetic on them.

Until `settle` gives it a key, each number carries its own `Parameter`, so trees combine without a table.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, TypeGuard

import numpy as np

from kerndsl.errors import ParseError, Span
from kerndsl.language import nodes as n
from kerndsl.language.arithmetic import apply
from kerndsl.language.parameters import Parameter, Parameters, is_named, read_only
from kerndsl.language.units import EXACT

_IN_DECIMAL = {"*": EXACT.multiply, "/": EXACT.divide, "^": EXACT.power, "neg": EXACT.minus}


@dataclass(frozen=True)
class Slot(n.Expr):
    """A number or an array, with its name if it has one, and its decimal digits if they are known."""

    parameter: Parameter
    name: str = ""
    exact: Decimal | None = field(default=None, compare=False)


def literal(value: Any, span: Span | None = None, exact: Decimal | None = None, **marks: Any) -> Slot:
    try:
        array = read_only(value)
    except OverflowError:
        array = read_only(np.inf)
    if not np.isfinite(array).all():
        raise ParseError(
            "this is not a finite number", "Numbers must be real, and smaller than 1.8e308 in size.", span
        )
    return Slot(Parameter(array, **marks), exact=exact, span=span)


def marked(slot: Slot, **marks: Any) -> Slot:
    return replace(slot, parameter=replace(slot.parameter, **marks))


def is_literal(value: Any) -> TypeGuard[Slot]:
    """Whether it is a plain or fixed number without a name, which arithmetic folds."""
    return isinstance(value, Slot) and not (value.name or value.parameter.bounds or value.parameter.omitted)


def is_negative(value: Any) -> bool:
    return is_literal(value) and value.parameter.value.ndim == 0 and bool(value.parameter.value < 0)


def as_structure(value: n.Expr) -> n.Expr:
    """A literal as a constant of a formula; anything else as it is."""
    if isinstance(value, Slot) and value.parameter.ard:
        raise ParseError("'ard' cannot be part of a formula", "Write it alone, as in RBF(ard).", value.span)
    if not is_literal(value):
        return value
    parameter = value.parameter
    if parameter.value.ndim:
        return marked(value, trainable=False)
    if parameter.unit:
        return n.Duration(float(parameter.value), parameter.unit, parameter.unit_power, span=value.span)
    return n.Number(float(parameter.value), span=value.span)


def calculate(name: str, operands: Sequence[n.Expr], span: Span | None) -> n.Expr:
    """An operator or a function of numbers: folded if all are literals, and else a formula."""
    slots = [operand for operand in operands if is_literal(operand)]
    if len(slots) < len(operands):
        return n.Call(name, tuple(map(as_structure, operands)), span=span)
    parameters = [slot.parameter for slot in slots]
    shapes = {p.value.shape for p in parameters} - {()}
    if len(shapes) > 1:
        raise ParseError(f"lists of shapes {' and '.join(map(str, shapes))} do not match", "", span)
    timed = next((p for p in parameters if p.unit), None)
    marks: dict[str, Any] = {"trainable": all(p.trainable for p in parameters)}
    if timed and (power := _unit_power(name, parameters)):
        marks |= {"unit": timed.unit, "unit_power": power, "unitless": timed.unitless}
    if name in _IN_DECIMAL and not shapes and (timed or name == "neg"):
        digits = (
            slot.exact or EXACT.create_decimal_from_float(float(slot.parameter.value)) for slot in slots
        )
        exact = _IN_DECIMAL[name](*digits)  # type: ignore[operator]
        return literal(float(exact), span, exact, **marks)
    return literal(apply(name, *(p.value for p in parameters)), span, **marks)


def _unit_power(name: str, operands: Sequence[Parameter]) -> float:
    powers = [p.unit_power if p.unit else 0 for p in operands]
    match name:
        case "*":
            return powers[0] + powers[1]
        case "/":
            return powers[0] - powers[1]
        case "^" if operands[1].value.ndim == 0:
            return powers[0] * float(operands[1].value)
        case "sqrt":
            return powers[0] / 2
    return next(power for power in powers if power)


def gather(items: Sequence[n.Expr], span: Span | None) -> n.Expr:
    """A list: one array if its entries are literals of one sort, and else a formula."""
    for item in items:
        as_structure(item)
    parameters = [item.parameter for item in items if is_literal(item)]
    if len({p.value.shape for p in parameters}) > 1:
        raise ParseError("the rows of this list differ in length", "Give each the same length.", span)
    timed = [p for p in parameters if p.unit]
    alike = len({p.trainable for p in parameters}) == 1 and len({p.unit_power for p in timed}) < 2
    if len(parameters) < len(items) or not alike:
        return n.Call("list", tuple(items), span=span)
    marks: dict[str, Any] = {"trainable": parameters[0].trainable}
    if timed:
        size = parameters[0].value.size
        plain = (
            i * size + j for i, p in enumerate(parameters) for j in (p.unitless if p.unit else range(size))
        )
        marks |= {"unit": timed[0].unit, "unit_power": timed[0].unit_power, "unitless": tuple(plain)}
    return literal([p.value for p in parameters], span, **marks)


def frozen(formula: Any) -> Any:
    """The formula with every number in it fixed."""
    if isinstance(formula, Slot):
        return marked(formula, trainable=False)
    formula = n.map_children(formula, frozen)
    is_list = isinstance(formula, n.Call) and formula.name == "list"
    return gather(formula.operands, formula.span) if is_list else formula


def with_slots(syntax: Any, parameters: Parameters) -> Any:
    """A finished tree opened up again, to be part of a larger one."""
    if isinstance(syntax, n.Param):
        return Slot(parameters[syntax.key], syntax.key if is_named(syntax.key) else "", span=syntax.span)
    return n.map_children(syntax, lambda child: with_slots(child, parameters))
