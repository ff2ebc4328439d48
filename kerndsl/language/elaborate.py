"""Phrases to the typed tree."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from kerndsl.catalog import CATALOG
from kerndsl.errors import ParseError, Span
from kerndsl.language import algebra, constructs
from kerndsl.language import nodes as n
from kerndsl.language.arithmetic import value_of
from kerndsl.language.domains import is_constant
from kerndsl.language.functions import FUNCTIONS
from kerndsl.language.limits import MAX_NODES, MAX_SIZE, Meter, too_large
from kerndsl.language.phrases import Phrase, statements, unquote
from kerndsl.language.scope import Scope, suggestion
from kerndsl.language.settle import Expression, settle
from kerndsl.language.slots import Slot, calculate, gather, is_literal, literal
from kerndsl.language.units import EXACT


def parse(text: str, bindings: Mapping[str, Any] | None = None) -> Expression:
    """The tree and parameter table of a text. Whether it is positive semidefinite is not checked.

    A binding is a number, an array, a function of one input row, or a kernel as text or as an `Expression`.
    """
    *definitions, last = statements(text)
    read = Reader(bindings or {})
    for phrase in definitions:
        if phrase.kind != "definition":
            raise ParseError(
                "only the last statement may be a bare expression",
                "Join it to the next with + or *, or give it a name.",
                phrase.span,
            )
        read.define(phrase)
    tree = read.kernel(read.define(last) if last.kind == "definition" else last)
    read.scope.check_all_used()
    return settle(tree, read.scope.frozen)


def _sort(value: n.Syntax) -> str:
    if isinstance(value, n.Expr):
        return "a number" if is_constant(value) else "a function of x"
    return "a kernel" if isinstance(value, n.Node) else "a cyclic map"


class Reader:
    """Reads a phrase as whatever its place calls for: a kernel, a formula, an integer, a column."""

    def __init__(self, bindings: Mapping[str, Any]) -> None:
        self.scope = Scope(bindings, parse)
        self.meter = Meter()

    def define(self, definition: Phrase) -> Phrase:
        """Record a definition, and return the phrase of its name."""
        name, body, span = definition.words[0], definition.parts[0], definition.span
        span = Span(span.text, span.start, span.start + len(name))
        try:
            value = self.value(body)
        except ParseError as error:
            if error.cause != f"unknown name '{name}'":
                raise
            remedy = "A line that starts with an operator continues the one before, unless it is in brackets."
            raise ParseError(f"'{name}' is used in its own definition", remedy, error.span) from None
        self.scope.define(name, value, span)
        return Phrase("name", (name,), (), span)

    def value(self, phrase: Phrase) -> n.Syntax:
        span, words, parts = phrase.span, phrase.words, phrase.parts
        value: n.Syntax
        match phrase.kind:
            case "number":
                digits = words[0].replace("_", "")
                return literal(float(digits), span, EXACT.create_decimal(digits))
            case "name":
                if isinstance(value := self.scope.lookup(words[0], span), n.Call | n.CyclicMap):
                    self.meter.count_expansion(value, span)
                return value
            case "sum" | "product":
                first, *rest = self._operands(parts, span)
                join = algebra.add if phrase.kind == "sum" else algebra.multiply
                value = join(first, zip(words, rest, strict=True), span)
            case "sign":
                operand = self._operand(parts[0])
                value = algebra.negate(operand, span) if words[0] == "-" else operand
            case "power":
                value = self._power(self._operand(parts[0]), self._operand(parts[1]), phrase)
            case "select":
                value = self._select(self._operand(parts[0]), phrase)
            case "array":
                if not is_constant(value := gather([self.formula(part) for part in parts], span)):
                    remedy = "Give warp one formula an argument, as in warp(a, x[0], log(x[1]))."
                    raise ParseError("a list cannot depend on x", remedy, span)
            case "call":
                value = self._call(phrase)
            case _:
                remedy = "Quotes are for column names and landmark methods."
                raise ParseError("text cannot stand here", remedy, span)
        value = value if value.span == span else replace(value, span=span)
        self.meter.check(value, span)
        return value

    def kernel(self, phrase: Phrase) -> n.Node:
        if isinstance(value := self.value(phrase), n.Node):
            return value
        remedy = {
            "a number": "Multiply a kernel by it, or write Constant(...).",
            "a function of x": "Write Rescaling(...) for the kernel h(x) h(x').",
            "a cyclic map": "A map is an argument of hkd, as in hkd(RBF(), negate()).",
        }[_sort(value)]
        raise ParseError(f"expected a kernel, and this is {_sort(value)}", remedy, phrase.span)

    def formula(self, phrase: Phrase) -> n.Expr:
        if isinstance(value := self.value(phrase), n.Expr):
            return value
        raise ParseError(f"expected a number, and this is {_sort(value)}", "", phrase.span)

    def cyclic_map(self, phrase: Phrase) -> n.CyclicMap:
        if isinstance(value := self.value(phrase), n.CyclicMap):
            return value
        remedy = "The maps are negate, reflect, rotate, shift, permute and pca."
        raise ParseError(f"expected a cyclic map, and this is {_sort(value)}", remedy, phrase.span)

    def array(self, phrase: Phrase, what: str) -> Slot:
        if isinstance(value := self.value(phrase), Slot) and value.parameter.value.ndim:
            return value
        raise ParseError(f"{what} must be an array of numbers", "Bind one from Python, by name.", phrase.span)

    def number(self, phrase: Phrase) -> float:
        """A number that is structure."""
        return self._structure(self.formula(phrase), phrase.span)

    def integer(self, phrase: Phrase, what: str, low: int, high: int = MAX_SIZE) -> int:
        value = self.number(phrase)
        if not (value.is_integer() and low <= value <= high):
            cause = f"{what} must be an integer from {low:,} to {high:,}, and is {value:g}"
            raise ParseError(cause, "", phrase.span)
        return int(value)

    def text(self, phrase: Phrase) -> str | None:
        if phrase.kind == "string":
            return unquote(phrase.words[0])
        return self.scope.text(phrase.words[0]) if phrase.kind == "name" else None

    def column(self, phrase: Phrase, in_brackets: bool = False) -> n.Column:
        """A position or a name. A bare name is a column's, unless it has a value and is not in brackets."""
        if phrase.kind == "name" and (in_brackets or phrase.words[0] not in self.scope):
            return phrase.words[0]
        if (name := self.text(phrase)) is not None:
            return name
        if phrase.kind == "range":
            raise ParseError("a range of columns cannot stand here", "Name one column.", phrase.span)
        return self._position(phrase, in_brackets)

    def items(self, phrase: Phrase) -> Sequence[Phrase]:
        """The entries of a list, written out or named; anything else is a list of one."""
        if phrase.kind == "array":
            return phrase.parts
        if phrase.kind == "name" and phrase.words[0] in self.scope and self.text(phrase) is None:
            value = self.value(phrase)
            if isinstance(value, Slot) and value.parameter.value.ndim == 1:
                self.scope.frozen.add(value.name)
                return [Phrase("number", (repr(v),), (), phrase.span) for v in value.parameter.value.tolist()]
        return [phrase]

    def _position(self, phrase: Phrase, in_brackets: bool = True) -> int:
        if in_brackets and (phrase.parts[0] if phrase.kind == "sign" else phrase).kind != "number":
            remedy = 'Write a position, a range such as 1:4, or a name: bare, or in quotes as in "sea level".'
            raise ParseError("this is not a column", remedy, phrase.span)
        return self.integer(phrase, "a column position", -MAX_SIZE)

    def _operand(self, phrase: Phrase) -> algebra.Operand:
        if isinstance(value := self.value(phrase), n.Node | n.Expr):
            return value
        remedy = "Give hkd several maps, as in hkd(a, G1, G2)."
        raise ParseError("a cyclic map cannot be part of a formula", remedy, phrase.span)

    def _operands(self, phrases: Sequence[Phrase], span: Span) -> list[algebra.Operand]:
        """Sized as they are read, so that a chain far too long is refused early."""
        operands, size = [], 0
        for phrase in phrases:
            operands.append(operand := self._operand(phrase))
            if (size := size + self.meter.check(operand, span)[0]) > MAX_NODES:
                raise too_large(span)
        return operands

    def _structure(self, formula: n.Expr, span: Span) -> float:
        def numbers(part: Any) -> Any:
            if isinstance(part, Slot) and not (part.parameter.value.ndim or part.parameter.ard):
                self.scope.frozen.add(part.name)
                return n.Number(float(part.parameter.value))
            if not isinstance(part, n.Number | n.Call) or (isinstance(part, n.Call) and part.name == "list"):
                raise ParseError("expected one plain number", "It cannot be a list or depend on x.", span)
            return n.map_children(part, numbers)

        return float(literal(value_of(numbers(formula), {}), span).parameter.value)

    def _power(self, base: algebra.Operand, exponent: algebra.Operand, phrase: Phrase) -> algebra.Operand:
        if isinstance(exponent, n.Node):
            if isinstance(base, n.Node):
                raise ParseError(
                    "a kernel cannot be raised to a kernel", "Use a number.", phrase.parts[1].span
                )
            return algebra.exponential(base, exponent, phrase.span)
        if isinstance(base, n.Expr) and (is_literal(base) or not is_constant(exponent)):
            return calculate("^", [base, exponent], phrase.span)
        return algebra.power(base, self._structure(exponent, phrase.parts[1].span), phrase.span)

    def _select(self, operand: algebra.Operand, phrase: Phrase) -> algebra.Operand:
        chosen = phrase.parts[1:]
        if isinstance(operand, n.Node):
            return n.Columns(operand, tuple(map(self._selected, chosen)))
        if operand != n.Input():
            raise ParseError("only a kernel or x has columns", "Write a[0] or x[0].", phrase.span)
        if len(chosen) > 1:
            raise ParseError("x[...] is one column", "Write x[0] + x[1], for example.", phrase.span)
        return n.Input(self.column(chosen[0], in_brackets=True))

    def _selected(self, phrase: Phrase) -> n.Column | n.ColumnRange:
        if phrase.kind != "range":
            return self.column(phrase, in_brackets=True)
        columns = n.ColumnRange(*(part and self._position(part) for part in phrase.parts))
        if columns.step == 0:
            raise ParseError("the step of a range cannot be 0", "", phrase.span)
        return columns

    def _call(self, call: Phrase) -> n.Syntax:
        name = call.words[0]
        if name in self.scope and callable(self.scope.bindings.get(name)):
            row = self.formula(constructs.signature(call, ["x"])["x"])
            if row != n.Input():
                raise ParseError(
                    f"'{name}' takes a whole input row", f"Write {name}(x) or {name}.", call.span
                )
            return self.scope.lookup(name, call.span)
        if name in CATALOG:
            return constructs.base(self, call, CATALOG[name])
        if name in constructs.CONSTRUCTS:
            return constructs.CONSTRUCTS[name](self, call)
        if name in FUNCTIONS:
            operand = self._operand(constructs.signature(call, ["value"])["value"])
            return algebra.function(name, operand, call.span)
        span = Span(call.span.text, start := call.span.text.index(name, call.span.start), start + len(name))
        if name in self.scope:
            raise ParseError(f"'{name}' takes no arguments", f"Write {name} alone, or {name} * (...).", span)
        near = suggestion(name, [*CATALOG, *constructs.CONSTRUCTS, *FUNCTIONS])
        remedy = near or f"The kernels are {', '.join(CATALOG)}."
        raise ParseError(f"unknown kernel or function '{name}'", remedy.strip(), span)
