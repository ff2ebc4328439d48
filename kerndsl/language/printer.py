"""Trees back to text that parses to the same tree and the same parameters."""

from __future__ import annotations

from collections.abc import Iterable
from decimal import Decimal
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from kerndsl.language import nodes as n
from kerndsl.language import units
from kerndsl.language.algebra import constant_of, is_negated
from kerndsl.language.constructs import PINS
from kerndsl.language.parameters import Parameter, Parameters, is_named
from kerndsl.language.phrases import quote

# Arrays with more entries print by name. An unnamed one has only its key, so it is written out for longer.
_LONGEST_NAMED, _LONGEST_UNNAMED, _LONGEST_DESCRIBED = 64, 1024, 8


class Binds(IntEnum):
    """How tightly a piece of text holds together."""

    SUM = 0
    PRODUCT = 1
    SIGN = 2
    POWER = 3
    ATOM = 4


class Text(NamedTuple):
    text: str
    binds: Binds = Binds.ATOM

    def within(self, needed: Binds) -> str:
        return self.text if self.binds >= needed else f"({self.text})"


def unparse(tree: n.Node, parameters: Parameters, digits: int | None = None) -> str:
    """The definitions, one a line, and then the kernel. With `digits`, numbers are rounded for display."""
    printer = Printer(parameters, digits)
    kernel = printer.show(tree).text
    lines = [f"{name} = {text}" for name, text in printer.definitions()]
    # A line that starts with a sign would continue the one before.
    return "\n".join([*lines, f"({kernel})" if lines and kernel.startswith("-") else kernel])


def describe(node: n.Syntax, parameters: Parameters, digits: int | None = 4) -> str:
    """Any part of a tree on one line, for messages. Named parameters and components show as their names."""
    return Printer(parameters, digits, _LONGEST_DESCRIBED).show(node).text


def bindings_of(tree: n.Node, parameters: Parameters) -> dict[str, Any]:
    """The arrays and functions that `unparse` prints by name."""
    arrays = {key: parameter.value for key, parameter in parameters.items() if _is_bound(key, parameter)}
    return arrays | {s.name: s.function for s in n.walk(tree) if isinstance(s, n.RowFunction)}


def _is_bound(key: str, parameter: Parameter) -> bool:
    longest = _LONGEST_NAMED if is_named(key) else _LONGEST_UNNAMED
    return parameter.value.size > longest and not (parameter.ard or parameter.unit)


