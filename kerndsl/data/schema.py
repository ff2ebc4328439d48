"""What was learned about the columns of some data, to be replayed on new rows."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kerndsl.data.table import Kind, Table
from kerndsl.errors import DataError

_HOLDS = {"number": "numbers", "date": "dates", "text": "text", "other": "other values"}


@dataclass(frozen=True)
class Schema:
    """The columns' names (None for an array) and kinds. A label's code is its place in its `categories`."""

    names: tuple[str, ...] | None
    kinds: tuple[Kind, ...]
    categories: tuple[tuple[str, ...], ...]

    @staticmethod
    def of(table: Table) -> Schema:
        """The table's columns, with no labels learned yet."""
        return Schema(table.names, table.kinds, ((),) * table.shape[1])

    def to_dict(self) -> dict[str, Any]:
        """Plain lists and strings, ready for JSON."""
        names = None if self.names is None else list(self.names)
        return {"names": names, "kinds": list(self.kinds), "categories": list(map(list, self.categories))}

    @staticmethod
    def from_dict(plain: Mapping[str, Any]) -> Schema:
        try:
            names = None if plain["names"] is None else tuple(map(str, plain["names"]))
            kinds, categories = tuple(plain["kinds"]), tuple(tuple(map(str, c)) for c in plain["categories"])
            valid = set(kinds) <= set(_HOLDS) and len(kinds) == len(categories) == len(names or kinds)
        except (KeyError, TypeError):
            valid = False
        if not valid:
            raise DataError("this is not the description of a schema", "Pass what Schema.to_dict() returned.")
        return Schema(names, kinds, categories)

    def encode(
        self, tables: Sequence[Table], used: Collection[int] | None = None, as_labels: Collection[int] = ()
    ) -> tuple[Schema, list[np.ndarray]]:
        """The schema with the tables' new labels added, and a private (rows, columns) float64 array of each.

        Only the `used` columns are read, and the rest are 0. Those `as_labels` are only compared.
        """
        used = range(len(self.kinds)) if used is None else used
        places = [self._positions(table, used) for table in tables]
        arrays = [self._numeric_part(table, used, own) for table, own in zip(tables, places, strict=True)]
        categories = list(self.categories)
        for i in used if as_labels or "text" in self.kinds else ():
            columns = [(table, own[i] if own else i) for table, own in zip(tables, places, strict=True)]
            if self.kinds[i] == "text":
                labels = [table.labels(index) for table, index in columns]
                categories[i] += tuple(sorted(set().union(*labels) - set(categories[i]), key=_natural))
                codes = {label: code for code, label in enumerate(categories[i])}
                for array, column in zip(arrays, labels, strict=True):
                    array[:, i] = [codes[label] for label in column]
            elif i in as_labels:
                for table, index in columns:
                    _check_exact(table, index)
        learned = tuple(categories)
        return (self if learned == self.categories else dataclasses.replace(self, categories=learned)), arrays

    def _numeric_part(self, table: Table, used: Collection[int], places: dict[int, int] | None) -> np.ndarray:
        if (
            table.block is not None
            and places is None
            and len(used) == self.kinds.count("number") == table.shape[1]
        ):
            with np.errstate(over="ignore"):
                array = np.array(table.block, dtype=np.float64, order="C")
            if not (finite := np.isfinite(array)).all():
                row, column = np.argwhere(~finite)[0]
                raise table.unusable(column, row)
            return array
        array = np.zeros((table.shape[0], len(self.kinds)))
        for i in used:
            if self.kinds[i] != "text":
                array[:, i] = self._numbers(i, table, places[i] if places else i)
        return array

    def _positions(self, table: Table, used: Collection[int]) -> dict[int, int] | None:
        """Where the table holds each used column, or None if they all stand where the schema has them."""
        width = len(self.kinds)
        if (
            self.names is None
            or table.names is None
            or table.names == self.names
            or (table.is_series and width == 1)
        ):
            table.require_width(width)
            return None
        places: dict[str, list[int]] = {}
        for index, name in enumerate(table.names):
            places.setdefault(name, []).append(index)
        for name in (self.names[i] for i in used):
            if name not in places:
                raise DataError(
                    f"{table.name} has no column {name!r}", f"Its columns are {listing(table.names)}."
                )
            if len(places[name]) > 1 or self.names.count(name) > 1:
                raise DataError(f"more than one column is called {name!r}", "Give each its own name.")
        return {i: places[self.names[i]][0] for i in used}

    def _numbers(self, position: int, table: Table, index: int) -> np.ndarray:
        values = table.numbers(index)
        if (found := table.column(index).kind) != (wanted := self.kinds[position]):
            raise DataError(
                f"{table.place(index)} holds {_HOLDS[found]}, where the other data had {_HOLDS[wanted]}",
                "Give each column the same kind of value everywhere.",
            )
        return values


def listing(names: Sequence[str | None]) -> str:
    shown = [repr(name) for name in names if name is not None]
    return ", ".join(shown[:20]) + (", …" if len(shown) > 20 else "")


def _natural(label: str) -> tuple[int, str]:
    """Whole numbers in order of size, and then the other labels."""
    return (len(label) if label.isdecimal() else 1 << 62), label


def _check_exact(table: Table, index: int) -> None:
    """Refuse integer labels that would become equal as floats."""
    values = table.column(index).values
    if values.dtype.kind in "iuO" and table.column(index).kind == "number":
        for row in np.flatnonzero(np.abs(table.numbers(index)) >= 2.0**53).tolist():
            cause = f"the label of {table.name} at {table.place(index, row)} is too large to be held exactly"
            raise DataError(cause, "Convert the column to text.")


def as_points(data: Any, name: str = "X") -> np.ndarray:
    """Numbers or dates as a private (rows, columns) float64 array, all of it finite."""
    table = Table(data, name)
    schema = Schema.of(table)
    if "text" in schema.kinds:
        raise table.not_numeric(schema.kinds.index("text"))
    return schema.encode([table])[1][0]


def as_targets(y: Any, rows: int, name: str = "y") -> np.ndarray:
    """A private float64 copy of a vector of shape (rows,), or of several of shape (rows, count)."""
    table = Table(y, name)
    flat = table.is_series or (table.names is None and np.ndim(y) == 1)
    if table.shape[0] != rows:
        shape = table.shape[:1] if flat else table.shape
        raise DataError(
            f"{name} has shape {shape}, and shape {(rows, *shape[1:])} is needed",
            f"Give one value of {name} for each of the {rows} rows.",
        )
    schema = Schema.of(table)
    for index, kind in enumerate(schema.kinds):
        if kind != "number":
            raise DataError(f"{table.place(index)} holds {_HOLDS[kind]}", f"Convert {name} to real numbers.")
    values = schema.encode([table])[1][0]
    return values.reshape(rows) if flat else values
