"""A table as a model's inputs and target: for a fit by a spec, and later by what the model remembers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from kerndsl.app.console import counted
from kerndsl.app.spec import Data, validated
from kerndsl.app.tables.cells import Cells
from kerndsl.app.tables.columns import kind_of, read_column
from kerndsl.app.tables.options import Precedent, Reading
from kerndsl.app.tables.sheet import Sheet, name_key, read_sheet
from kerndsl.data import Kind
from kerndsl.data.schema import listing
from kerndsl.errors import DataError
from kerndsl.kernel import Kernel
from kerndsl.kernel.resolve import resolve
from kerndsl.language import nodes as n
from kerndsl.language.scope import suggestion

# The key in a saved model's metadata.
_MEMORY = "kerndsl.table"


@dataclass(frozen=True)
class Dataset:
    """`sheet` has the rows of `X`. With `skip_incomplete`, rows that are to be predicted may have gaps."""

    sheet: Sheet
    X: pd.DataFrame
    target: str | None = None
    y: np.ndarray | None = None
    without_target: int = 0
    incomplete: int = 0
    notes: tuple[str, ...] = ()

    @property
    def targets(self) -> np.ndarray:
        assert self.y is not None
        return self.y

    def to_dict(self) -> dict[str, Any]:
        skipped = {"without_target": self.without_target, "incomplete": self.incomplete}
        return {"target": self.target, "inputs": list(self.X.columns), "skipped": skipped}

    def rows(self, kept: np.ndarray) -> Dataset:
        y = None if self.y is None else self.y[kept]
        return replace(self, sheet=self.sheet.rows(kept), X=self.X[kept].reset_index(drop=True), y=y)

    def __str__(self) -> str:
        skipped = [(self.without_target, f"without {self.target}"), (self.incomplete, "with an empty input")]
        counts = [f"{counted(count, 'row')} {why} skipped" for count, why in skipped if count]
        return " · ".join([counted(len(self.X), "row"), *counts])


def named_columns(kernel: Kernel) -> list[str]:
    """The columns that a kernel names, in order of first mention."""
    names = []
    for node in n.walk(kernel.source.tree):
        for field in ("selection", "columns", "plane", "column"):
            value = getattr(node, field, ())
            names += [c for c in (value if isinstance(value, tuple) else [value]) if isinstance(c, str)]
    return list(dict.fromkeys(names))


def column_uses(kernel: Kernel, names: Sequence[str]) -> tuple[set[int], set[int]]:
    """The positions that a kernel reads as numbers or dates, and those that it reads only as labels."""
    # Dates are the one kind that every part of a kernel accepts.
    resolution = resolve(*kernel.source, names, ["date"] * len(names))
    return set(resolution.used) - resolution.labels, set(resolution.labels)


# For a fit


def read_training(kernel: Kernel, data: Data) -> Dataset:
    if data.path is None:
        raise DataError("the spec names no data", "Add a path under [data], or pass --data.")
    named = named_columns(kernel)
    sheet = read_sheet(data.path, [data.target, *(data.inputs or named)], data.encoding)
    target = sheet.find(data.target)
    places = _inputs(sheet, target, data.inputs, named)
    kept, y, without_target = _with_target(sheet, target, data, Precedent())
    numeric, labels = column_uses(kernel, list(places))
    stated = {sheet.find(name): kind for name, kind in data.kinds.items()}
    columns = {}
    for position, (name, index) in enumerate(places.items()):
        cells = Cells(kept, index, data, Precedent())
        kind: Kind = stated.get(index) or ("text" if position in labels else kind_of(cells))
        if kind == "text" and position in numeric:
            remedy = (
                "Write numbers bare, without units. Labels go to Categorical()[...], and to no other kernel."
            )
            raise kept.error(index, int(cells.present.argmax()), "is not a number or a date", remedy)
        columns[name] = read_column(cells, kind)
    dataset = Dataset(kept, pd.DataFrame(columns), data.target, y, without_target)
    return _complete(dataset, places, data)


def _inputs(sheet: Sheet, target: int, listed: list[str] | None, named: list[str]) -> dict[str, int]:
    """The position in the sheet of each input, under the name that the kernel has for it."""
    spelling = {sheet.find(name): name for name in named}
    if listed or named:
        names = [spelling.get(sheet.find(name), name) for name in listed] if listed else named
    else:
        names = [name for i, name in enumerate(sheet.names) if i != target and i not in sheet.unnamed]
    if not names:
        remedy = f"Name them with inputs = [...] under [data]. The columns are {listing(sheet.names)}."
        raise DataError(f"{sheet.path} has no named columns to use as inputs", remedy)
    return _places(sheet, names, target)


def _places(sheet: Sheet, names: Sequence[str], target: int | None) -> dict[str, int]:
    owners = {target: "the target"}
    for name in names:
        if (index := sheet.find(name)) in owners:
            cause = f"column {sheet.names[index]!r} of {sheet.path} is both {owners[index]} and an input"
            raise DataError(cause, "Use each column once.")
        owners[index] = f"the input {name!r}"
    return {name: sheet.find(name) for name in names}


def _with_target(
    sheet: Sheet, index: int, reading: Reading, precedent: Precedent
) -> tuple[Sheet, np.ndarray, int]:
    y = read_column(Cells(sheet, index, reading, precedent), "number")
    if not (present := ~np.isnan(y)).any():
        raise DataError(f"no row of {sheet.path} has a value for {sheet.names[index]!r}", "Check the target.")
    return sheet.rows(present), y[present], int((~present).sum())


def _complete(dataset: Dataset, places: Mapping[str, int], reading: Reading) -> Dataset:
    gaps = dataset.X.isna().to_numpy()
    if not (incomplete := gaps.any(axis=1)).any():
        return dataset
    if not reading.skip_incomplete or incomplete.all():
        row, column = np.argwhere(gaps)[0]
        remedy = "Fill it in, or set skip_incomplete = true under [data], or pass --skip-incomplete."
        problem = f"leaves an input without a value ({counted(int(incomplete.sum()), 'such row')})"
        remedy = "Fill it in, or leave that column out." if incomplete.all() else remedy
        raise dataset.sheet.error(list(places.values())[column], row, problem, remedy)
    return replace(
        dataset if dataset.y is None else dataset.rows(~incomplete), incomplete=int(incomplete.sum())
    )


# For a saved model


def metadata(dataset: Dataset, data: Data) -> dict[str, Any]:
    """What a model must remember to read later files as it read this one."""
    reading = data.model_dump(include=set(Reading.model_fields) - {"encoding"}, exclude_defaults=True)
    return {_MEMORY: {"target": data.target, "reading": reading, "separator": dataset.sheet.separator}}


def target_of(model: Any) -> str | None:
    """The target's name, which a model that was saved from Python does not know."""
    return model.metadata_.get(_MEMORY, {}).get("target")


