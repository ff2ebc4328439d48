"""The signs of the Taylor coefficients of a formula in z, the `Hole`.

A formula *rises* (1) if no coefficient after the constant one is negative, and *falls* (-1) if none is
positive; 0 stands for a constant and None for anything else. A function is composed only with a series that
stays within its radius at z = bound, so a formula with a trend also converges on all of |z| ≤ bound.
"""

from __future__ import annotations

import math

from kerndsl.analysis import intervals
from kerndsl.analysis.arithmetic import leaves
from kerndsl.analysis.bounds import Scope
from kerndsl.catalog import NON_NEGATIVE, POSITIVE, Domain
from kerndsl.language import nodes as n

Trend = int | None

# The functions whose Taylor coefficients are all non-negative, with their radius of convergence.
RADIUS = dict.fromkeys(("exp", "expm1", "sinh", "cosh", "i0", "i1"), math.inf) | {
    "tan": math.pi / 2,
    "sec": math.pi / 2,
    "arcsin": 1.0,
    "arctanh": 1.0,
}
_EVEN = ("cosh", "i0", "sec")
_ROUNDING = 1 + 1e-12  # a bound that is reached must clear the radius by more than rounding
_ONE = n.Number(1.0)


def _times(*trends: Trend) -> Trend:
    return None if None in trends else math.prod(trend or 0 for trend in trends)


def _agreed(*trends: Trend) -> Trend:
    """The trend of a sum."""
    moving = set(trends) - {0}
    return None if len(moving) > 1 else moving.pop() if moving else 0


class Taylor:
    """The series of formulas on 0 ≤ z ≤ the upper end of `variance`."""

    def __init__(self, scope: Scope, variance: Domain) -> None:
        reached = variance.high_closed or variance.high <= 0
        top = max(variance.high, 0.0) * (_ROUNDING if reached else 1)
        self.scope = scope.with_hole(Domain(0, top, True, reached))
        self._origin = scope.with_hole(intervals.point(0))
        self._trends: dict[n.Expr, Trend] = {}

    def is_non_negative(self, f: n.Expr) -> bool:
        """Whether no coefficient is negative."""
        return self._sign(f) == 1

    def is_exponential(self, f: n.Expr) -> bool:
        """Whether f is the exponential of a rising series, as each positive power of it then is."""
        return self._log_trend(f) in (0, 1)

    def _sign(self, f: n.Expr) -> Trend:
        """The sign that all the coefficients share, the constant one included."""
        trend = self._trend(f)
        if trend is None or trend == 0:
            return None if trend is None else self._origin.sign(f)
        return trend if self._origin.stays(f, NON_NEGATIVE if trend > 0 else intervals.NON_POSITIVE) else None

    def _within(self, g: n.Expr, radius: float) -> Trend:
        """The sign of a series that can go into a function of this radius."""
        return self._sign(g) if self.scope.stays(g, Domain(-radius, radius)) else None

    def _trend(self, f: n.Expr) -> Trend:
        if f not in self._trends:
            if not any(isinstance(leaf, n.Hole) for leaf in leaves(f)):
                self._trends[f] = 0 if self.scope.is_defined(f) else None
            elif (trend := self._by_parts(f)) is not None:
                self._trends[f] = trend
            else:
                self._trends[f] = 1 if self._log_by_parts(f) == 1 else None
        return self._trends[f]

    def _by_parts(self, f: n.Expr) -> Trend:
        trend, sign, scope = self._trend, self._sign, self.scope
        match f:
            case n.Hole():
                return 1
            case n.Call("+", operands):
                return _agreed(*map(trend, operands))
            case n.Call("-", (a, b)):
                return _agreed(trend(a), _times(-1, trend(b)))
            case n.Call("neg", (a,)):
                return _times(-1, trend(a))
            case n.Call("*", (a, b)):
                if trend(a) == 0 or trend(b) == 0:
                    return _times(sign(a), trend(b)) if trend(a) == 0 else _times(trend(a), sign(b))
                return _times(sign(a), sign(b))
            case n.Call("/", (a, b)) if trend(b) == 0:
                return _times(trend(a), sign(b)) if scope.is_nonzero(b) else None
            case n.Call("/", (a, b)) if self._log_trend(b) == -1:
                return sign(a)
            case n.Call("/", (a, b)) if trend(b) == 1 and scope.stays(b, intervals.NEGATIVE):
                return _times(-1, sign(a))
            case n.Call("^", (a, p)) if trend(p) == 0:
                whole = intervals.whole_number(scope.range(p))
                if whole is not None and whole >= 0 and (shared := sign(a)) is not None:
                    return shared**whole if whole else 0
                # 1 - (1 - z)ᵖ has no negative coefficient for 0 ≤ p ≤ 1.
                concave = scope.stays(p, Domain(0, 1, True, True))
                return -1 if concave and trend(a) == -1 and scope.stays(a, POSITIVE) else None
            case n.Call("sqrt", (a,)):
                return trend(n.Call("^", (a, n.Number(0.5))))
            case n.Call("log", (a,)):
                return self._log_trend(a)
            case n.Call("log1p", (a,)):
                return self._log_trend(n.Call("+", (_ONE, a)))
            case n.Call("exp" | "expm1", (a,)):
                return 1 if trend(a) == 1 else None
            case n.Call("arccos", (a,)):
                return _times(-1, self._within(a, 1))
            case n.Call(name, (a,)) if name in RADIUS:
                shared = self._within(a, RADIUS[name])
                return _times(shared, shared) if name in _EVEN else shared
        return None

    def _log_trend(self, f: n.Expr) -> Trend:
        """The trend of log f, for a positive f."""
        trend = self._trend(f)
        # -log(1 - z) has no negative coefficient.
        if trend in (0, -1) and self.scope.stays(f, POSITIVE):
            return trend
        return self._log_by_parts(f)

    def _log_by_parts(self, f: n.Expr) -> Trend:
        log = self._log_trend
        match f:
            case n.Call("exp", (a,)):
                return self._trend(a)
            case n.Call("*", operands):
                return _agreed(*map(log, operands))
            case n.Call("/", (a, b)):
                return _agreed(log(a), _times(-1, log(b)))
            case n.Call("sqrt", (a,)):
                return log(a)
            case n.Call("^", (a, p)) if self._trend(p) == 0:
                return _times(log(a), self._sign(p))
            case n.Call("^", (c, a)) if log(c) == 0:
                return _times(self._trend(a), self.scope.sign(n.Call("-", (c, _ONE))))
            case n.Call("cos" | "sec" as name, (a,)) if self._within(a, math.pi / 2) is not None:
                return 1 if name == "sec" else -1  # log sec is the integral of tan
        return None
