"""How many columns a kernel can take, and a stand-in for its data while it has met none."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from kerndsl.analysis.arithmetic import leaves, value_of
from kerndsl.errors import DataError
from kerndsl.language import nodes as n
from kerndsl.language.parameters import Parameters
from kerndsl.numerics import float64

_WIDEST = 4096  # a stand-in has at most this many columns
_TRIES = 8


class Layout(NamedTuple):
    """A tree whose columns are positions among `width`, with the name that each position stands for."""

    tree: n.Node
    width: int
    names: tuple[str | None, ...]


def count(columns: float) -> str:
    return f"{columns:g} column{'s' * (columns != 1)}"


@functools.lru_cache(maxsize=256)
def _outputs(formula: n.RowFunction, width: int) -> int:
    try:
        with float64():
            row = jax.ShapeDtypeStruct((width,), np.float64)
            return jax.eval_shape(lambda x: jax.numpy.asarray(formula.function(x)), row).size
    except Exception as error:  # the user's function may raise anything
        reason = str(error).partition("\n")[0]
        cause = f"the function {formula.name} fails on a row of {count(width)}: {reason}"
        raise DataError(cause, "Write it with jax.numpy, as a function of one row.", formula.span) from None


def inner_width(node: n.Wrapper, width: int) -> int:
    """How many columns the node's inner kernel sees."""
    match node:
        case n.Columns(_, selection):
            return len(selection)
        case n.Warp(_, formulas):
            return sum(_outputs(f, width) if isinstance(f, n.RowFunction) else 1 for f in formulas)
    return 3 if isinstance(node, n.Sphere) else width


def _columns_named(syntax: n.Syntax) -> tuple[Any, ...]:
    match syntax:
        case n.Input(column) | n.Diff(_, column) | n.Shift(_, _, column):
            return () if column is None else (column,)
        case n.Columns(_, columns) | n.Reflect(columns) | n.Permute(columns) | n.Rotate(_, columns):
            return columns
    return ()


def check_columns(node: n.Node, parameters: Parameters, width: int) -> None:
    """Raise a `DataError` unless a tree whose columns are positions can take this many."""
    match node:
        case n.Base():
            _check_base(node, parameters, width)
        case n.Sum(parts) | n.Product(parts):
            for part in parts:
                check_columns(part, parameters, width)
        case n.Rescaling(formula):
            _check_formula(formula, width)
        case n.Warp(_, formulas):
            for formula in formulas:
                _check_formula(formula, width)
        case n.Sphere() if width != 2:
            cause = f"sphere takes 2 columns, longitude and latitude, but is given {count(width)}"
            raise DataError(cause, "Select them, as in sphere(k)[lon, lat].", node.span)
        case n.Harmonic(_, maps):
            for cyclic in maps:
                _check_positions(cyclic, width)
                if isinstance(cyclic, n.Pca) and (needed := _pca_width(cyclic, parameters, width)) != width:
                    cause = f"pca({cyclic.count}) needs {count(needed)}, but is given {count(width)}"
                    raise DataError(cause, "Use at most one reflection a column.", cyclic.span)
        case n.Columns() | n.Diff():
            _check_positions(node, width)
    if isinstance(node, n.Wrapper):
        check_columns(node.inner, parameters, inner_width(node, width))


def _pca_width(cyclic: n.Pca, parameters: Parameters, width: int) -> int:
    """That of its axes once they are set; until then, any that has an axis for each reflection."""
    if isinstance(cyclic.axes, n.Param) and (axes := parameters[cyclic.axes.key].value).ndim == 2:
        width = axes.shape[1]
    return max(width, cyclic.count)


def _check_positions(syntax: n.Syntax, width: int) -> None:
    for column in _columns_named(syntax):
        if not 0 <= column < width:
            cause = f"there is no column {column} among {count(width)}"
            raise DataError(cause, "Columns count from 0, within any outer selection.", syntax.span)


def _check_formula(formula: n.Expr, width: int) -> None:
    for leaf in leaves(formula):
        if isinstance(leaf, n.RowFunction):
            _outputs(leaf, width)
        elif leaf == n.Input() and width != 1:
            cause = f"a bare x needs 1 column, but is given {count(width)}"
            raise DataError(cause, "Choose one, as in x[0].", leaf.span)
        _check_positions(leaf, width)


