"""Whatever the user passes as data, seen as columns that are each of one kind."""

from __future__ import annotations

import datetime
import decimal
import numbers
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from kerndsl.errors import DataError

# A kernel can read no column of the kind "other", such as complex numbers or lists.
Kind = Literal["number", "date", "text", "other"]
_KINDS: dict[str, Kind] = {"b": "number", "i": "number", "u": "number", "f": "number"}
_KINDS |= {"M": "date", "m": "date", "U": "text", "S": "text", "T": "text"}
_SORTS: tuple[tuple[Kind, tuple[type, ...]], ...] = (
    ("date", (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)),
    ("number", (numbers.Real, np.bool_, decimal.Decimal)),
    ("text", (str, bytes)),
)
TEXT_REMEDY = (
    "Convert it to numbers or dates, leave it out by selecting columns, or give it to Categorical()."
)
_EPOCH = np.datetime64(0, "D")


class Column(NamedTuple):
    kind: Kind
    values: np.ndarray


class Table:
    """A view of the user's data, whose columns are converted only when they are asked for."""

    def __init__(self, data: Any, name: str = "X") -> None:
        self.name = name
        self.names: tuple[str, ...] | None = None
        # A lone series stands for the one column there is, whatever it is called.
        self.is_series = False
        # All the columns at once, where they are plain numbers.
        self.block: np.ndarray | None = None
        self._columns: dict[int, Column] = {}
        self._fetch: Callable[[int], Any]
        if (labels := _column_labels(data)) is not None:
            self._read_frame(data, labels)
        elif hasattr(data, "to_numpy") and hasattr(data, "name") and len(getattr(data, "shape", ())) == 1:
            self.shape, self._fetch, self.is_series = (len(data), 1), lambda _: data, True
            self.names = (data.name,) if data.name and isinstance(data.name, str) else None
        else:
            array = _array(data, name)
            self.shape, self._fetch = array.shape, lambda index: array[:, index]
            self.block = array if array.dtype.kind in "biuf" else None
        if 0 in self.shape:
            raise DataError(
                f"{name} has no {'columns' if self.shape[0] else 'rows'}: its shape is {self.shape}",
                "Give at least one row and one column.",
            )

    def _read_frame(self, frame: Any, labels: Sequence[Any]) -> None:
        if any(isinstance(label, str) for label in labels):
            self.names = tuple(map(str, labels))
        if hasattr(frame, "iloc"):
            self.shape, self._fetch = frame.shape, lambda index: frame.iloc[:, index]
            if all(isinstance(dtype, np.dtype) and dtype.kind == "f" for dtype in frame.dtypes):
                self.block = frame.to_numpy()
            return
        columns = [frame[label] for label in labels]
        if isinstance(frame, Mapping):
            columns = [
                c if hasattr(c, "to_numpy") else np.atleast_1d(_convert(c, self.name)) for c in columns
            ]
        if len(lengths := {len(column) for column in columns}) > 1:
            raise DataError(f"the columns of {self.name} differ in length: {sorted(lengths)}")
        self.shape, self._fetch = (max(lengths, default=0), len(labels)), columns.__getitem__

    @property
    def kinds(self) -> tuple[Kind, ...]:
        if self.block is not None:
            return (_KINDS["f"],) * self.shape[1]
        return tuple(self.column(index).kind for index in range(self.shape[1]))

    def column(self, index: int) -> Column:
        if index not in self._columns:
            source = self._fetch(index) if self.block is None else self.block[:, index]
            self._columns[index] = _column(source)
        return self._columns[index]

    def require_width(self, width: int) -> None:
        if self.shape[1] != width:
            raise DataError(
                f"{self.name} has shape {self.shape}, and shape ({self.shape[0]}, {width}) is needed",
                "Give the same columns as in the other data. A 1-D array is one column, not one row.",
            )

    def place(self, index: int, row: int | None = None) -> str:
        """Where a column or a cell is, for messages."""
        column = f"column {self.names[index]!r}" if self.names else f"column {index}"
        return f"{column} of {self.name}" if row is None else f"row {row}, {column}"

    def numbers(self, index: int) -> np.ndarray:
        """A column of numbers or dates as finite float64, with dates in days from 1970-01-01 UTC."""
        kind, values = self.column(index)
        if kind not in ("number", "date"):
            raise self.not_numeric(index)
        if values.dtype == object:
            convert = _day if kind == "date" else _number
            result = np.array([np.nan if _is_missing(value) else convert(value) for value in values])
        else:
            with np.errstate(over="ignore"):
                result = _days(values) if kind == "date" else values.astype(np.float64, copy=False)
        if not (finite := np.isfinite(result)).all():
            raise self.unusable(index, int(np.argmin(finite)))
        return result

    def labels(self, index: int) -> list[str]:
        """A column as text. A whole number is the same label as an integer and as a float."""
        if self.column(index).kind not in ("text", "number"):
            raise DataError(f"{self.place(index)} does not hold labels", "Give text, as in the other data.")
        values = self.column(index).values.tolist()
        if set(map(type, values)) == {str}:
            return values
        for row, value in enumerate(values):
            if _is_missing(value):
                raise self.unusable(index, row)
        return [str(int(v)) if isinstance(v, float | np.floating) and v % 1 == 0 else str(v) for v in values]

    def unusable(self, index: int, row: int) -> DataError:
        value = self.column(index).values[row]
        what = "a missing value (NaN)" if _is_missing(value) else "an infinite value (inf)"
        return DataError(
            f"{self.name} has {what} at {self.place(index, row)}", "Drop that row, or fill it in."
        )

    def not_numeric(self, index: int) -> DataError:
        kind, values = self.column(index)
        row = next((i for i, value in enumerate(values) if _sort(value) in ("text", "other")), 0)
        example = f"{values[row : row + 1].tolist()[0]!r:.40} at row {row}"
        if kind == "text":
            return DataError(
                f"{self.place(index)} holds text or categories, such as {example}, where numbers are needed",
                TEXT_REMEDY,
            )
        return DataError(
            f"{self.place(index)} holds values that are not real numbers, dates or text, such as {example}",
            "Convert it, or leave it out by selecting columns.",
        )


