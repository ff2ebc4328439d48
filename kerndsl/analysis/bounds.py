"""Bounds on formulas, for every trainable value: by intervals, and by SymPy where those fall short."""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass, replace

from kerndsl.analysis import intervals
from kerndsl.analysis.arithmetic import leaves
from kerndsl.analysis.layout import inner_width
from kerndsl.catalog import NON_NEGATIVE, POSITIVE, REAL, Domain
from kerndsl.errors import DataError
from kerndsl.language import nodes as n
from kerndsl.language.parameters import Parameter, Parameters


def parameter_range(parameter: Parameter) -> Domain:
    """Every value that an entry of the parameter may take."""
    value = parameter.value
    if value.ndim == 0:
        now = intervals.point(float(value))
    else:
        now = (
            intervals.spanning([(float(value.min()), True), (float(value.max()), True)])
            if value.size
            else REAL
        )
    if not parameter.trainable:
        return now
    # A value written outside its domain, as in `-2 * k`, counts too.
    return (
        parameter.domain
        if intervals.inside(now, parameter.domain)
        else intervals.hull([now, parameter.domain])
    )


@dataclass(frozen=True)
class Scope:
    """What is known of the things that a formula or a kernel can read."""

    parameters: Parameters
    width: int | None = None
    # The range of each column, and of the squared norm of a point, where an input map confines them.
    columns: tuple[Domain, ...] | None = None
    squared_norm: Domain = NON_NEGATIVE
    hole: Domain = REAL

    def anywhere(self) -> Scope:
        return Scope(self.parameters, self.width)

    def with_hole(self, hole: Domain) -> Scope:
        return replace(self, hole=hole)

    def column(self, column: object) -> Domain:
        if self.columns is None:
            return REAL
        if isinstance(column, int) and 0 <= column < len(self.columns):
            return self.columns[column]
        return intervals.hull(self.columns)

    def under(self, node: n.Wrapper) -> Scope:
        """The scope of the node's inner kernel."""
        match node:
            case n.Sphere():
                return Scope(self.parameters, 3, (intervals.UNIT,) * 3, intervals.point(1))
            case n.Columns(_, selection) if not any(isinstance(c, n.ColumnRange) for c in selection):
                if self.columns is None:
                    return Scope(self.parameters, len(selection))
                return self._confined([self.column(column) for column in selection])
            case n.Warp(_, formulas) if not any(isinstance(f, n.RowFunction) for f in formulas):
                return self._confined([self.range(formula) for formula in formulas])
            case n.Warp() if self.width is not None:
                # A bound function that fails on such a row is reported when the data come.
                with contextlib.suppress(DataError):
                    return Scope(self.parameters, inner_width(node, self.width))
                return Scope(self.parameters)
            case n.Columns() | n.Warp():
                return Scope(self.parameters)
            case n.Harmonic():
                return self.anywhere()  # a map may take a point out of the ranges
        return self

    def _confined(self, columns: list[Domain]) -> Scope:
        squares = [intervals.power(column, intervals.point(2)) for column in columns]
        return Scope(self.parameters, len(columns), tuple(columns), intervals.call("+", squares))

    def range(self, formula: n.Expr) -> Domain:
        """An interval that holds every finite value of the formula."""
        match formula:
            case n.Param(key):
                return parameter_range(self.parameters[key])
            case n.Number(value):
                return intervals.point(value)
            case n.Input(column):
                return self.column(column)
            case n.Hole():
                return self.hole
            case n.Call("*", (left, right)) if left == right:
                return intervals.power(self.range(left), intervals.point(2))
            case n.Call(name, operands):
                return intervals.call(name, [self.range(operand) for operand in operands])
        return REAL

    def stays(self, formula: n.Expr, domain: Domain) -> bool:
        """Whether every finite value of the formula is proved to lie in the domain."""
        if intervals.inside(self.range(formula), domain):
            return True
        if not isinstance(formula, n.Call) or domain.integer:
            return False
        if formula.name == "list":
            return all(self.stays(item, domain) for item in formula.operands)
        variables = [leaf for leaf in leaves(formula) if (span := self.range(leaf)).low < span.high]
        if len(set(variables)) == len(variables):
            return False  # intervals lose nothing when no variable comes twice
        from kerndsl.analysis import symbolic

        return symbolic.stays(formula, domain, self.range)

    def is_defined(self, formula: n.Expr) -> bool:
        """Whether the formula is proved to have a finite value throughout the scope."""
        if not isinstance(formula, n.Call):
            return not isinstance(formula, n.Number) or math.isfinite(formula.value)
        if not all(map(self.is_defined, formula.operands)):
            return False
        first, last = formula.operands[0], formula.operands[-1]
        match formula.name:
            case "/":
                return self.is_nonzero(last)
            case "^":
                exponent = self.range(last)
                if (whole := intervals.whole_number(exponent)) is not None:
                    return whole >= 0 or self.is_nonzero(first)
                return self.stays(first, NON_NEGATIVE if intervals.inside(exponent, POSITIVE) else POSITIVE)
            case name if name in intervals.DEFINED_ON:
                return self.stays(first, intervals.DEFINED_ON[name])
        return True

    def is_nonzero(self, formula: n.Expr) -> bool:
        return self.stays(formula, POSITIVE) or self.stays(formula, intervals.NEGATIVE)

    def always(self, formula: n.Expr, domain: Domain) -> bool:
        """Whether the formula is proved to be defined, and to lie in the domain."""
        return self.is_defined(formula) and self.stays(formula, domain)

    def sign(self, formula: n.Expr) -> int | None:
        """1 for a formula that is never negative, -1 for one that is never positive."""
        if self.stays(formula, NON_NEGATIVE):
            return 1
        return -1 if self.stays(formula, intervals.NON_POSITIVE) else None
