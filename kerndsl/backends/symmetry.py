"""The symmetry that an `hkd` declares, and which terms of the kernel are proved to share it.

The maps act on the columns that the `hkd` sees. Its *view* is the selections and input maps that lead there.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from jax import Array

from kerndsl.analysis import motions
from kerndsl.analysis.invariance import Invariance
from kerndsl.analysis.motions import Motion
from kerndsl.backends.base import Problem
from kerndsl.backends.cycles import Cycle, Rotation, Shift
from kerndsl.codegen import Covariance
from kerndsl.codegen.features import inner_columns
from kerndsl.codegen.frame import OPENING, peel, through
from kerndsl.language import nodes as n
from kerndsl.linalg.tiles import Rows
from kerndsl.numerics import compiled

# Outermost first, each around `OPENING`.
View = tuple[n.Columns | n.Warp | n.Sphere, ...]


def _reads_no_column(node: n.Node) -> bool:
    """Whether it is made of constants and `White` alone, and so is the same in any view."""
    match node:
        case n.Base(entry):
            return entry.reads in ("rows", "nothing")
        case n.Sum(parts) | n.Product(parts):
            return all(map(_reads_no_column, parts))
    return isinstance(node, n.Scale | n.Named | n.Power) and _reads_no_column(node.inner)


def inside(view: View, node: n.Node) -> n.Node | None:
    """The kernel as a function of the view's columns, if it is one."""
    if not view or _reads_no_column(node):
        return node
    match node:
        case n.Sum(parts) | n.Product(parts):
            found = tuple(filter(None, (inside(view, part) for part in parts)))
            return type(node)(found) if len(found) == len(parts) else None
        case n.Columns() | n.Warp() | n.Sphere():
            return (
                inside(view[1:], node.inner) if dataclasses.replace(node, inner=OPENING) == view[0] else None
            )
        case n.Wrapper() if not isinstance(node, n.Diff) and not getattr(node, "part", None):
            inner = inside(view, node.inner)
            return inner and dataclasses.replace(node, inner=inner)
    return None


def _splits(node: n.Node, view: View = ()) -> Iterator[tuple[View, n.Harmonic]]:
    if isinstance(node, n.Harmonic) and node.part is None:
        yield view, node
    if isinstance(node, n.Columns | n.Warp | n.Sphere):
        view = (*view, dataclasses.replace(node, inner=OPENING))
    for child in n.children(node):
        if isinstance(child, n.Node):
            yield from _splits(child, view)


@compiled
def _mapped(frame: Covariance, x: Array) -> Array:
    return through(frame.tree, frame.values, x)[1]


def seen_through(frame: n.Node, problem: Problem, points: np.ndarray) -> np.ndarray:
    """The rows as the kernel within the frame sees them, (columns, rows)."""
    if (layer := peel(frame)) is None:
        return np.ascontiguousarray(points.T)
    if isinstance(frame, n.Warp | n.Sphere):
        return np.asarray(_mapped(Covariance.of(frame, problem.values), Rows.of(points).x))[:, : len(points)]
    selection = list(frame.selection) if isinstance(frame, n.Columns) else slice(None)
    return seen_through(layer[1], problem, points[:, selection])  # type: ignore[index]


