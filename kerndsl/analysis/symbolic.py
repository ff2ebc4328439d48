"""Signs of rational functions, by SymPy. Expressions are built from nodes, never from text.

SymPy sees only + - * / and whole powers, of bounded size, so its work is bounded too. Any other part of a
formula is a variable of its own, confined to its interval.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from fractions import Fraction

import sympy

from kerndsl.catalog import Domain
from kerndsl.language import nodes as n

RATIONAL: dict[str, Callable[..., sympy.Expr]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "neg": operator.neg,
}
MAX_DEGREE = 16
_MAX_TERMS = 400
_MAX_VARIABLES = 5

# A sign, 1 or -1, and whether 0 is ruled out.
Sign = tuple[int, bool]


def rational(value: float) -> sympy.Rational:
    """The number as it was written: 0.1 is a tenth."""
    return sympy.Rational(*Fraction(repr(float(value))).as_integer_ratio())


def whole_exponent(formula: n.Expr) -> int | None:
    match formula:
        case n.Call("^", (_, n.Number(p))) if abs(p) <= MAX_DEGREE and float(p).is_integer():
            return int(p)
    return None


def is_small(formulas: Iterable[n.Expr], width: Callable[[n.Expr], int] = lambda _: 1) -> bool:
    """Whether multiplying out is cheap, when each leaf becomes `width(leaf)` terms."""

    def size(formula: n.Expr) -> tuple[int, int]:
        if not isinstance(formula, n.Call):
            return width(formula), 1
        terms, degrees = zip(*map(size, formula.operands), strict=True)
        if max(terms) > _MAX_TERMS or max(degrees) > 2 * MAX_DEGREE:
            return _MAX_TERMS + 1, 1
        if (p := whole_exponent(formula)) is not None:
            return math.comb(terms[0] + abs(p) - 1, abs(p)), degrees[0] * abs(p)
        if formula.name in ("*", "/"):
            return math.prod(terms), sum(degrees)
        # A sine or cosine splits in two about its phase.
        return (sum(terms), max(degrees)) if formula.name in RATIONAL else (2, 1)

    formulas = list(formulas)
    if sum(1 for formula in formulas for _ in n.walk(formula)) > _MAX_TERMS:
        return False
    return all(terms <= _MAX_TERMS and degree <= 2 * MAX_DEGREE for terms, degree in map(size, formulas))


def stays(formula: n.Expr, domain: Domain, range_of: Callable[[n.Expr], Domain]) -> bool:
    """Whether every finite value of the formula is proved to lie in the domain."""
    variables: dict[n.Expr, sympy.Symbol] = {}

    def translate(part: n.Expr) -> sympy.Expr:
        if isinstance(part, n.Call) and part.name in RATIONAL:
            return RATIONAL[part.name](*map(translate, part.operands))
        if isinstance(part, n.Call) and (p := whole_exponent(part)) is not None:
            return translate(part.operands[0]) ** p
        if (span := range_of(part)).low == span.high:
            return rational(span.low)
        return variables.setdefault(part, sympy.Symbol(f"v{len(variables)}"))

    if not is_small([formula]) or (value := translate(formula)).has(sympy.zoo, sympy.nan):
        return False
    box = {symbol: range_of(part) for part, symbol in variables.items()}
    # Over a common denominator the degrees of the terms add up.
    degree = sum(abs(power.exp) for power in sympy.preorder_traversal(value) if power.is_Pow)
    if len(box) > _MAX_VARIABLES or degree * len(box) > 3 * MAX_DEGREE:
        return False
    sides = ((1, domain.low, domain.low_closed), (-1, domain.high, domain.high_closed))
    return all(
        _is_above_zero(side * (value - rational(end)), box, strictly=not closed)
        for side, end, closed in sides
        if math.isfinite(end)
    )


def _is_above_zero(value: sympy.Expr, box: dict[sympy.Symbol, Domain], strictly: bool) -> bool:
    sign, strict = 1, True
    for above, polynomial in zip((True, False), sympy.fraction(sympy.together(value)), strict=True):
        polynomial = sympy.expand(polynomial)
        if polynomial == 0:
            return not strictly
        if len(sympy.Add.make_args(polynomial)) > _MAX_TERMS:
            return False
        # Square-free parts: a square needs no sign, and each part changes sign at each of its roots.
        content, parts = sympy.Poly(polynomial, *box or [sympy.Dummy()]).sqf_list()
        sign *= int(sympy.sign(content))
        for part, multiplicity in parts:
            own = _sign(sympy.Poly(part.as_expr()), box)
            if multiplicity % 2:
                if own is None:
                    return False
                sign *= own[0]
            strict &= not above or (own is not None and own[1])
    return sign > 0 and (strict or not strictly)


def _sign(polynomial: sympy.Poly, box: dict[sympy.Symbol, Domain]) -> Sign | None:
    if len(polynomial.gens) == 1:
        return _sign_by_roots(polynomial, box[polynomial.gen])
    return _sign_by_coefficients(polynomial, box)


def _sign_by_roots(polynomial: sympy.Poly, span: Domain) -> Sign | None:
    low, high = (rational(end) if math.isfinite(end) else None for end in (span.low, span.high))
    ends = ((low, span.low_closed), (high, span.high_closed))
    roots_at_ends = [closed for end, closed in ends if end is not None and polynomial.eval(end) == 0]
    if len(polynomial.intervals(inf=low, sup=high)) > len(roots_at_ends):
        return None
    if low is not None and high is not None:
        middle = (low + high) / 2
    else:
        middle = low + 1 if low is not None else high - 1 if high is not None else 0
    return int(sympy.sign(polynomial.eval(middle))), not any(roots_at_ends)


def _sign_by_coefficients(polynomial: sympy.Poly, box: dict[sympy.Symbol, Domain]) -> Sign | None:
    """Take each variable's interval to the half-line, where terms of one sign cannot cancel."""
    gens, spans = polynomial.gens, [box[symbol] for symbol in polynomial.gens]
    degrees = polynomial.degree_list()
    if math.prod(degree + 1 for degree in degrees) > _MAX_TERMS:
        return None

    def substituted(t: sympy.Symbol, span: Domain, power: int, degree: int) -> sympy.Poly:
        above, below = t, sympy.S.One
        if math.isfinite(span.low) and math.isfinite(span.high):
            above, below = rational(span.low) + rational(span.high) * t, 1 + t
        elif math.isfinite(span.low) or math.isfinite(span.high):
            above = rational(span.low) + t if math.isfinite(span.low) else rational(span.high) - t
        return sympy.Poly(above, *gens) ** power * sympy.Poly(below, *gens) ** (degree - power)

    mapped = sum(
        math.prod(map(substituted, gens, spans, powers, degrees), start=sympy.Poly(coefficient, *gens))
        for powers, coefficient in polynomial.terms()
    )
    terms = sympy.Poly(mapped, *gens).terms()
    free = [span.low == -math.inf and span.high == math.inf for span in spans]
    signs = {int(sympy.sign(coefficient)) for _, coefficient in terms}
    if len(signs) > 1 or any(p % 2 and f for powers, _ in terms for p, f in zip(powers, free, strict=True)):
        return None

    def is_never_zero(powers: tuple[int, ...]) -> bool:
        pairs = zip(powers, spans, free, strict=True)
        return not any(p and (f or span.low_closed or span.high_closed) for p, span, f in pairs)

    # The upper end of a finite interval went to infinity, where only the weak inequality is known.
    reaches_infinity = any(span.high_closed and math.isfinite(span.low) for span in spans)
    return signs.pop(), not reaches_infinity and any(is_never_zero(powers) for powers, _ in terms)
