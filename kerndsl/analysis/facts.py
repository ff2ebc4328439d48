"""Small facts about kernels, each true for every trainable value."""

from __future__ import annotations

import math

from kerndsl.analysis import intervals
from kerndsl.analysis.arithmetic import leaves
from kerndsl.analysis.bounds import Scope
from kerndsl.analysis.series import Taylor
from kerndsl.catalog import CATALOG, NON_NEGATIVE, Domain, Entry
from kerndsl.language import nodes as n


def builtin_name(entry: Entry) -> str | None:
    """The entry's name, for identities that belong to one kernel; None if the catalog holds another by it."""
    return entry.name if CATALOG.get(entry.name) is entry else None


def argument(base: n.Base, name: str) -> n.Expr:
    return base.arguments[[a.name for a in base.entry.arguments].index(name)]


def is_stationary(node: n.Node) -> bool:
    """Whether the kernel is a function of x - x' alone. `White`, which goes by row, is not."""
    match node:
        case n.Base(entry):
            return entry.stationary
        case n.Sum(parts) | n.Product(parts):
            return all(map(is_stationary, parts))
        case n.Rescaling(formula):
            return not any(isinstance(leaf, n.Input | n.RowFunction) for leaf in leaves(formula))
        case n.Warp() | n.Sphere():
            return False
        case n.Harmonic(_, maps, part) if part is not None and not all(isinstance(m, n.Shift) for m in maps):
            return False
        case n.Wrapper(inner):
            return is_stationary(inner)
    raise TypeError(node)


def variance(node: n.Node, scope: Scope) -> Domain:
    """An interval that holds k(x, x) at every point."""
    match node:
        case n.Base():
            return _base_variance(node, scope)
        case n.Sum(terms):
            return intervals.call("+", [variance(term, scope) for term in terms])
        case n.Product(factors):
            return intervals.call("*", [variance(factor, scope) for factor in factors])
        case n.Rescaling(formula):
            return intervals.power(scope.range(formula), intervals.point(2))
        case n.Scale(inner, factor):
            return intervals.multiply(scope.range(factor), variance(inner, scope))
        case n.Power(inner, exponent):
            return intervals.power(variance(inner, scope), intervals.point(exponent))
        case n.Series(inner, formula):
            return scope.with_hole(variance(inner, scope)).range(formula)
        case n.Normalize(inner):
            return Domain(int(intervals.excludes_zero(variance(inner, scope))), 1, True, True)
        case n.Diff():
            return NON_NEGATIVE
        case n.Harmonic(inner, _, part) if part is not None:
            return intervals.hull([intervals.point(0), variance(inner, scope.under(node))])
        case n.Wrapper(inner):
            return variance(inner, scope.under(node))
    raise TypeError(node)


def _base_variance(base: n.Base, scope: Scope) -> Domain:
    entry, zero = base.entry, intervals.point(0)
    match builtin_name(entry):
        case "Constant":
            return scope.range(argument(base, "value"))
        case "Linear" if _is_uncentered(base, scope):
            return scope.squared_norm
        case "Polynomial" if _is_uncentered(base, scope):
            inner = intervals.add(scope.squared_norm, scope.range(argument(base, "offset")))
            return intervals.power(inner, intervals.point(base.structure["degree"]))
    if entry.variance == math.inf:
        return NON_NEGATIVE
    top = intervals.point(entry.variance)
    return top if entry.constant_variance else intervals.hull([zero, top])


def _is_uncentered(base: n.Base, scope: Scope) -> bool:
    return intervals.whole_number(scope.range(argument(base, "center"))) == 0


def indivisible_part(node: n.Node, scope: Scope) -> n.Node | None:
    """What keeps a valid kernel from being proved infinitely divisible (every positive power PSD), if any."""
    match node:
        case n.Base(entry):
            return None if entry.divisible else node
        case n.Product(parts) | n.Sum((_,) as parts):
            return next(filter(None, (indivisible_part(part, scope) for part in parts)), None)
        case n.Rescaling(formula):
            return node if scope.sign(formula) is None else None
        case n.Series(inner, formula):
            return None if Taylor(scope, variance(inner, scope)).is_exponential(formula) else node
        case n.Scale(_, factor) if not scope.stays(factor, NON_NEGATIVE):
            return node
        case n.Sum() | n.Diff() | n.Harmonic(part=tuple()) | n.Pin(size=int()):
            return node
        case n.Pin(landmarks=n.Param()) | n.Pin(frequencies=n.Param()):
            return node
        case n.Wrapper(inner):
            return indivisible_part(inner, scope.under(node))
    raise TypeError(node)