def columns_read(model: Any) -> Sequence[int]:
    return getattr(model, "columns_", model.kernel_.columns)


def _needed(model: Any) -> Sequence[int]:
    """The columns that new rows must have: those that are read, or all if they go by position."""
    schema = model.kernel_.schema
    return (schema.names and columns_read(model)) or range(len(schema.kinds))


def training_rows(model: Any) -> tuple[pd.DataFrame, np.ndarray]:
    """The rows that a model was fitted to, with their dates and labels restored, and their targets."""
    (points, y), schema, columns = model.training_data_, model.kernel_.schema, {}
    for i in _needed(model):
        values = points[:, i]
        if schema.kinds[i] == "date":
            values = np.round(values * 86_400e6).astype(np.int64).astype("M8[us]")
        elif schema.kinds[i] == "text":
            values = np.array(schema.categories[i] or [""], object)[values.astype(int)]
        columns[schema.names[i] if schema.names else f"x[{i}]"] = values
    return pd.DataFrame(columns), y


def read_new(path: str, model: Any, options: Mapping[str, Any], target: str | None) -> Dataset:
    """Rows for a fitted model, each column read as the kind that the model knows it as."""
    schema, remembered = model.kernel_.schema, model.metadata_.get(_MEMORY, {})
    # A frame in Python may have held any other columns, but a spec's inputs were all chosen.
    wanted = range(len(schema.kinds)) if remembered else _needed(model)
    names = [schema.names[i] for i in wanted] if schema.names else []
    earlier = validated(Reading, remembered.get("reading", {}))
    precedent = Precedent(earlier, remembered.get("separator"))
    kept_options = earlier.model_dump(include={"label_case", "missing", "skip_incomplete"})
    reading = validated(Reading, kept_options | dict(options))
    sheet = read_sheet(path, [*names, *([target] if target else [])], reading.encoding)
    position = sheet.find(target) if target else None
    places = _places(sheet, names or _by_position(sheet, position, len(schema.kinds)), position)
    kept, y, skipped = (
        (sheet, None, 0) if position is None else _with_target(sheet, position, reading, precedent)
    )
    columns, notes = {}, []
    for (name, index), i in zip(places.items(), wanted, strict=True):
        kind, known = schema.kinds[i], schema.categories[i]
        columns[name] = read_column(Cells(kept, index, reading, precedent), kind, known)
        if known and (unseen := sorted(set(columns[name]) - {None, *known})):
            notes.append(_unseen(name, unseen, known))
    dataset = Dataset(kept, pd.DataFrame(columns), target, y, skipped, notes=tuple(notes))
    return _complete(dataset, places, reading)


def _by_position(sheet: Sheet, target: int | None, width: int) -> list[str]:
    names = [name for i, name in enumerate(sheet.names) if i != target and i not in sheet.unnamed]
    if len(names) != width:
        cause = (
            f"the model was fitted to {counted(width, 'unnamed column')}, and {sheet.path} has {len(names)}"
        )
        raise DataError(cause, "Give just those columns, in the same order.")
    return names


def _unseen(column: str, unseen: Sequence[str], known: Sequence[str]) -> str:
    padded = [label for label in known if name_key(label).lstrip("0") == name_key(unseen[0]).lstrip("0")]
    near = f"Did you mean {padded[0]!r}?" if padded else suggestion(unseen[0], known)
    return f"column {column!r} has labels that the model has not seen: {listing(unseen)}. {near}".strip()