class Printer:
    """Prints pieces of one tree, and remembers the names that they use."""

    def __init__(self, parameters: Parameters, digits: int | None, longest: int | None = None) -> None:
        self.parameters, self.digits, self._longest = parameters, digits, longest
        self._numbers: dict[str, str] = {}
        self._components: dict[str, str] = {}

    def definitions(self) -> list[tuple[str, str]]:
        return [*self._numbers.items(), *self._components.items()]

    def show(self, syntax: n.Syntax) -> Text:
        if isinstance(syntax, n.Node):
            return self._kernel(syntax)
        return self._formula(syntax) if isinstance(syntax, n.Expr) else self._map(syntax)

    # The pieces from which everything else is put together.

    def name(self, name: str) -> Text:
        return Text(name)

    def string(self, text: str) -> str:
        return quote(text)

    def numeral(self, digits: str) -> Text:
        return Text(digits, Binds.SIGN if digits.startswith("-") else Binds.ATOM)

    def call(self, name: str, /, *arguments: str, **keywords: str | None) -> Text:
        named = (self.keyword(key, value) for key, value in keywords.items() if value is not None)
        return Text(f"{name}({', '.join([*arguments, *named])})")

    def keyword(self, name: str, value: str) -> str:
        return f"{name}={value}"

    def listed(self, items: Iterable[str]) -> Text:
        return Text(f"[{', '.join(items)}]")

    def selected(self, inner: Text, columns: Iterable[str]) -> Text:
        return Text(inner.within(Binds.ATOM) + self.listed(columns).text)

    def operation(self, operator: str, left: Text, right: Text) -> Text:
        if operator == "^":
            return Text(f"{left.within(Binds.ATOM)}^{right.within(Binds.SIGN)}", Binds.POWER)
        binds = Binds.SUM if operator in "+-" else Binds.PRODUCT
        return Text(f"{left.within(binds)} {operator} {right.within(Binds(binds + 1))}", binds)

    # Numbers and formulas

    def _number(self, value: float | Decimal) -> Text:
        if isinstance(value, Decimal) and len(value.as_tuple().digits) > 15:
            return self.numeral(f"{value:g}")
        rounded = float(f"{value:.{self.digits}g}") if self.digits else float(value)
        mantissa, _, exponent = repr(rounded + 0.0).partition("e")
        return self.numeral(mantissa.removesuffix(".0") + (f"e{int(exponent)}" if exponent else ""))

    def _quantity(self, value: float, unit: str | None, power: float = 1) -> Text:
        if unit is None:
            return self._number(value)
        count, size = units.count(value, unit, power, self.digits), self.name(unit)
        if abs(power) != 1:
            size = self.operation("^", size, self._number(abs(power)))
        if count == 1 and power > 0:
            return size
        return self.operation("*" if power > 0 else "/", self._number(count), size)

    def _array(self, parameter: Parameter, value: np.ndarray, start: int = 0) -> Text:
        if value.ndim == 0:
            unit = None if start in parameter.unitless else parameter.unit
            return self._quantity(float(value), unit, parameter.unit_power)
        if self._longest and value.size > self._longest:
            return Text(f"[{' × '.join(map(str, value.shape))} numbers]")
        return self.listed(self._array(parameter, v, start + i * v.size).text for i, v in enumerate(value))

    def _parameter(self, key: str, held: bool = False) -> Text:
        parameter = self.parameters[key]
        if _is_bound(key, parameter) and (is_named(key) or not self._longest):
            return self._marks(self.name(key), parameter, held)
        if is_named(key) and key in self._numbers:
            return self.name(key)
        value = self.name("ard") if parameter.ard else self._array(parameter, parameter.value)
        value = self._marks(value, parameter, held or parameter.ard)
        if not is_named(key):
            return value
        self._numbers[key] = value.text
        return self.name(key)

    def _marks(self, value: Text, parameter: Parameter, held: bool) -> Text:
        if parameter.bounds:
            ends = (
                self._quantity(end, parameter.unit, parameter.unit_power).text for end in parameter.bounds
            )
            value = self.call("bounded", value.text, *ends)
        return value if parameter.trainable or held else self.call("fixed", value.text)

    def _formula(self, formula: n.Expr, hole: Text | None = None, held: bool = False) -> Text:
        match formula:
            case n.Duration(value, unit, power):
                return self._quantity(value, unit, power)
            case n.Number(value):
                return self._number(value)
            case n.Param(key):
                return self._parameter(key, held)
            case n.Input(column):
                return (
                    self.name("x")
                    if column is None
                    else self.selected(self.name("x"), [self._column(column)])
                )
            case n.Hole():
                return hole or self.name("z")
            case n.RowFunction(name):
                return self.name(name)
        assert isinstance(formula, n.Call), formula
        operands = [self._formula(operand, hole) for operand in formula.operands]
        if formula.name == "list":
            return self.listed(operand.text for operand in operands)
        if formula.name == "neg":
            return self._negative(operands[0])
        if len(operands) == 2:
            return self.operation(formula.name, *operands)
        return self.call(formula.name, operands[0].text)

    def _negative(self, operand: Text) -> Text:
        return Text("-" + operand.within(Binds.POWER), Binds.SIGN)

    # Columns and maps

    def _column(self, column: n.Column | n.ColumnRange, bare: bool = True) -> str:
        if isinstance(column, n.ColumnRange):
            ends = (column.start, column.stop, column.step)[: 2 if column.step is None else 3]
            return ":".join("" if end is None else str(end) for end in ends)
        if isinstance(column, int):
            return str(column)
        return (
            self.name(column).text
            if bare and column.isascii() and column.isidentifier()
            else self.string(column)
        )

    def _columns(self, columns: Iterable[n.Column]) -> list[str]:
        """Columns as arguments, where a bare name could be taken for a parameter."""
        return [self._column(column, bare=False) for column in columns]

    def _held(self, value: n.Expr | str | None) -> str | None:
        if isinstance(value, str):
            return self.string(value)
        return None if value is None else self._formula(value, held=True).text

    def _map(self, cyclic: n.Syntax) -> Text:
        match cyclic:
            case n.Reflect(columns):
                return self.call("reflect" if columns else "negate", *self._columns(columns))
            case n.Rotate(order, plane):
                return self.call(
                    "rotate",
                    str(order),
                    plane=None if plane == (0, 1) else self.listed(self._columns(plane)).text,
                )
            case n.Shift(order, period, column):
                period_text = self._formula(period).text
                return self.call("shift", str(order), period=period_text, column=self._columns([column])[0])
            case n.Permute(columns):
                return self.call("permute", self.listed(self._columns(columns)).text)
            case n.Pca(count, axes, center):
                return self.call("pca", str(count), axes=self._held(axes), center=self._held(center))
        raise TypeError(cyclic)

    # Kernels

    def _kernel(self, node: n.Node) -> Text:
        match node:
            case n.Base():
                return self._base(node)
            case n.Sum(terms):
                return self._sum(terms)
            case n.Product(factors):
                return self._product(self._kernel(factors[0]), factors[1:])
            case n.Rescaling(formula):
                return self.call("Rescaling", self._formula(formula).text)
            case n.Scale(inner, factor) if not is_negated(node):
                return self._product(
                    self._formula(factor), inner.factors if isinstance(inner, n.Product) else [inner]
                )
            case n.Named(inner, name):
                if name not in self._components:
                    self._components[name] = self._kernel(inner).text
                return self.name(name)
        assert isinstance(node, n.Wrapper), node
        return self._wrapper(node, self._kernel(node.inner))

    def _wrapper(self, node: n.Wrapper, inner: Text) -> Text:
        match node:
            case n.Scale():
                return self._negative(inner)
            case n.Power(_, exponent):
                return self.operation("^", inner, self._number(exponent))
            case n.Series(_, formula):
                return self._formula(formula, inner)
            case n.Columns(_, selection):
                return self.selected(inner, map(self._column, selection))
            case n.Warp(_, formulas):
                return self.call("warp", inner.text, *(self._formula(formula).text for formula in formulas))
            case n.Diff(_, column):
                return self.call("diff", inner.text, *self._columns([column]))
            case n.Harmonic(_, maps, part):
                index = part and (str(part[0]) if len(part) == 1 else self.listed(map(str, part)).text)
                return self.call("hkd", inner.text, *(self._map(m).text for m in maps), part=index or None)
            case n.Pin(_, backend, size):
                sized = {PINS[backend][0]: str(size)} if size else {}
                arrays = {name: self._held(getattr(node, name)) for name in PINS[backend][1:]}
                return self.call(backend, inner.text, **sized, **arrays)
        name = {n.Sphere: "sphere", n.Normalize: "normalize", n.AssumePSD: "assume_psd"}[type(node)]
        return self.call(name, inner.text)

    def _product(self, first: Text, factors: Iterable[n.Node]) -> Text:
        for factor in factors:
            first = self.operation("*", first, self._kernel(factor))
        return first

    def _sum(self, terms: tuple[n.Node, ...]) -> Text:
        def term(node: n.Node, bare: bool = True) -> Text:
            value = constant_of(node)
            return self._formula(value) if value and bare and self._is_written(value) else self._kernel(node)

        # Two numbers at the start would fold into one.
        total = term(terms[0], constant_of(terms[1]) is None)
        for node in terms[1:]:
            if isinstance(node, n.Scale) and is_negated(node):
                total = self.operation("-", total, self._kernel(node.inner))
            else:
                total = self.operation("+", total, term(node))
        return total

    def _is_written(self, formula: n.Expr) -> bool:
        parameter = self.parameters[formula.key] if isinstance(formula, n.Param) else None
        return parameter is None or parameter.ard or not parameter.omitted

    def _base(self, node: n.Base) -> Text:
        written = {
            argument.name: self._formula(formula, held=argument.kind == "held").text
            for argument, formula in zip(node.entry.arguments, node.arguments, strict=True)
            # A structure argument that was left out has no place in any text.
            if self._is_written(formula)
            and (argument.kind != "structure" or formula.span or formula != n.Number(argument.default or 0.0))
        }
        first = node.entry.arguments[0].name if written else None
        if first not in written or (node.entry.ambiguous_alone and len(written) == 1):
            return self.call(node.entry.name, **written)
        return self.call(node.entry.name, written.pop(first), **written)