def _column_labels(data: Any) -> list[Any] | None:
    """The column labels of a pandas, polars or Arrow frame, a record array or a dict of columns."""
    if isinstance(data, np.ndarray):
        return list(data.dtype.names) if data.dtype.names and data.ndim == 1 else None
    if isinstance(data, Mapping) and not hasattr(data, "toarray"):  # SciPy's DOK matrices are dicts
        return list(data)
    if hasattr(type(data), "collect"):
        raise DataError("a lazy frame holds no data yet", "Call its collect() first.")
    labels = getattr(data, "column_names", None) if not hasattr(data, "iloc") else None
    if labels is None and hasattr(type(data), "columns"):
        labels = data.columns
    return None if labels is None else list(labels)


def _array(data: Any, name: str) -> np.ndarray:
    """The data with two axes."""
    if type(data) is not np.ndarray:
        if hasattr(type(data), "toarray"):
            raise DataError(f"{name} is a sparse matrix", f"Pass {name}.toarray().")
        if np.ma.is_masked(data):
            place = np.argwhere(np.atleast_1d(np.ma.getmaskarray(data)))[0]
            cause = f"{name} is masked at row {place[0]}, column {place[1] if len(place) > 1 else 0}"
            raise DataError(cause, "Drop that row, or fill it in.")
        data = _convert(data, name)
    if data.ndim not in (1, 2):
        what = f"has shape {data.shape}" if data.ndim else f"is a single {type(data.item()).__name__}"
        raise DataError(
            f"{name} {what}", "Give an array of shape (rows, columns) or (rows,), or a data frame."
        )
    return data if data.ndim == 2 else data[:, None]


def _convert(data: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(data)
    except ValueError:
        raise DataError(f"the rows of {name} differ in length", "Give each row the same columns.") from None
    except (TypeError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        remedy = "Pass concrete values. Inside jit or grad, use the functions of kerndsl.emit."
        raise DataError(f"{name} cannot be read as an array: {reason}", remedy) from None
    # NumPy would turn the numbers that stand beside text into text.
    return np.array(data, dtype=object) if array.dtype.kind in "US" else array


def _column(source: Any) -> Column:
    dtype = getattr(source, "dtype", None)
    if getattr(dtype, "name", None) == "category":
        return Column("text", np.asarray(source.astype(object)))
    if hasattr(dtype, "freq"):
        source = getattr(source, "dt", source).to_timestamp()
    elif getattr(dtype, "tz", None) is not None:
        source = getattr(source, "dt", source).tz_convert(None)
    values = np.asarray(source)
    if values.ndim != 1:
        return Column("other", values)
    if values.dtype != object:
        # JAX's narrow floats are of no kind that NumPy knows.
        narrow = values.dtype.kind == "V" and np.can_cast(values.dtype, np.float64)
        return Column("number" if narrow else _KINDS.get(values.dtype.kind, "other"), values)
    sorts = {
        _sort(value) for value in {type(value): value for value in values if not _is_missing(value)}.values()
    }
    if len(sorts) > 1:
        return Column("text" if sorts == {"text", "number"} else "other", values)
    return Column(sorts.pop() if sorts else "number", values)


def _sort(value: Any) -> Kind:
    return next((kind for kind, types in _SORTS if isinstance(value, types)), "other")


def _is_missing(value: Any) -> bool:
    if value is None or value is getattr(sys.modules.get("pandas"), "NA", None):
        return True
    return (value != value) is True or (isinstance(value, np.generic) and bool(value != value))


def _number(value: Any) -> float:
    try:
        return float(value)
    except OverflowError:
        return np.inf


def _days(times: np.ndarray) -> np.ndarray:
    """Whole days and the rest apart, since a count of nanoseconds does not fit a float."""
    whole = times.astype(f"{times.dtype.kind}8[D]")
    day = np.timedelta64(1, "D")
    days = (whole - _EPOCH if times.dtype.kind == "M" else whole) / day
    return days if np.datetime_data(times.dtype)[0] in "YMWD" else days + (times - whole) / day


def _day(value: Any) -> float:
    if hasattr(value, "to_numpy"):
        value = value.to_numpy()
    elif isinstance(value, datetime.datetime):
        offset = value.utcoffset() or datetime.timedelta(0)
        value = np.datetime64(value.replace(tzinfo=None)) - np.timedelta64(offset)
    elif isinstance(value, datetime.date):
        value = np.datetime64(value)
    elif isinstance(value, datetime.timedelta):
        value = np.timedelta64(value)
    return float(_days(np.array([value]))[0])
