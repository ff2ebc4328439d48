"""The points as each part of a kernel sees them, and the values that are taken from them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from kerndsl.analysis.inputs import padded
from kerndsl.codegen import Covariance
from kerndsl.codegen.evaluate import map_inputs
from kerndsl.errors import DataError
from kerndsl.language import Expression
from kerndsl.language import nodes as n
from kerndsl.language.parameters import Parameters, values
from kerndsl.language.settle import settle
from kerndsl.language.slots import literal, with_slots
from kerndsl.numerics import compiled, float64

_MEDIAN_ROWS = 1024  # the median distance is exact up to here, and beyond it taken on this many rows
_SORTED_ROWS = 1 << 17


class View(NamedTuple):
    """A node with its (rows, columns) points. Under `hkd` or `sphere` the columns are `isotropic`."""

    node: Any
    points: np.ndarray
    isotropic: bool


def views(
    node: n.Node, parameters: Parameters, points: np.ndarray, kind: type = n.Base, isotropic: bool = False
) -> Iterator[View]:
    """Each node of this kind in a resolved tree, in order, with the points that it sees."""
    if isinstance(node, kind):
        yield View(node, points, isotropic)
    match node:
        case n.Columns(_, selection):
            points = points[:, np.array(selection)]
        case n.Warp() | n.Sphere():
            # Only the map is compiled, so what stands inside it is left out.
            lowered = Covariance.of(replace(node, inner=n.Sum(())), values(parameters))
            with float64():
                points = np.asarray(_compiled_image(lowered, padded(points)))[:, : len(points)].T
            if not (finite := np.isfinite(points).all(axis=1)).all():
                remedy = "Change the formula so that it is finite on the data, or leave such rows out."
                raise DataError(f"this map is not finite at row {np.argmin(finite)}", remedy, node.span)
    for child in n.children(node):
        if isinstance(child, n.Node):
            yield from views(
                child, parameters, points, kind, isotropic or isinstance(node, n.Harmonic | n.Sphere)
            )


def _image(lowered: Covariance, x: Any) -> Array:
    assert isinstance(lowered.tree, n.Warp | n.Sphere)
    return map_inputs(lowered.tree, lowered.values, x)


_compiled_image = compiled(_image)


def lengthscales(points: np.ndarray, per_column: bool) -> np.ndarray:
    """The median non-zero distance; or one a column: its spread times that median of the scaled rows."""
    # Shifting first makes a constant column exactly 0, and dividing keeps squares from overflowing.
    shifted = points / 2 - points.min(axis=0) / 2
    reach = shifted.max(axis=0) if per_column else np.full(points.shape[1], shifted.max())
    varies = reach > 0
    scaled = shifted / np.where(varies, reach, 1)
    spread = np.where(varies, scaled.std(axis=0), 1) if per_column else np.ones(len(reach))
    with np.errstate(over="ignore"):
        scales = np.where(varies, 2 * spread * _median_distance(scaled / spread) * reach, 1)
    scales = np.minimum(scales, np.finfo(float).max)
    return scales if per_column else scales[0]


def _median_distance(points: np.ndarray) -> float:
    from scipy.spatial.distance import pdist

    if len(points) > _MEDIAN_ROWS:
        points = _spread_sample(points)
    distances = pdist(points)
    return float(np.median(distances[distances > 0])) if distances.any() else 1.0


def _spread_sample(points: np.ndarray) -> np.ndarray:
    """Rows at even ranks along a fixed direction, which the order of the rows does not change."""
    direction = np.random.default_rng(0).uniform(0.5, 1.5, points.shape[1])
    along = points @ direction
    rows = np.arange(len(points))
    if len(rows) > _SORTED_ROWS:
        # The two ends are kept, so that a few rows that differ from all the rest are not missed.
        drawn = np.random.default_rng(0).integers(len(rows), size=_SORTED_ROWS)
        rows = np.append(drawn, [along.argmin(), along.argmax()])
    ranks = np.linspace(0, len(rows) - 1, _MEDIAN_ROWS).round().astype(int)
    return points[rows[np.argsort(along[rows], kind="stable")[ranks]]]


def omitted_lengthscales(tree: n.Node, parameters: Parameters, points: np.ndarray) -> dict[str, np.ndarray]:
    """A value from the data for each omitted argument that is a distance."""
    found: dict[str, np.ndarray] = {}
    if not any(parameter.omitted for parameter in parameters.values()):
        return found
    # Terms that see the very same points share the work.
    known: dict[tuple[int, bool], tuple[np.ndarray, np.ndarray]] = {}
    for base, seen, isotropic in views(tree, parameters, points):
        for argument, formula in zip(base.entry.arguments, base.arguments, strict=True):
            if argument.role != "length" or not isinstance(formula, n.Param):
                continue
            if not (parameter := parameters[formula.key]).omitted:
                continue
            each = argument.per_column and not isotropic and seen.shape[1] > 1
            if (id(seen), each) not in known:
                known[id(seen), each] = seen, lengthscales(seen, each)
            value = known[id(seen), each][1]
            if parameter.ard:
                value = np.broadcast_to(value, seen.shape[1])
            if (earlier := found.setdefault(formula.key, value)).shape != value.shape:
                # A component that is used on selections of different widths can only have one number.
                found[formula.key] = np.exp(np.log(earlier).mean())
    return found


def with_principal_axes(source: Expression, resolved: n.Node, points: np.ndarray) -> Expression:
    """The source with the axes of each `pca` set from the points that its `hkd` sees."""
    seen = iter(list(views(resolved, source.parameters, points, n.Harmonic)))
    components: dict[str, n.Named] = {}

    def visit(syntax: Any) -> Any:
        if isinstance(syntax, n.Harmonic):
            own = next(seen).points
            syntax = replace(syntax, maps=tuple(_with_axes(cyclic, own) for cyclic in syntax.maps))
        syntax = n.map_children(syntax, visit) if isinstance(syntax, n.Node) else syntax
        return components.setdefault(syntax.name, syntax) if isinstance(syntax, n.Named) else syntax

    return settle(visit(with_slots(*source)))


def _with_axes(cyclic: n.CyclicMap, points: np.ndarray) -> n.CyclicMap:
    if not isinstance(cyclic, n.Pca) or cyclic.axes is not None:
        return cyclic
    center = points.mean(axis=0)
    centered = np.ldexp(points - center, -math.frexp(np.abs(points - center).max())[1])
    axes = np.linalg.eigh(centered.T @ centered)[1].T[::-1]
    # An eigenvector's sign is arbitrary, so each axis is made to point along its largest entry.
    axes = axes * np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])[:, None]
    return replace(cyclic, axes=literal(axes), center=literal(center))


def check_levels(tree: n.Node, parameters: Parameters, points: np.ndarray) -> None:
    """A kernel that indexes by label must have a level for each one."""
    for base, seen, _ in views(tree, parameters, points):
        if base.entry.levels is None:
            continue
        levels = base.entry.levels(**base.structure)
        if (outside := ((seen < 0) | (seen >= levels) | (seen % 1 != 0)).any(axis=1)).any():
            raise DataError(
                f"{base.entry.name} has {levels:g} levels, and row {np.argmax(outside)} fits none of them: "
                f"the column has {len(np.unique(seen))} different labels",
                f"Give it one level a label. Labels are text, or the integers from 0 to {levels - 1:g}.",
                base.span,
            )
