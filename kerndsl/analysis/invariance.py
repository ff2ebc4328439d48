"""Proofs that a kernel does not change when its two points are moved.

The statement proved is a(left x, right x') = ± b(x, x'). It has two kernels because a map may exchange the
terms of a sum, and a sign because two factors may each change theirs.
"""

from __future__ import annotations

import math
from collections.abc import Hashable

import numpy as np

from kerndsl.analysis import motions
from kerndsl.analysis.arithmetic import columns_read, fixed_value, leaves, value_of
from kerndsl.analysis.facts import argument, builtin_name
from kerndsl.analysis.motions import ROUNDING, Motion, close, difference, is_orthogonal
from kerndsl.catalog import REAL, Entry
from kerndsl.language import nodes as n
from kerndsl.language.parameters import Parameters

Sign = int  # 1 or -1, and 0 where nothing is proved

# Symmetries that no fact of an entry states: functions of x·x', x·x and x'·x'; and kernels that are unchanged
# when one column changes sign in both points, or two change places.
_OF_INNER_PRODUCTS = ("ArcCosine", "NeuralNetwork", "FractionalBrownian")
_EVEN = ("Categorical", "Hermite")


def _unlabelled(node: n.Node) -> n.Node:
    while isinstance(node, n.Named | n.Pin | n.AssumePSD) or (
        isinstance(node, n.Harmonic) and node.part is None
    ):
        node = node.inner
    return node


def _flattened(node: n.Node, kind: type) -> list[n.Node]:
    node = _unlabelled(node)
    if isinstance(node, n.Sum | n.Product) and isinstance(node, kind):
        parts = node.terms if isinstance(node, n.Sum) else node.factors
        return [leaf for part in parts for leaf in _flattened(part, kind)]
    return [node]


def _is_signed_permutation(matrix: np.ndarray) -> bool:
    return is_orthogonal(matrix) and np.count_nonzero(matrix) == len(matrix)


def _is_uniform_permutation(matrix: np.ndarray) -> bool:
    """Whether it keeps the sum of the columns, or negates it."""
    return _is_signed_permutation(matrix) and abs(matrix.sum()) == len(matrix)


def _reads_labels(node: n.Node) -> bool:
    return any(isinstance(part, n.Base) and part.entry.reads == "labels" for part in n.walk(node))


def _on_sphere(motion: Motion) -> Motion | None:
    """What a motion of longitude and latitude does to the unit sphere."""
    if not close(np.abs(motion.matrix), np.eye(2)) or motion.offset[1] % 360:
        return None
    matrix = np.diag([1.0, *np.diag(motion.matrix)])
    matrix[:2] = motions.turn(math.radians(motion.offset[0] % 360)) @ matrix[:2]
    return Motion.of(matrix)


