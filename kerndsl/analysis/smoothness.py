"""Whether a process has the mean-square derivatives that `diff` takes."""

from __future__ import annotations

from kerndsl.analysis import intervals
from kerndsl.analysis.arithmetic import columns_read
from kerndsl.analysis.bounds import Scope
from kerndsl.analysis.facts import variance
from kerndsl.analysis.layout import inner_width
from kerndsl.analysis.verdict import Gap
from kerndsl.catalog import POSITIVE
from kerndsl.language import nodes as n

# For each derivative being taken, the columns along which it can move the point.
Directions = tuple[frozenset[int], ...]


def roughness(node: n.Node, scope: Scope, width: int, directions: Directions = ()) -> list[Gap]:
    """What keeps the derivatives from being proved to exist, in a tree whose columns are positions."""
    match node:
        case n.Base():
            return _of_base(node, directions)
        case n.Sum(parts) | n.Product(parts):
            return [gap for part in parts for gap in roughness(part, scope, width, directions)]
        case n.Rescaling(formula):
            return _of_formula(formula, scope, width, directions)
    assert isinstance(node, n.Wrapper)
    gaps: list[Gap] = []
    match node:
        case n.Diff(_, column):
            directions = (*directions, frozenset({int(column)}))
        case n.Columns(_, selection):
            directions = tuple(frozenset(i for i, c in enumerate(selection) if c in d) for d in directions)
        case n.Warp(_, formulas):
            gaps = [gap for formula in formulas for gap in _of_formula(formula, scope, width, directions)]
            reads = [columns_read(formula, width) for formula in formulas]
            if any(isinstance(formula, n.RowFunction) for formula in formulas):
                reads = [set(range(width))] * inner_width(node, width)
            directions = tuple(frozenset(i for i, read in enumerate(reads) if read & d) for d in directions)
        case n.Sphere():
            directions = tuple(d and frozenset(range(3)) for d in directions)
        case n.Harmonic(_, maps, tuple()) if not all(isinstance(m, n.Reflect | n.Shift) for m in maps):
            directions = tuple(d and frozenset(range(width)) for d in directions)
        case n.Power(_, exponent) if float(exponent).is_integer():
            pass
        case n.Normalize(inner) | n.Power(inner) if any(directions):
            if not intervals.inside(variance(inner, scope), POSITIVE):
                cause = "this has no derivative where k(x, x) = 0, and k(x, x) is not proved to stay above 0"
                gaps = [Gap(node, cause, "Add a positive constant to the kernel inside.")]
    return gaps + roughness(node.inner, scope.under(node), inner_width(node, width), directions)


def _of_base(base: n.Base, directions: Directions) -> list[Gap]:
    entry = base.entry
    needed = len(directions) if entry.reads == "rows" else sum(map(bool, directions))
    if needed <= (order := entry.derivatives(**base.structure)):
        return []
    has = (
        "no mean-square derivative"
        if order < 1
        else f"only {order:g} of the {needed} mean-square derivatives"
    )
    remedy = "Use a smoother kernel, such as Matern52 or RBF, or move this one outside diff."
    return [Gap(base, f"{entry.name} has {has} for diff to take", remedy, assumable=False)]


def _of_formula(formula: n.Expr, scope: Scope, width: int, directions: Directions) -> list[Gap]:
    if not any(direction & columns_read(formula, width) for direction in directions):
        return []
    if isinstance(formula, n.RowFunction):
        cause = f"the function {formula.name} cannot be proved differentiable"
        return [Gap(formula, cause, "Write it as a formula of x.")]
    if not isinstance(formula, n.Call):
        return []
    if not _is_smooth(formula, scope):
        cause = "this formula is not proved differentiable at every point"
        return [Gap(formula, cause, "Use a smooth one, such as sqrt(x^2 + 0.01) for abs(x).")]
    return [gap for operand in formula.operands for gap in _of_formula(operand, scope, width, directions)]


def _is_smooth(call: n.Call, scope: Scope) -> bool:
    """Whether the outermost operation is smooth wherever it is finite; data where it is not are refused."""
    first = call.operands[0]
    match call.name:
        case "abs":
            return scope.is_nonzero(first)
        case "sqrt":
            return scope.stays(first, POSITIVE)
        case "^":
            exponent = scope.range(call.operands[1])
            return (
                intervals.whole_number(exponent) is not None
                or exponent.high < 0
                or scope.stays(first, POSITIVE)
            )
        case "arcsin" | "arccos":
            return scope.stays(first, intervals.OPEN_UNIT)
    return True