@dataclass(frozen=True, eq=False)
class Symmetry:
    """The maps of `split` on the `width` columns of `view`, of which the split sees those in `selection`."""

    problem: Problem
    split: n.Harmonic
    view: View
    width: int
    selection: tuple[int, ...]

    @staticmethod
    def of(nodes: Sequence[n.Node], problem: Problem, width: int) -> Symmetry | None:
        """The declared symmetry that the most terms share; of those, the largest, in the narrowest view."""
        ranked = [
            (sum(map(symmetry.holds, nodes)), symmetry.size, symmetry)
            for node in nodes
            for view, split in _splits(node)
            for symmetry in Symmetry._in_each_view(problem, split, view, width)
            if symmetry.size > 1 and symmetry.holds(node)
        ]
        return max(ranked, key=lambda found: found[:2])[2] if ranked else None

    @staticmethod
    def _in_each_view(problem: Problem, split: n.Harmonic, view: View, width: int) -> Iterator[Symmetry]:
        """A map of selected columns is also a map of all of them, which leaves the others alone."""
        widths = [width]
        for layer in view:
            widths.append(inner_columns(layer, problem.values, widths[-1]))
        selection = tuple(range(widths[-1]))
        yield Symmetry(problem, split, view, widths.pop(), selection)
        while view and isinstance(layer := view[-1], n.Columns):
            view, selection = view[:-1], tuple(int(layer.selection[i]) for i in selection)  # type: ignore[arg-type]
            if len(set(selection)) < len(selection):
                return
            yield Symmetry(problem, split, view, widths.pop(), selection)

    @property
    def frame(self) -> n.Node:
        return functools.reduce(
            lambda inner, layer: dataclasses.replace(layer, inner=inner), self.view[::-1], OPENING
        )

    @property
    def columns(self) -> np.ndarray | None:
        """The data's columns that the view consists of, unless it computes new ones."""
        columns = np.arange(self.problem.points.shape[1])
        for layer in self.view:
            if not isinstance(layer, n.Columns):
                return None
            columns = columns[np.array(layer.selection)]
        return columns

    @property
    def is_trained(self) -> bool:
        """Whether a trainable parameter moves the points that the maps act on."""
        keys = (part.key for part in n.walk(self.frame) if isinstance(part, n.Param))
        return any(self.problem.parameters[key].trainable for key in keys)

    @functools.cached_property
    def cycles(self) -> tuple[Cycle, ...]:
        found, at = list[Cycle](), self.selection
        for cyclic in self.split.maps:
            own = motions.generators(cyclic, self.problem.parameters, len(at))
            for motion, order in zip(map(self._lifted, own), n.orders(cyclic), strict=True):
                match cyclic:
                    case n.Shift(column=column) if motion.offset.any():
                        found.append(Shift(motion, order, at[int(column)]))
                    case n.Rotate(plane=(i, j)):
                        found.append(Rotation(motion, order, (at[int(i)], at[int(j)])))
                    case _:
                        found.append(Cycle(motion, order))
        return tuple(cycle for cycle in found if cycle.order > 1)

    @property
    def orders(self) -> tuple[int, ...]:
        return tuple(cycle.order for cycle in self.cycles)

    @property
    def size(self) -> int:
        return math.prod(self.orders)

    def _lifted(self, motion: Motion) -> Motion:
        matrix, offset = np.eye(self.width), np.zeros(self.width)
        matrix[np.ix_(self.selection, self.selection)] = motion.matrix
        offset[list(self.selection)] = motion.offset
        return Motion(matrix, offset)

    def within(self, node: n.Node) -> n.Node:
        """A term that `holds`, in the view's columns."""
        found = inside(self.view, node)
        assert found is not None
        return found

    def holds(self, node: n.Node) -> bool:
        """Whether the term meets the conditions of the split at every trainable value."""
        if (core := inside(self.view, node)) is None:
            return False
        while isinstance(core, n.Scale | n.Named):
            core = core.inner
        if _reads_no_column(core) or (core == self.split and self.selection == tuple(range(self.width))):
            return True  # the checker has proved the split itself
        invariance, parameters = Invariance(self.problem.parameters), self.problem.parameters
        return all(
            invariance.holds(
                core,
                self._lifted(condition.left),
                self._lifted(condition.right),
                exact=all(isinstance(cyclic, n.Reflect | n.Permute) for cyclic in condition.maps),
            )
            for condition in motions.conditions(self.split.maps, parameters, len(self.selection))
        )

    def mirror(self, node: n.Node, x: np.ndarray) -> Motion | None:
        """A reflection that reverses every map, leaves the kernel as it is, and comes near to keeping x.

        If it keeps one point of each orbit, k(Gx, x') = k(G⁻¹x, x') between those, and the blocks are real.
        """
        whole = rest = Motion.rest(self.width)
        for cycle in (cycle for cycle in self.cycles if cycle.order > 2):
            if (own := cycle.mirror(x)) is None:
                return None
            whole = own @ whole
        if whole is rest:
            return rest

        def reverses(cycle: Cycle) -> bool:
            mirrored = whole @ cycle.motion @ whole
            return (mirrored @ cycle.motion).equals(rest) or (
                cycle.order == 2 and mirrored.equals(cycle.motion)
            )

        proved = (
            (whole @ whole).equals(rest)
            and all(map(reverses, self.cycles))
            and Invariance(self.problem.parameters).holds(self.within(node), whole, whole, False)
        )
        return whole if proved else None