class Invariance:
    """Compares kernels whose columns are positions. `obstacle` is where the last proof stopped."""

    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        self.obstacle: n.Node | None = None
        self._exact = False

    def holds(self, node: n.Node, left: Motion, right: Motion, exact: bool) -> bool:
        """Whether k(left x, right x') = k(x, x') is proved for every trainable value.

        Labels must come out exactly equal, so only a map that is `exact`, free of rounding, may move them.
        """
        self.obstacle, self._exact = None, exact
        return self._compare(node, node, left, right) == 1

    def _compare(self, a: n.Node, b: n.Node, left: Motion, right: Motion) -> Sign:
        a, b = _unlabelled(a), _unlabelled(b)
        if type(a) is not type(b):
            return 0
        rest = Motion.rest(left.matrix.shape[1])
        if a is b and left.equals(rest) and right.equals(rest):
            return 1
        sign = self._by_kind(a, b, left, right)
        if not sign and self.obstacle is None and a is b:
            self.obstacle = a
        return sign

    def _by_kind(self, a: n.Node, b: n.Node, left: Motion, right: Motion) -> Sign:
        match a, b:
            case n.Base(entry), n.Base(other):
                return self._bases(a, b, left, right) if entry is other else 0
            case n.Sum(), _:
                signs = self._paired(_flattened(a, n.Sum), _flattened(b, n.Sum), left, right)
                return signs[0] if len(set(signs)) == 1 else 0
            case n.Product(), _:
                return math.prod(
                    self._paired(_flattened(a, n.Product), _flattened(b, n.Product), left, right)
                )
            case n.Rescaling(f), n.Rescaling(g):
                images = [self._induced((f,), (g,), motion) for motion in (left, right)]
                signs = [int(m.matrix[0, 0]) if m and _is_sign(m) else 0 for m in images]
                return math.prod(signs)
            case n.Wrapper(), n.Wrapper():
                return self._wrappers(a, b, left, right)
        return 0

    def _wrappers(self, a: n.Wrapper, b: n.Wrapper, left: Motion, right: Motion) -> Sign:
        def inner(one: Motion | None = left, other: Motion | None = right) -> Sign:
            return self._compare(a.inner, b.inner, one, other) if one and other else 0

        if isinstance(a, n.Warp | n.Sphere) and not self._exact and _reads_labels(a):
            return 0
        match a, b:
            case n.Scale(_, f), n.Scale(_, g) if self._identity(f) == self._identity(g):
                return inner()
            case n.Power(_, p), n.Power(_, q) if p == q:
                sign = inner()
                return sign ** int(p) if sign and float(p).is_integer() and p >= 0 else max(sign, 0)
            case n.Series(_, f), n.Series(_, g) if f == g:
                return max(inner(), 0)
            case n.Normalize(), _:
                if left.equals(right):
                    return max(inner(), 0)
                return inner() if inner(left, left) == inner(right, right) == 1 else 0
            case n.Columns(_, s), n.Columns(_, t):
                return inner(*(_selected(motion, np.array(s), np.array(t)) for motion in (left, right)))
            case n.Sphere(), _:
                return inner(_on_sphere(left), _on_sphere(right))
            case n.Warp(_, fs), n.Warp(_, gs):
                return inner(self._induced(fs, gs, left), self._induced(fs, gs, right))
            case n.Diff(_, i), n.Diff(_, j):
                # The direction of the derivative must go to itself, or to its opposite.
                axis = np.eye(len(left.matrix))[int(i)]
                images = [motion.matrix[:, int(j)] for motion in (left, right)]
                return inner() * math.prod(close(v, axis) - close(v, -axis) for v in images)
            case n.Harmonic(_, maps, part), n.Harmonic(_, others, other) if (maps, part) == (others, other):
                width = len(right.matrix)
                if right.matrix.shape == (width, width):
                    group = [g for cyclic in maps for g in motions.generators(cyclic, self.parameters, width)]
                    return inner() if all((g @ right).equals(right @ g) for g in group) else 0
        return 0

    def _paired(self, ours: list[n.Node], theirs: list[n.Node], left: Motion, right: Motion) -> list[Sign]:
        """The signs of a one-to-one matching, in which each part is first tried against itself."""
        if len(ours) != len(theirs):
            return [0]
        signs, free = [], dict(enumerate(theirs))
        for index, part in enumerate(ours):
            before = self.obstacle
            for other in sorted(free, key=lambda i: i != index):
                if sign := self._compare(part, free[other], left, right):
                    signs.append(sign)
                    del free[other]
                    self.obstacle = before
                    break
            else:
                return [0]
        return signs

    def _induced(self, fs: tuple[n.Expr, ...], gs: tuple[n.Expr, ...], motion: Motion) -> Motion | None:
        """The motion M of new columns for which f(motion x) = M g(x)."""
        width = len(motion.matrix)
        square = motion.matrix.shape == (width, width)
        if any(isinstance(leaf, n.RowFunction) for f in fs + gs for leaf in leaves(f)):
            return None
        if square and fs == gs and motion.keeps(set().union(*(columns_read(f, width) for f in fs))):
            return Motion.rest(len(fs))
        from kerndsl.analysis import identities

        return identities.induced_motion(fs, gs, motion, self.parameters)

    def _identity(self, formula: n.Expr) -> Hashable:
        """Equal for two arguments only if they are equal at every trainable value."""
        value = fixed_value(formula, self.parameters)
        return formula if value is None else (value.shape, value.tobytes())

    def _by_column(self, formula: n.Expr, width: int) -> list[Hashable]:
        """The same for each column's share of an argument: a float where it is fixed."""
        if isinstance(formula, n.Call) and formula.name == "list":
            return [self._by_column(item, 1)[0] for item in formula.operands]
        # `ard` is one number only until it meets the data.
        pending = any(
            (p := self.parameters[leaf.key]).ard and p.value.ndim == 0
            for leaf in leaves(formula)
            if isinstance(leaf, n.Param)
        )
        if not pending and (value := fixed_value(formula, self.parameters)) is not None:
            return np.broadcast_to(value, width).tolist()
        if pending or np.ndim(value_of(formula, self.parameters)):
            return [(formula, column) for column in range(width)]
        return [formula] * width

    def _arguments_follow(self, a: n.Base, b: n.Base, matrix: np.ndarray) -> bool:
        """Whether the arguments agree, across every two columns that the matrix joins."""
        rows, columns = np.nonzero(matrix)
        for spec, f, g in zip(a.entry.arguments, a.arguments, b.arguments, strict=True):
            if not spec.per_column:
                if self._identity(f) != self._identity(g):
                    return False
            elif not (a.entry.dot_product and spec.name == "center"):
                ours, theirs = self._by_column(f, len(matrix)), self._by_column(g, len(matrix))
                if len({*ours, *theirs}) > 1 and any(
                    ours[i] != theirs[j] for i, j in zip(rows, columns, strict=True)
                ):
                    return False
        return True

    def _bases(self, a: n.Base, b: n.Base, left: Motion, right: Motion) -> Sign:
        entry, matrix = a.entry, left.matrix
        if entry.reads in ("nothing", "rows"):
            return int(self._arguments_follow(a, b, np.eye(1)))
        width = len(matrix)
        if matrix.shape != (width, width) or not is_orthogonal(matrix) or not close(matrix, right.matrix):
            return 0
        if not self._arguments_follow(a, b, matrix):
            return 0
        lag, eye, name = difference(left.offset, right.offset), np.eye(width), builtin_name(entry)
        if close(matrix, eye) and not left.offset.any() and not right.offset.any():
            if not entry.dot_product:
                return 1
        elif not self._may_move(entry):
            return 0
        if name == "Periodic":
            turns = self._turns(a, lag)
            return int(_is_signed_permutation(matrix) and turns is not None and _are_whole(turns))
        if name == "Cosine":
            turns = self._turns(a, lag)
            if (
                not _is_uniform_permutation(matrix)
                or turns is None
                or not _are_whole(halves := 2 * turns.sum())
            ):
                return 0
            return -1 if round(halves) % 2 else 1
        if lag.any():
            return 0
        if entry.radial:
            return 1
        if entry.stationary:
            # Only a spectral mixture is known to treat its columns alike.
            exchanges = name == "SpectralMixture" and _is_uniform_permutation(matrix)
            return int(exchanges or close(matrix, eye) or close(matrix, -eye))
        if entry.dot_product or name in _OF_INNER_PRODUCTS:
            return int(self._keeps_center(a, b, left))
        return int(name in _EVEN and _is_signed_permutation(matrix) and not left.offset.any())

    def _may_move(self, entry: Entry) -> bool:
        """Whether a moved point is sure to be one that the kernel can take."""
        is_confined = entry.inputs != REAL or entry.last_input is not None or entry.levels is not None
        return not is_confined and (self._exact or entry.reads != "labels")

    def _turns(self, base: n.Base, lag: np.ndarray) -> np.ndarray | None:
        """The lag in periods, if the period is fixed wherever there is one."""
        periods = self._by_column(argument(base, "period"), len(lag))
        if any(gap and not isinstance(period, float) for gap, period in zip(lag, periods, strict=True)):
            return None
        return np.array([gap / period if gap else 0.0 for gap, period in zip(lag, periods, strict=True)])

    def _keeps_center(self, a: n.Base, b: n.Base, motion: Motion) -> bool:
        width = len(motion.matrix)
        if all(spec.name != "center" for spec in a.entry.arguments):
            return not motion.offset.any()
        ours, theirs = (self._by_column(argument(base, "center"), width) for base in (a, b))
        if ours == theirs and motion.keeps(set(range(width))):
            return True
        if not all(isinstance(value, float) for value in ours + theirs):
            return False
        return not difference(motion.matrix @ np.array(theirs), np.array(ours) - motion.offset).any()


def _are_whole(turns: np.ndarray) -> bool:
    return bool(np.all(np.abs(turns - np.round(turns)) <= np.minimum(ROUNDING * np.abs(turns), 1e-9)))


def _is_sign(motion: Motion) -> bool:
    return abs(motion.matrix[0, 0]) == 1 and not motion.offset.any()


def _selected(motion: Motion, ours: np.ndarray, theirs: np.ndarray) -> Motion | None:
    """The motion from one selection to another, unless it brings in a column from outside."""
    rows = motion.matrix[ours]
    if np.delete(rows, theirs, axis=1).any():
        return None
    if len(set(theirs)) == len(theirs):
        return Motion(rows[:, theirs], motion.offset[ours])
    # With a column selected twice, each copy must stay in its place.
    scales = rows[np.arange(len(ours)), ours]
    in_place = np.array_equal(ours, theirs) and np.count_nonzero(rows) == np.count_nonzero(scales)
    return Motion(np.diag(scales), motion.offset[ours]) if in_place else None