def _check_base(base: n.Base, parameters: Parameters, width: int) -> None:
    entry = base.entry
    if width > (most := entry.max_columns(**base.structure)):
        cause = f"{entry.name} is valid on at most {count(most)}, but is given {count(width)}"
        raise DataError(
            cause, f"Select its columns, as in {entry.name}(...)[0], or multiply one a column.", base.span
        )
    if width < entry.min_columns:
        cause = f"{entry.name} needs at least {count(entry.min_columns)}, but is given {count(width)}"
        raise DataError(cause, entry.about, base.span)
    for argument, formula in zip(entry.arguments, base.arguments, strict=True):
        if argument.per_column and (shape := np.shape(value_of(formula, parameters))) not in ((), (width,)):
            cause = f"{entry.name} has {shape[0]} values of {argument.name}, but is given {count(width)}"
            raise DataError(cause, "Give one number, or one a column.", base.span)


@dataclass
class _Slot:
    name: str | None = None


def _position(column: Any, slots: list[_Slot]) -> Any:
    if isinstance(column, str):
        names = [slot.name for slot in slots]
        if column not in names and None not in names:
            raise DataError(f"no column is left for {column}")
        position = names.index(column if column in names else None)
        slots[position].name = column
        return position
    if column is not None and not -len(slots) <= column < len(slots):
        raise DataError(f"there is no column {column}")
    return column and column % len(slots)


def _positions(columns: tuple[Any, ...], slots: list[_Slot]) -> tuple[int, ...]:
    chosen: list[int] = []
    for c in columns:
        if not isinstance(c, n.ColumnRange):
            chosen.append(_position(c, slots))
        elif (c.stop or 0) <= len(slots) and (found := range(len(slots))[c.start : c.stop : c.step]):
            chosen.extend(found)
        else:
            raise DataError("the range runs past the columns")
    return tuple(chosen)


def _place(syntax: Any, slots: list[_Slot]) -> Any:
    """A copy with positions for columns; each new name takes the first position that has none."""
    match syntax:
        case n.Columns(inner, selection):
            chosen = _positions(selection, slots)
            return replace(syntax, selection=chosen, inner=_place(inner, [slots[i] for i in chosen]))
        case n.Warp(inner) | n.Sphere(inner):
            fresh = [_Slot() for _ in range(inner_width(syntax, len(slots)))]
            return n.map_children(syntax, lambda child: _place(child, fresh if child is inner else slots))
    syntax = n.map_children(syntax, lambda child: _place(child, slots))
    match syntax:
        case n.Input(column) | n.Diff(_, column) | n.Shift(_, _, column):
            return replace(syntax, column=_position(column, slots))
        case n.Reflect(columns) | n.Permute(columns):
            return replace(syntax, columns=_positions(columns, slots))
        case n.Rotate(_, (first, second)):
            return replace(syntax, plane=(_position(first, slots), _position(second, slots)))
    return syntax


def lay_out(node: n.Node, parameters: Parameters, width: int) -> Layout | None:
    """The kernel on this many columns, if it can take them."""
    slots = [_Slot() for _ in range(width)]
    try:
        tree = _place(node, slots)
        check_columns(tree, parameters, width)
    except DataError:
        return None
    return Layout(tree, width, tuple(slot.name for slot in slots))


def _likely_widths(node: n.Node, parameters: Parameters) -> Iterator[int]:
    names = set()
    for syntax in n.walk(node):
        for column in _columns_named(syntax):
            if isinstance(column, n.ColumnRange):
                yield from (abs(column.start or 0) + 1, abs(column.stop or 0))
            elif isinstance(column, str):
                names.add(column)
            else:
                yield max(column + 1, -column)
        match syntax:
            case n.Param(key):
                yield from parameters[key].value.shape
            case n.Call("list", items):
                yield len(items)
            case n.Pca(reflections):
                yield reflections
    yield len(names)


def narrowest(
    node: n.Node, parameters: Parameters, width: int | None = None, least: int = 1
) -> Layout | None:
    """The kernel on `width` columns or, where that is not known, on the fewest that it can take."""
    if width is not None:
        return lay_out(node, parameters, width)
    widths = sorted({1, 2, 3, *sorted(set(_likely_widths(node, parameters)))[-_TRIES:]})
    return next(filter(None, (lay_out(node, parameters, w) for w in widths if least <= w <= _WIDEST)), None)
