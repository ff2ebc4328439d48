"""Whether points lie where a kernel is defined: each base kernel's domain, and formulas that stay finite."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from kerndsl.analysis.arithmetic import leaves, value_of
from kerndsl.catalog import REAL, Domain
from kerndsl.codegen.formulas import new_columns
from kerndsl.language import nodes as n
from kerndsl.language.parameters import Parameters
from kerndsl.numerics import compiled, float64

LATITUDES = Domain(-90, 90, True, True)


class Requirement(NamedTuple):
    """`values`, with one row a point, must lie in `domain` for `syntax` to be defined."""

    syntax: n.Syntax
    values: np.ndarray
    domain: Domain


def _restricts(node: n.Node) -> bool:
    if isinstance(node, n.Base):
        return node.entry.inputs != REAL or node.entry.last_input is not None
    return isinstance(node, n.Rescaling | n.Warp | n.Sphere)


@functools.lru_cache(maxsize=4096)
def needs_points(node: n.Node) -> bool:
    """Whether some finite point could lie outside the kernel's domain."""
    return any(isinstance(part, n.Node) and _restricts(part) for part in n.walk(node))


def padded(points: np.ndarray) -> np.ndarray:
    """The points with columns first, and the last repeated up to a power of two so that few sizes compile."""
    spare = max(64, 1 << (len(points) - 1).bit_length()) - len(points)
    return np.pad(points, ((0, spare), (0, 0)), mode="edge").T


def _images(formula: n.RowFunction, x: Any) -> Array:
    return new_columns(formula, {}, x)


_compiled_images = compiled(_images, "formula")


def _columns(formula: n.Expr, parameters: Parameters, points: np.ndarray) -> np.ndarray:
    """The columns that a formula makes of the points."""
    if isinstance(formula, n.RowFunction):
        with float64():
            return np.asarray(_compiled_images(formula, padded(points)))[:, : len(points)].T
    if any(isinstance(leaf, n.RowFunction) for leaf in leaves(formula)):
        # Each operand becomes a column, of which the outermost operation is then a formula.
        assert isinstance(formula, n.Call)
        points = np.hstack([_columns(operand, parameters, points)[:, :1] for operand in formula.operands])
        formula = n.Call(formula.name, tuple(map(n.Input, range(points.shape[1]))))
    return np.broadcast_to(value_of(formula, parameters, points), len(points))[:, None]


def requirements(node: n.Node, parameters: Parameters, points: np.ndarray) -> Iterator[Requirement]:
    """All that a tree whose columns are positions asks of the points, outermost first."""
    if not needs_points(node):
        return
    match node:
        case n.Base(entry) if entry.last_input is not None:
            yield Requirement(node, points[:, :-1], entry.inputs)
            yield Requirement(node, points[:, -1:], entry.last_input)
        case n.Base(entry):
            yield Requirement(node, points, entry.inputs)
        case n.Sum(parts) | n.Product(parts):
            for part in parts:
                yield from requirements(part, parameters, points)
        case n.Rescaling(formula):
            yield Requirement(formula, _columns(formula, parameters, points)[:, :1], REAL)
        case n.Columns(_, selection):
            points = points[:, np.array(selection)]
        case n.Warp(_, formulas):
            images = [_columns(formula, parameters, points) for formula in formulas]
            yield from (Requirement(f, image, REAL) for f, image in zip(formulas, images, strict=True))
            points = np.hstack(images)
        case n.Sphere():
            yield Requirement(node, points[:, 1:], LATITUDES)
            with np.errstate(invalid="ignore"):
                lon, lat = points.T * (math.pi / 180)
                points = np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    if isinstance(node, n.Wrapper):
        yield from requirements(node.inner, parameters, points)


def admitted(node: n.Node, parameters: Parameters, points: np.ndarray) -> np.ndarray:
    """For each point, whether the kernel is defined there."""
    mask = np.ones(len(points), bool)
    for _, values, domain in requirements(node, parameters, points):
        mask &= domain.contains(values).all(axis=1)
    return mask
