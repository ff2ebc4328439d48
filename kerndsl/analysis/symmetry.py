"""The rule for `hkd`: the kernel is invariant, and as far as it can see the maps are cyclic and commute."""

from __future__ import annotations

from typing import NamedTuple

from kerndsl.analysis import motions
from kerndsl.analysis.arithmetic import fixed_value, value_of
from kerndsl.analysis.facts import builtin_name
from kerndsl.analysis.invariance import Invariance
from kerndsl.analysis.layout import Layout
from kerndsl.analysis.verdict import Gap, Step
from kerndsl.language import describe
from kerndsl.language import nodes as n
from kerndsl.language.parameters import Parameters

_PROVED = {
    "invariant": "moving both points leaves the kernel as it is",
    "cyclic": "a whole cycle changes nothing that the kernel sees",
    "commuting": "commutes with {other}, as far as the kernel sees",
}
_UNPROVED = {
    "invariant": "hkd needs a kernel that is invariant under {map} at every trainable value",
    "cyclic": "hkd needs a kernel that sees no change after a whole cycle of {map}, at every trainable value",
    "commuting": "hkd needs {map} and {other} to commute, as far as the kernel sees",
}


class Doubt(NamedTuple):
    """A condition that is not proved, in the form in which a pair of points could refute it."""

    gap: Gap
    layout: Layout
    condition: motions.Condition


def malformed(split: n.Harmonic, parameters: Parameters, width: int) -> tuple[str, str] | None:
    """The cause and remedy, if the maps or `part` of a split whose columns are positions make no sense."""
    for cyclic in split.maps:
        match cyclic:
            case n.Permute(columns) if sorted(columns) != list(range(len(columns))):
                return "permute must list the first columns, each once", "For example, permute([1, 2, 0])."
            case n.Rotate(_, (first, second)) if first == second:
                return "rotate needs a plane of two different columns", "For example, plane=[0, 1]."
            case n.Shift(_, period) if fixed_value(period, parameters) is None:
                return "the period of shift cannot be trained", "Write it as fixed(...)."
            case n.Pca(_, n.Expr() as axes):
                rows = value_of(axes, parameters)
                if rows.ndim != 2 or rows.shape[1] != width or not motions.is_orthogonal(rows.T):
                    return (
                        "the axes of pca are not orthonormal rows",
                        "Let k.bind(X) take them from the data.",
                    )
    orders = [order for cyclic in split.maps for order in n.orders(cyclic)]
    if split.part is None:
        return None
    if len(split.part) != len(orders):
        return (
            f"part has {len(split.part)} indices for {len(orders)} maps",
            "Give one a map; pca(J) counts as J.",
        )
    for index, order in zip(split.part, orders, strict=True):
        if not 0 <= index <= order // 2:
            return f"a map of order {order} has no part {index}", f"Its real parts are 0 to {order // 2}."
    return None


def prove_split(split: n.Harmonic, layout: Layout, parameters: Parameters) -> tuple[list[Step], list[Doubt]]:
    """The conditions that are proved, and those that are not. `layout` holds the split, resolved."""
    placed = layout.tree
    assert isinstance(placed, n.Harmonic)
    written = {id(cyclic): original for cyclic, original in zip(placed.maps, split.maps, strict=True)}
    invariance, steps, doubts = Invariance(parameters), {}, []
    for condition in motions.conditions(placed.maps, parameters, layout.width):
        maps = [written[id(cyclic)] for cyclic in condition.maps]
        words = {"map": describe(maps[0], parameters), "other": describe(maps[-1], parameters)}
        exact = all(isinstance(cyclic, n.Reflect | n.Permute) for cyclic in maps)
        if invariance.holds(placed.inner, condition.left, condition.right, exact):
            step = Step(condition.kind, maps[0], _PROVED[condition.kind].format(**words))
            steps[step] = step  # the reflections of one pca read as one step
            continue
        obstacle = invariance.obstacle or placed.inner
        cause = _UNPROVED[condition.kind].format(**words)
        gap = Gap(obstacle if obstacle.span else split, cause, _remedy(obstacle, condition))
        doubts.append(Doubt(gap, layout._replace(tree=placed.inner), condition))
    return list(steps), doubts


def _remedy(obstacle: n.Node, condition: motions.Condition) -> str:
    entry = obstacle.entry if isinstance(obstacle, n.Base) else None
    if condition.kind == "commuting":
        return "Use maps that act on different columns, or split by one of them."
    if condition.kind == "cyclic":
        if entry and builtin_name(entry) in ("Periodic", "Cosine"):
            return "Give the kernel a fixed(...) period that divides the period of shift."
        return "shift needs a kernel that repeats: Periodic or Cosine with a fixed period, or sphere."
    if entry and entry.radial:
        return "Use one lengthscale across the columns that the map mixes, and select all of them."
    if entry and entry.dot_product:
        return "Use a map that keeps inner products about the kernel's center."
    return "Make this part symmetric (tie the parameters of terms that change places), or move it out of hkd."
