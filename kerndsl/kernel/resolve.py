"""A tree against the columns of some data: names and ranges become positions, and `ard` a vector."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kerndsl.analysis.layout import check_columns, count, inner_width
from kerndsl.data import Kind
from kerndsl.data.schema import listing
from kerndsl.data.table import TEXT_REMEDY
from kerndsl.errors import DataError
from kerndsl.language import describe
from kerndsl.language import nodes as n
from kerndsl.language.parameters import Parameters
from kerndsl.language.scope import suggestion
from kerndsl.numerics import float64


class Source(NamedTuple):
    """A column as some node sees it. One that a map has made has no position in the data."""

    position: int | None
    name: str | None
    kind: Kind


@dataclass(frozen=True)
class Resolution:
    """All that depends on the columns and not on the rows or on the parameters' values."""

    tree: n.Node
    # The data's columns that are read, and those among them that are read only as labels.
    used: tuple[int, ...]
    labels: frozenset[int]
    # The number of columns that each `ard` is spread over.
    ard: dict[str, int]
    needs_axes: bool
    has_levels: bool


def resolve(
    tree: n.Node, parameters: Parameters, names: Sequence[str] | None, kinds: Sequence[Kind]
) -> Resolution:
    resolver = _Resolver(parameters)
    sources = [Source(i, names[i] if names else None, kind) for i, kind in enumerate(kinds)]
    resolved = resolver.node(tree, sources)
    check_columns(resolved, parameters, len(kinds))
    parts = list(n.walk(resolved))
    return Resolution(
        resolved,
        tuple(sorted(resolver.numbers | resolver.labels)),
        frozenset(resolver.labels - resolver.numbers),
        resolver.ard,
        any(isinstance(part, n.Pca) and part.axes is None for part in parts),
        any(isinstance(part, n.Base) and part.entry.levels for part in parts),
    )


def _called(source: Source) -> str:
    if source.position is None:
        return "a column that a map has made"
    return f"column {source.position if source.name is None else repr(source.name)}"


def _position(column: Any, sources: Sequence[Source], syntax: n.Syntax) -> int:
    if isinstance(column, int):
        if not -len(sources) <= column < len(sources):
            cause = f"there is no column {column} among {count(len(sources))}"
            raise DataError(cause, "Columns count from 0, within any outer selection.", syntax.span)
        return column % len(sources)
    names = [source.name for source in sources]
    if len({source.position for source in sources if source.name == column}) > 1:
        raise DataError(f"more than one column is called {column!r}", "Give each its own name.", syntax.span)
    if column in names:
        return names.index(column)
    if any(names):
        remedy = suggestion(column, filter(None, names)) + f"The columns here are {listing(names)}."
    elif sources[0].position is None:
        remedy = "The columns that warp and sphere make have no names; select by position."
    else:
        remedy = "Only a data frame has named columns; select from an array by position."
    raise DataError(f"there is no column {column!r}", remedy, syntax.span)


def _positions(columns: Sequence[Any], sources: Sequence[Source], syntax: n.Syntax) -> tuple[int, ...]:
    chosen: list[int] = []
    for column in columns:
        if not isinstance(column, n.ColumnRange):
            chosen.append(_position(column, sources, syntax))
            continue
        found = range(len(sources))[column.start : column.stop : column.step]
        if not found or max(abs(column.start or 0), abs(column.stop or 0)) > len(sources):
            cause = f"this range {'runs past' if found else 'selects none of'} the {count(len(sources))}"
            raise DataError(
                cause, "A range a:b takes the positions from a up to, but not including, b.", syntax.span
            )
        chosen.extend(found)
    if isinstance(syntax, n.CyclicMap) and len(set(chosen)) < len(chosen):
        raise DataError("this map names a column twice", "Name each once.", syntax.span)
    return tuple(chosen)


def _check_row_function(formula: n.RowFunction, width: int) -> None:
    """Catch what JAX lets pass: it clamps an index that is out of range, and drops an imaginary part."""

    def result(row: Any) -> Array:
        return jnp.asarray(formula.function(row))

    with float64(), np.errstate(all="ignore"):
        if jax.eval_shape(result, jax.ShapeDtypeStruct((width,), np.float64)).dtype.kind == "c":
            cause = f"the function {formula.name} returns complex numbers"
            raise DataError(cause, "Make it return real ones.", formula.span)
        try:
            jax.eval_shape(lambda: result(np.ones(width)))
        except IndexError:
            cause = f"the function {formula.name} reads past the end of a row of {count(width)}"
            raise DataError(
                cause, "Columns count from 0, within any outer selection.", formula.span
            ) from None
        except Exception:  # it needs a JAX array, for `.at` perhaps, and with one it has just worked
            return


