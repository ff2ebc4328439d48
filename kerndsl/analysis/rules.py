"""The rules by which a kernel is positive semidefinite (PSD), one for each kind of node."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from kerndsl.analysis.arithmetic import value_of
from kerndsl.analysis.bounds import Scope
from kerndsl.analysis.facts import indivisible_part, variance
from kerndsl.analysis.layout import narrowest
from kerndsl.analysis.motions import is_unbound
from kerndsl.analysis.series import Taylor
from kerndsl.analysis.smoothness import roughness
from kerndsl.analysis.symmetry import Doubt, malformed, prove_split
from kerndsl.analysis.verdict import Gap, Step
from kerndsl.catalog import NON_NEGATIVE, REAL, Domain
from kerndsl.language import arithmetic
from kerndsl.language import nodes as n
from kerndsl.language.parameters import values

# The nodes that keep a kernel PSD whatever it is.
_KEEPS = {
    n.Columns: ("columns", "a PSD kernel of some of the columns"),
    n.Warp: ("warp", "a PSD kernel of new columns"),
    n.Sphere: ("sphere", "a PSD kernel of points in space, taken on the sphere"),
    n.Normalize: ("normalize", "a PSD kernel rescaled by its own deviations"),
    n.Pin: ("pin", "a pin does not change the kernel"),
}
_CONFINE = "Confine the parameters with bounded(...) or fixed(...)."


class Assumption(NamedTuple):
    node: n.AssumePSD
    width: int | None
    gaps: list[Gap]


@dataclass
class Prover:
    """Applies the rules, and gathers what they leave open."""

    gaps: list[Gap] = field(default_factory=list)
    assumptions: list[Assumption] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)

    def prove(self, node: n.Node, scope: Scope) -> Step:
        match node:
            case n.Base():
                return self._base(node, scope)
            case n.Sum(terms):
                return Step("sum", node, "a sum of PSD kernels", tuple(self.prove(t, scope) for t in terms))
            case n.Product(factors):
                premises = tuple(self.prove(factor, scope) for factor in factors)
                return Step("product", node, "a product of PSD kernels (Schur)", premises)
            case n.Rescaling():
                return Step("rescaling", node, "h(x) h(x') is PSD for any real h")
            case n.Named(inner):
                return self.prove(inner, scope)
            case n.AssumePSD():
                return self._assume(node, scope)
        assert isinstance(node, n.Wrapper)
        premise = self.prove(node.inner, scope.under(node))
        match node:
            case n.Scale():
                step = self._scale(node, scope)
            case n.Power():
                step = self._power(node, scope)
            case n.Series(inner, n.Call("^", (n.Hole(), n.Number(exponent)))):
                step = self._power(n.Power(inner, exponent, span=node.span), scope)
            case n.Series():
                step = self._series(node, scope)
            case n.Diff():
                step = self._diff(node, scope)
            case n.Harmonic():
                step = self._split(node, scope)
            case _:
                rule, reason = _KEEPS[type(node)]
                step = Step(rule, node, reason)
        return Step(step.rule, node, step.reason, (premise, *step.premises))

    def _open(self, node: n.Node, *gaps: Gap) -> Step:
        self.gaps += gaps
        return Step("unknown", node, f"not proved: {gaps[0].cause}")

    def _base(self, base: n.Base, scope: Scope) -> Step:
        for argument, formula in zip(base.entry.arguments, base.arguments, strict=True):
            if not scope.always(formula, argument.domain):
                cause = f"the {argument.name} of {base.entry.name} is not proved to stay in {argument.domain}"
                place = formula if formula.span else base
                return self._open(
                    base, Gap(place, cause, _CONFINE, _holds_now(formula, argument.domain, scope))
                )
        return Step("catalog", base, "a kernel of the catalog, with its arguments in range")

    def _scale(self, node: n.Scale, scope: Scope) -> Step:
        if scope.always(node.factor, NON_NEGATIVE):
            return Step("scale", node, "a PSD kernel times a number that is never negative")
        if _holds_now(node.factor, NON_NEGATIVE, scope):
            cause = "the factor of a kernel is not proved to stay at or above 0"
            return self._open(node, Gap(node, cause, f"{_CONFINE} A square or exp(...) is never negative."))
        if not _holds_now(node.factor, REAL, scope):
            return self._open(
                node, Gap(node, "the factor of a kernel is not a finite number", _CONFINE, False)
            )
        cause = "a difference or a negative multiple of kernels need not be positive semidefinite"
        return self._open(node, Gap(node, cause, "Add kernels, and scale them by positive numbers."))

    def _power(self, node: n.Power, scope: Scope) -> Step:
        p = node.exponent
        if p < 0 or not math.isfinite(p):
            cause = f"a kernel need not stay positive semidefinite under the power {p:g}"
            return self._open(node, Gap(node, cause, "Use a positive power."))
        if float(p).is_integer():
            return Step("power", node, "a whole power of a PSD kernel is a product")
        match indivisible_part(node.inner, scope):
            case None:
                return Step("real power", node, "a positive power of an infinitely divisible kernel")
            case n.Sum() as part:
                what, remedy = "a sum", "Use an integer power, or take the power of each term."
            case n.Rescaling() as part:
                what, remedy = (
                    "a Rescaling that may change sign",
                    "Use an integer power, or a formula that is positive.",
                )
            case n.Base(entry) as part:
                what, remedy = (
                    entry.name,
                    "Use an integer power; only an infinitely divisible kernel takes any.",
                )
            case part:
                what, remedy = "this kernel", "Use an integer power, or take the power further inside."
        cause = f"{what} need not stay positive semidefinite under the power {p:g}"
        return self._open(node, Gap(part if part.span else node, cause, remedy))

    def _series(self, node: n.Series, scope: Scope) -> Step:
        bound = variance(node.inner, scope)
        if Taylor(scope, bound).is_non_negative(node.formula):
            reach = f"where |k| ≤ k(x, x) ≤ {bound.high:g}" if bound.high < math.inf else "everywhere"
            return Step("series", node, f"a power series with no negative coefficient, convergent {reach}")
        if bound.low == bound.high and not _is_finite_at(node.formula, bound.high, scope):
            cause = f"this function has no finite value at k(x, x) = {bound.high:g}"
            return self._open(node, Gap(node, cause, "Scale the kernel down.", assumable=False))
        if not Taylor(scope, Domain(0, 1e-100, True, True)).is_non_negative(node.formula):
            cause = "this function of a kernel is not proved to have only non-negative Taylor coefficients"
            remedy = "exp, sinh, cosh, c^k with c ≥ 1, 1 / (1 - c * k) and -log(1 - c * k) have them."
        else:
            top = f"may reach {bound.high:g}" if bound.high < math.inf else "has no proved bound"
            cause = f"this series is not proved to converge, because k(x, x) {top}"
            remedy = f"{_CONFINE} Or scale the kernel down, or normalize it."
        return self._open(node, Gap(node, cause, remedy))

    def _diff(self, node: n.Diff, scope: Scope) -> Step:
        if (layout := narrowest(node, scope.parameters, scope.width)) is None:
            return self._open(node, _misfit(node))
        # Provisional positions need not be the ones that the ranges belong to.
        if gaps := roughness(layout.tree, scope if layout.tree == node else scope.anywhere(), layout.width):
            return self._open(node, *gaps)
        return Step("diff", node, "the covariance of a mean-square derivative, which the process has")

    def _split(self, node: n.Harmonic, scope: Scope) -> Step:
        # On one column every kernel would pass for isotropic.
        least = 2 if any(map(is_unbound, node.maps)) else 1
        layout = narrowest(node, scope.parameters, scope.width, least) or narrowest(
            node, scope.parameters, scope.width
        )
        if layout is None:
            return self._open(node, _misfit(node))
        assert isinstance(layout.tree, n.Harmonic)
        if fault := malformed(layout.tree, scope.parameters, layout.width):
            return self._open(node, Gap(node, *fault, assumable=False))
        steps, doubts = prove_split(node, layout, scope.parameters)
        if doubts:
            self.doubts += doubts
            return self._open(node, *(doubt.gap for doubt in doubts))
        what = "a split" if node.part is None else "a part of a split"
        return Step("hkd", node, f"{what} into PSD parts that sum to the kernel", tuple(steps))

    def _assume(self, node: n.AssumePSD, scope: Scope) -> Step:
        outside, self.gaps = self.gaps, []
        premise = self.prove(node.inner, scope)
        assumed = [gap for gap in self.gaps if gap.assumable]
        self.gaps = outside + [gap for gap in self.gaps if not gap.assumable]
        if not assumed:
            return premise
        self.assumptions.append(Assumption(node, scope.width, assumed))
        return Step("assumed", node, "assumed, and no counterexample was found", (premise,))


def _holds_now(formula: n.Expr, domain: Domain, scope: Scope) -> bool:
    return bool(domain.contains(value_of(formula, scope.parameters)).all())


def _is_finite_at(formula: n.Expr, z: float, scope: Scope) -> bool:
    return bool(REAL.contains(arithmetic.value_of(formula, values(scope.parameters), lambda _: z)).all())


def _misfit(node: n.Node) -> Gap:
    cause = "no number of columns fits all the parts of this kernel"
    return Gap(node, cause, "Check its column numbers, lists of lengthscales and uses of a bare x.", False)
