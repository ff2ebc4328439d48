"""What the operators and functions make of kernels and numbers.

Nothing here asks whether the result is positive semidefinite: `a - b` is built, for the checker to refute.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from kerndsl.catalog import CATALOG
from kerndsl.errors import ParseError, Span
from kerndsl.language import nodes as n
from kerndsl.language.limits import MAX_EXPONENT
from kerndsl.language.slots import as_structure, calculate, is_literal, is_negative, literal

Operand = n.Node | n.Expr
MINUS_ONE = n.Number(-1.0)
# Functions whose power series converges everywhere, so that a kernel inside keeps its trainable scale.
_ABSOLUTELY_MONOTONE = frozenset({"exp", "expm1", "sinh", "cosh", "i0", "i1"})
_ENTIRE = _ABSOLUTELY_MONOTONE | {"sin", "cos", "erf"}


def cover(first: n.Syntax, last: n.Syntax) -> Span | None:
    """The text from one piece to another, if they come from the same text."""
    if first.span and last.span and first.span.text is last.span.text and first.span.start < last.span.end:
        return Span(first.span.text, first.span.start, last.span.end)
    return None


def constant_of(node: n.Node) -> n.Expr | None:
    """The value of a `Constant`."""
    return node.arguments[0] if isinstance(node, n.Base) and node.entry is CATALOG["Constant"] else None


def is_negated(node: n.Node) -> bool:
    return isinstance(node, n.Scale) and node.factor == MINUS_ONE


def as_kernel(operand: Operand) -> n.Node:
    """A kernel as it is, and a number as a `Constant`."""
    if isinstance(operand, n.Node):
        return operand
    if is_negative(operand):
        return n.Scale(as_kernel(negate(operand, operand.span)), MINUS_ONE, span=operand.span)
    return n.Base(CATALOG["Constant"], (operand,), span=operand.span)


def negate(operand: Operand, span: Span | None) -> Any:
    match operand:
        case n.Expr():
            return calculate("neg", [operand], span)
        case n.Series(inner, n.Call("neg", (formula,))):
            return n.Series(inner, formula, span=span)
        case n.Series(inner, formula):
            return n.Series(inner, n.Call("neg", (formula,)), span=span)
        case n.Scale(n.Series() as series, factor):
            return n.Scale(negate(series, series.span), factor, span=span)
    return n.Scale(operand, MINUS_ONE, span=span)


def add(first: Operand, rest: Iterable[tuple[str, Operand]], span: Span | None) -> Operand:
    """first ± ... ± last."""
    signed = [("+", first)]
    for sign, term in rest:
        if len(signed) == 1 and isinstance(signed[0][1], n.Expr) and isinstance(term, n.Expr):
            signed = [("+", calculate(sign, [signed[0][1], term], cover(first, term)))]
        else:
            signed.append((sign, term))
    match signed:
        case [(_, number)]:
            return number
        # `exp(a) - 1` and `1 - sqrt(1 - a)` can be proved only as one series.
        case [(_, n.Series(inner, formula)), ("-", n.Expr() as number)]:
            return n.Series(inner, n.Call("-", (formula, as_structure(number))), span=span)
        case [(_, n.Expr() as number), ("-", n.Series(inner, formula))]:
            return n.Series(inner, n.Call("-", (as_structure(number), formula)), span=span)
    terms = (as_kernel(term) if sign == "+" else negate(as_kernel(term), term.span) for sign, term in signed)
    return n.Sum(tuple(t for term in terms for t in terms_of(term)), span=span)


def terms_of(node: n.Node) -> tuple[n.Node, ...]:
    return node.terms if isinstance(node, n.Sum) else (node,)


def multiply(first: Operand, rest: Iterable[tuple[str, Operand]], span: Span | None) -> Operand:
    """A chain of * and /. Its numbers make one scale, in front of the product of its kernels."""
    factor: n.Expr | None = None
    kernels: list[n.Node] = []
    for sign, operand in [("*", first), *rest]:
        if isinstance(operand, n.Expr):
            if factor is None and sign == "*":
                factor = operand
            else:
                factor = calculate(sign, [factor or literal(1), operand], cover(first, operand))
        elif sign == "*":
            kernels.append(operand)
        else:
            inner, formula = _peel(operand)
            numerator: n.Expr = n.Number(1.0)
            if factor and not kernels:
                numerator, factor = as_structure(factor), None
            kernels.append(n.Series(inner, n.Call("/", (numerator, formula)), span=cover(first, operand)))
    if not kernels:
        assert factor is not None
        return factor
    product = _product(kernels, span)
    if factor is None:
        return product
    if is_negative(factor) and isinstance(product, n.Series):
        product, factor = negate(product, product.span), negate(factor, factor.span)
    assert factor is not None
    return n.Scale(product, factor, span=span)


def _product(kernels: Sequence[n.Node], span: Span | None) -> n.Node:
    first = kernels[0]
    if len(kernels) == 1:
        return first
    if isinstance(first, n.Scale):
        return n.Scale(_product([first.inner, *kernels[1:]], span), first.factor, span=span)
    factors = (f for k in kernels for f in (k.factors if isinstance(k, n.Product) else (k,)))
    return n.Product(tuple(factors), span=span)


def power(base: Operand, exponent: float, span: Span | None) -> Operand:
    """A kernel or a formula to a power that is structure."""
    if abs(exponent) > MAX_EXPONENT:
        raise ParseError(
            f"the exponent {exponent:g} is too large: the limit is {MAX_EXPONENT:,}",
            "Use a smaller power.",
            span,
        )
    if isinstance(base, n.Expr):
        return calculate("^", [base, literal(exponent)], span)
    if exponent < 0 or (not exponent.is_integer() and _is_shifted_down(base)):
        inner, formula = _peel(base)
        return n.Series(inner, n.Call("^", (formula, n.Number(exponent))), span=span)
    return n.Power(base, exponent, span=span)


def exponential(base: n.Expr, exponent: n.Node, span: Span | None) -> n.Node:
    return n.Series(exponent, n.Call("^", (as_structure(base), n.Hole())), span=span)


def function(name: str, operand: Operand, span: Span | None) -> Operand:
    if isinstance(operand, n.Expr):
        return calculate(name, [operand], span)
    if name == "sqrt":
        return power(operand, 0.5, span)
    inner, formula = (operand, n.Hole()) if name in _ENTIRE else _peel(operand)
    return n.Series(inner, n.Call(name, (formula,)), span=span)


def _is_shifted_down(node: n.Node) -> bool:
    """Whether it is a constant less a kernel, as in (1 - 0.5 * a)^0.5."""
    terms = terms_of(node)
    return any(map(_number_in, terms)) and all(_number_in(term) or is_negated(term) for term in terms)


def _number_in(term: n.Node) -> n.Expr | None:
    """The value of a term that is a written number."""
    if isinstance(term, n.Scale) and is_negated(term):
        return None if (value := _number_in(term.inner)) is None else negate(value, term.span)
    value = constant_of(term)
    omitted = getattr(getattr(value, "parameter", None), "omitted", False)
    return None if omitted or isinstance(value, n.Number) else value


def _peel(node: n.Node) -> tuple[n.Node, n.Expr]:
    """The node as a formula of one kernel, for a series of finite radius: its literals become structure."""
    match node:
        case n.Scale(inner, factor):
            inner, formula = _peel(inner)
            factor = as_structure(factor)
            return inner, n.Call("neg", (formula,)) if factor == MINUS_ONE else n.Call("*", (factor, formula))
        case n.Power(n.Sum() | n.Series() as base, exponent):
            inner, formula = _peel(base)
            if not isinstance(formula, n.Hole):
                return inner, n.Call("^", (formula, n.Number(exponent)))
        case n.Series(_, n.Call(name, (*_, n.Hole()))) if name in _ABSOLUTELY_MONOTONE or name == "^":
            pass
        case n.Series(inner, formula):
            return _with_literals_as_structure(inner), formula
        case n.Sum(terms) if not all(map(_number_in, terms)):
            return _peel_sum(terms, node.span)
    return _with_literals_as_structure(node), n.Hole()


def _peel_sum(terms: Sequence[n.Node], span: Span | None) -> tuple[n.Node, n.Expr]:
    numbers = [number for number in map(_number_in, terms) if number]
    kernels = [term for term in terms if not _number_in(term)]
    subtracted = all(map(is_negated, kernels))
    if subtracted:
        kernels = [t for term in kernels if isinstance(term, n.Scale) for t in terms_of(term.inner)]
    if len(kernels) == 1:
        inner, formula = _peel(kernels[0])
    elif subtracted:
        inner, formula = _peel(n.Sum(tuple(kernels), span=span))
    else:
        inner, formula = _with_literals_as_structure(n.Sum(tuple(kernels), span=span)), n.Hole()
    if not numbers:
        return inner, n.Call("neg", (formula,)) if subtracted else formula
    total = as_structure(functools.reduce(lambda a, b: calculate("+", [a, b], span), numbers))
    return inner, n.Call("-" if subtracted else "+", (total, formula))


def _with_literals_as_structure(syntax: Any) -> Any:
    """Scales and constants made structure, so that k(x, x) has a bound. A named component keeps its own."""
    match syntax:
        case n.Scale(inner, factor) if is_literal(factor):
            return replace(syntax, inner=_with_literals_as_structure(inner), factor=as_structure(factor))
        case n.Base() if is_literal(value := constant_of(syntax)):
            return replace(syntax, arguments=(as_structure(value),))
        case n.Named() | n.Base() | n.Expr() | n.CyclicMap():
            return syntax
    return n.map_children(syntax, _with_literals_as_structure)