class _Resolver:
    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        self.numbers: set[int] = set()
        self.labels: set[int] = set()
        self.ard: dict[str, int] = {}

    def node(self, node: n.Node, sources: Sequence[Source]) -> n.Node:
        match node:
            case n.Base():
                self._base(node, sources)
                return node
            case n.Sum() | n.Product():
                return n.map_children(node, lambda part: self.node(part, sources))
            case n.Rescaling(formula):
                return replace(node, formula=self._formula(formula, sources)[0])
            case n.Columns(inner, selection):
                chosen = _positions(selection, sources, node)
                return replace(node, inner=self.node(inner, [sources[i] for i in chosen]), selection=chosen)
            case n.Warp(inner, formulas):
                resolved, made = zip(
                    *(self._formula(f, sources, several=True) for f in formulas), strict=True
                )
                inner = self.node(inner, [source for group in made for source in group])
                return replace(node, inner=inner, formulas=resolved)
            case n.Sphere(inner):
                self._read(sources, node)
                return replace(node, inner=self.node(inner, [Source(None, None, "number")] * 3))
            case n.Diff(_, column):
                node = replace(node, column=(position := _position(column, sources, node)))
                self._read([sources[position]], node)
            case n.Harmonic(_, maps):
                node = replace(node, maps=tuple(self._map(cyclic, sources) for cyclic in maps))
            case n.Scale(_, factor):
                self._needs_a_date(factor, sources)
            case n.Pin():
                self._pin(node, len(sources))
        assert isinstance(node, n.Wrapper), node
        return replace(node, inner=self.node(node.inner, sources))

    def _read(self, sources: Sequence[Source], syntax: n.Syntax) -> None:
        """Record that these columns are read as numbers."""
        for source in sources:
            if source.kind == "text":
                reader = describe(syntax, self.parameters)
                cause = f"{_called(source)} holds text or categories, and {reader} needs numbers"
                raise DataError(cause, TEXT_REMEDY, syntax.span)
        self.numbers.update(source.position for source in sources if source.position is not None)

    def _base(self, base: n.Base, sources: Sequence[Source]) -> None:
        if base.entry.reads == "numbers":
            self._read(sources, base)
        elif base.entry.reads == "labels":
            self.labels.update(source.position for source in sources if source.position is not None)
        for formula in base.arguments:
            self._needs_dates(formula, sources)
            if not (isinstance(formula, n.Param) and self.parameters[formula.key].ard):
                continue
            if (other := self.ard.setdefault(formula.key, len(sources))) != len(sources):
                cause = f"this 'ard' is shared between {count(other)} and {count(len(sources))}"
                raise DataError(cause, "Give each selection of columns its own.", formula.span)

    def _unit(self, formula: n.Expr) -> str | None:
        units = (
            self.parameters[part.key].unit if isinstance(part, n.Param) else getattr(part, "unit", None)
            for part in n.walk(formula)
        )
        return next(filter(None, units), None)

    def _needs_dates(self, formula: n.Expr, sources: Sequence[Source]) -> None:
        """Each column that a time applies to must be a date: all of them, or in a list its own."""
        if (unit := self._unit(formula)) is None:
            return
        if isinstance(formula, n.Call) and formula.name == "list" and len(formula.operands) == len(sources):
            for item, source in zip(formula.operands, sources, strict=True):
                self._needs_dates(item, [source])
            return
        keys = (part.key for part in n.walk(formula) if isinstance(part, n.Param))
        unitless = {index for key in keys for index in self.parameters[key].unitless}
        for index, source in enumerate(sources):
            if source.kind != "date" and index not in unitless:
                raise DataError(
                    f"the time unit '{unit}' is applied to {_called(source)}, which is not a date",
                    "Time units count days. Convert the column to dates, or write the number in its units.",
                    formula.span,
                )

    def _needs_a_date(self, formula: n.Expr, sources: Sequence[Source]) -> None:
        if all(source.kind != "date" for source in sources):
            self._needs_dates(formula, sources)

    def _formula(
        self, formula: n.Expr, sources: Sequence[Source], several: bool = False
    ) -> tuple[n.Expr, list[Source]]:
        """A formula of x with positions for its columns, and the columns that it makes."""
        read: list[Source] = []
        width = 1

        def visit(part: Any) -> Any:
            nonlocal width
            if isinstance(part, n.Input) and part.column is not None:
                position = _position(part.column, sources, part)
                read.append(sources[position])
                return replace(part, column=position)
            if isinstance(part, n.Input | n.RowFunction):
                read.extend(sources)
            if isinstance(part, n.RowFunction):
                width = inner_width(n.Warp(n.Sum(()), (part,)), len(sources))
                _check_row_function(part, len(sources))
                if width != 1 and not (width and several and part is formula):
                    cause = f"the function {part.name} returns {width} numbers for a row, and one is needed"
                    raise DataError(
                        cause, "Only a function that stands alone in warp may return more.", part.span
                    )
            return n.map_children(part, visit)

        resolved = visit(formula)
        self._read(read, formula)
        self._needs_a_date(formula, read)
        kind: Kind = "date" if any(source.kind == "date" for source in read) else "number"
        return resolved, [Source(None, None, kind)] * width

    def _map(self, cyclic: n.CyclicMap, sources: Sequence[Source]) -> n.CyclicMap:
        moved: Sequence[int] = range(len(sources))
        match cyclic:
            case n.Reflect(columns) | n.Permute(columns) if columns:
                cyclic = replace(cyclic, columns=(moved := _positions(columns, sources, cyclic)))
            case n.Rotate(_, plane):
                first, second = moved = _positions(plane, sources, cyclic)
                cyclic = replace(cyclic, plane=(first, second))
            case n.Shift(_, period, column):
                moved = _positions([column], sources, cyclic)
                self._needs_dates(period, [sources[moved[0]]])
                cyclic = replace(cyclic, column=moved[0])
            case n.Pca(_, n.Param(axes), n.Param(center)):
                self._expect(axes, (len(sources), len(sources)), "the axes of pca", cyclic)
                self._expect(center, (len(sources),), "the center of pca", cyclic)
        self._read([sources[i] for i in moved], cyclic)
        return cyclic

    def _pin(self, pin: n.Pin, width: int) -> None:
        for what, array in (("the landmarks", pin.landmarks), ("the frequencies", pin.frequencies)):
            if isinstance(array, n.Param):
                self._expect(array.key, (len(self.parameters[array.key].value), width), what, array)

    def _expect(self, key: str, shape: tuple[int, ...], what: str, syntax: n.Syntax) -> None:
        if (found := self.parameters[key].value.shape) != shape:
            remedy = "Give one column for each that the kernel sees there."
            raise DataError(
                f"{what}: shape {found} was given, and the data need {shape}", remedy, syntax.span
            )
