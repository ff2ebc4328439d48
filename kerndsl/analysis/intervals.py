"""Interval arithmetic with open and closed ends: a result holds every value of its operation."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

from kerndsl.catalog import NON_NEGATIVE, POSITIVE, REAL, Domain
from kerndsl.language.arithmetic import apply

End = tuple[float, bool]  # a value, and whether it is reached

UNIT = Domain(-1, 1, True, True)
OPEN_UNIT = Domain(-1, 1)
QUARTER_TURN = Domain(-math.pi / 2, math.pi / 2)
NEGATIVE = Domain(high=0)
NON_POSITIVE = Domain(high=0, high_closed=True)

# Where a function has a finite value (for tan and sec, the branch through 0), if not everywhere.
DEFINED_ON = {
    "log": POSITIVE,
    "log1p": Domain(-1),
    "sqrt": NON_NEGATIVE,
    "arcsin": UNIT,
    "arccos": UNIT,
    "arctanh": OPEN_UNIT,
    "tan": QUARTER_TURN,
    "sec": QUARTER_TURN,
}
_MONOTONE = frozenset(
    "exp expm1 log log1p sqrt sinh tanh arcsin arccos arctan arcsinh arctanh sigmoid softplus erf i1".split()  # noqa: SIM905
)


def point(value: float) -> Domain:
    return Domain(value, value, True, True) if math.isfinite(value) else REAL


def spanning(ends: Iterable[End]) -> Domain:
    ends = list(ends)
    if any(math.isnan(value) for value, _ in ends):
        return REAL
    low, low_open = min((value, not reached) for value, reached in ends)
    high, high_closed = max(ends)
    if low == math.inf or high == -math.inf:
        return REAL
    # Two open ends meet only by rounding, and the values then lie at that point.
    met = low == high
    return Domain(
        low, high, (met or not low_open) and low > -math.inf, (met or high_closed) and high < math.inf
    )


def ends(a: Domain) -> tuple[End, End]:
    return (a.low, a.low_closed), (a.high, a.high_closed)


def hull(intervals: Iterable[Domain]) -> Domain:
    return spanning(end for interval in intervals for end in ends(interval))


def inside(a: Domain, b: Domain) -> bool:
    """Whether `a` is a subset of `b`."""
    return (
        (a.low > b.low or (a.low == b.low and b.low_closed >= a.low_closed))
        and (a.high < b.high or (a.high == b.high and b.high_closed >= a.high_closed))
        and (not b.integer or a.integer or (a.low == a.high and float(a.low).is_integer()))
    )


def excludes_zero(a: Domain) -> bool:
    return inside(a, POSITIVE) or inside(a, NEGATIVE)


def whole_number(a: Domain) -> int | None:
    """The one integer that the interval holds, if it holds nothing else."""
    return int(a.low) if a.low == a.high and float(a.low).is_integer() else None


def negate(a: Domain) -> Domain:
    return Domain(-a.high, -a.low, a.high_closed, a.low_closed)


def add(a: Domain, b: Domain) -> Domain:
    return spanning((u + v, p and q) for (u, p), (v, q) in zip(ends(a), ends(b), strict=True))


def multiply(a: Domain, b: Domain) -> Domain:
    return spanning(
        (u * v, p and q) if u and v else (0.0, (p and not u) or (q and not v))
        for u, p in ends(a)
        for v, q in ends(b)
    )


def reciprocal(a: Domain) -> Domain:
    if a.low < 0 < a.high or a.low == a.high == 0:
        return REAL
    pole = math.inf if a.high > 0 else -math.inf
    return spanning((1 / value if value else pole, reached) for value, reached in ends(a))


def absolute(a: Domain) -> Domain:
    crossing = [(0.0, True)] if a.low < 0 < a.high else []
    return spanning([(abs(value), reached) for value, reached in ends(a)] + crossing)


def _raised(value: float, exponent: float) -> float:
    try:
        return math.pow(value, exponent)
    except OverflowError:
        return math.copysign(math.inf, value)


def power(a: Domain, exponent: Domain) -> Domain:
    if exponent.low != exponent.high:
        # A negative base has values at the whole exponents, of either sign.
        if a.low < 0:
            return REAL
        result = function("exp", multiply(exponent, function("log", a)))
        return result if inside(a, POSITIVE) else hull([result, point(0), point(1)])
    p = exponent.low
    if p <= 0:
        return reciprocal(power(a, point(-p))) if p else point(1)
    if p % 2 == 0:
        a = absolute(a)
    elif p % 1:
        a = a & NON_NEGATIVE
    return REAL if a.high < a.low else spanning((_raised(value, p), reached) for value, reached in ends(a))


def _at_ends(name: str, a: Domain) -> Domain:
    # Rounding may take a finite end to the function's limit, which then stays out of reach.
    limits = {float(apply(name, -math.inf)), float(apply(name, math.inf))}
    images = [(float(apply(name, float(value))), reached) for value, reached in ends(a)]
    return spanning((image, reached and image not in limits) for image, reached in images)


def function(name: str, a: Domain) -> Domain:
    """The values that a function takes on `a`, wherever it is defined."""
    if name in _MONOTONE:
        a = a & DEFINED_ON.get(name, REAL)
        return _at_ends(name, a) if a.low <= a.high else REAL
    match name:
        case "abs":
            return absolute(a)
        case "cosh" | "i0":
            return _at_ends(name, absolute(a)) & Domain(1, low_closed=True)
        case "tan" | "sin" if inside(a, QUARTER_TURN):
            return _at_ends(name, a)
        case "sin":
            return Domain(0, 1, True, True) if a.low >= 0 and a.high <= math.pi else UNIT
        case "cos":
            return _at_ends(name, absolute(a)) if absolute(a).high <= math.pi else UNIT
        case "sec":
            return reciprocal(function("cos", a))
    return REAL


def call(name: str, operands: list[Domain]) -> Domain:
    """An operator or function of the language."""
    match name:
        case "+":
            return functools.reduce(add, operands)
        case "*":
            return functools.reduce(multiply, operands)
        case "-":
            return add(operands[0], negate(operands[1]))
        case "/":
            return multiply(operands[0], reciprocal(operands[1]))
        case "^":
            return power(*operands)
        case "neg":
            return negate(operands[0])
        case "list":
            return hull(operands)
    return function(name, operands[0])
