"""What can be checked only when a kernel meets its data."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from kerndsl.analysis import witness
from kerndsl.analysis.checker import require_psd
from kerndsl.analysis.inputs import Requirement, padded, requirements
from kerndsl.analysis.layout import Layout, check_columns
from kerndsl.catalog import REAL
from kerndsl.codegen import Covariance
from kerndsl.errors import DataError, PSDError
from kerndsl.language import describe
from kerndsl.language import nodes as n
from kerndsl.language.parameters import Parameters, values
from kerndsl.numerics import compiled, float64

_SAMPLED_SETS = 8


@dataclass(frozen=True)
class _Question:
    """A proof to redo, equal to another if all that the proof can depend on is."""

    tree: n.Node
    width: int
    facts: Hashable
    parameters: Parameters = field(compare=False)


@functools.lru_cache(maxsize=256)
def _reprove(question: _Question) -> None:
    require_psd(question.tree, question.parameters, question.width)


@functools.lru_cache(maxsize=4096)
def _kinds(tree: n.Node) -> frozenset[type]:
    return frozenset(map(type, n.walk(tree)))


def check_data(tree: n.Node, parameters: Parameters, points: np.ndarray) -> None:
    """Raise a `DataError` or a `PSDError` unless a proved and resolved tree is valid on these rows."""
    width, kinds = points.shape[1], _kinds(tree)
    check_columns(tree, parameters, width)
    # These proofs rest on the number and order of the columns, and on values that binding sets.
    if kinds & {n.Harmonic, n.Diff, n.Series, n.AssumePSD}:
        # Only the search under an assumption reads the values that training changes.
        facts = tuple(
            (
                key,
                p.domain,
                p.ard,
                p.value.shape,
                p.trainable,
                (p.trainable and n.AssumePSD not in kinds) or p.value.tobytes(),
            )
            for key, p in parameters.items()
        )
        _reprove(_Question(tree, width, facts, parameters))
    if not len(points):
        return
    for requirement in requirements(tree, parameters, points):
        if not (inside := requirement.domain.contains(requirement.values)).all():
            raise _outside(requirement, parameters, *np.argwhere(~inside)[0])
    if n.AssumePSD in kinds or _may_overflow(tree):
        _check_variances(tree, parameters, points)
    if n.AssumePSD in kinds:
        _check_sample(tree, parameters, points)


def _outside(requirement: Requirement, parameters: Parameters, row: int, column: int) -> DataError:
    syntax, value, domain = requirement.syntax, requirement.values[row, column], requirement.domain
    if isinstance(syntax, n.Sphere):
        cause = f"sphere needs latitudes in {domain}, but row {row} has {value:g}"
        remedy = "Give longitude first and latitude second, in degrees."
    elif isinstance(syntax, n.Base):
        cause = f"{syntax.entry.name} needs inputs in {domain}, but row {row} gives it {value:g}"
        remedy = "Select other columns, or bring them into range with warp(...)."
    else:
        cause = f"{describe(syntax, parameters)} is {value:g} at row {row}"
        remedy = "Change the formula so that it is finite on the data, or leave such rows out."
    return DataError(cause, remedy, syntax.span)


@functools.lru_cache(maxsize=4096)
def _may_overflow(tree: n.Node) -> bool:
    """Whether a series takes a kernel that grows with x, or a derivative is taken through a formula."""
    for node in n.walk(tree):
        if isinstance(node, n.Diff) and _kinds(node) & {n.Rescaling, n.Warp}:
            return True
        if isinstance(node, n.Series):
            bases = [part.entry for part in n.walk(node) if isinstance(part, n.Base)]
            if n.Rescaling in _kinds(node) or not all(entry.constant_variance for entry in bases):
                return True
    return False


_compiled_variances = compiled(Covariance.variance)


def _check_variances(tree: n.Node, parameters: Parameters, points: np.ndarray) -> None:
    with float64():
        variances = np.asarray(_compiled_variances(Covariance.of(tree, values(parameters)), padded(points)))
    if not (finite := REAL.contains(variances)).all():
        row = int(np.argmin(finite))
        remedy = "Scale the inputs down, or change the kernel so that it is finite on the data."
        raise DataError(f"the kernel's variance is {variances[row]:g} at row {row}", remedy, tree.span)


def _check_sample(tree: n.Node, parameters: Parameters, points: np.ndarray) -> None:
    """Try what was assumed on a few sets of the rows themselves."""
    chosen = np.random.default_rng(0).choice(
        len(points), min(len(points), _SAMPLED_SETS * witness.SET_SIZE), False
    )
    rows = np.resize(chosen, (_SAMPLED_SETS, witness.SET_SIZE))
    matrices, sizes = witness.grams(tree, parameters, points[rows])
    remedy = "Change the kernel inside assume_psd(...)."
    if not np.isfinite(matrices).all():
        group, i, j = np.argwhere(~np.isfinite(matrices))[0]
        cause = f"the kernel is {matrices[group, i, j]:g} between rows {rows[group, i]} and {rows[group, j]}"
        raise DataError(cause, remedy, tree.span)
    layout = Layout(tree, points.shape[1], ())
    if found := witness.indefinite(layout, points[rows], matrices, sizes, np.ones(rows.shape, bool)):
        raise PSDError(
            "the kernel is not positive semidefinite on these data", f"{found}\n{remedy}", tree.span
        )
