"""What kind of value a column holds, and its values."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from kerndsl.app.tables.cells import Cells, matches
from kerndsl.app.tables.dates import look_like_dates, read_dates
from kerndsl.app.tables.labels import read_labels
from kerndsl.app.tables.numbers import look_like_numbers, read_numbers
from kerndsl.data import Kind

_SAMPLE = 500
_COMPACT_DATE = r"(1[89]|2[01])\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
_DATE_NAME = re.compile(r"date|datum|day|time|week|month", re.IGNORECASE)


def kind_of(cells: Cells) -> Kind:
    """What most of the cells hold. The others are then errors, and do not change the column's kind."""
    if not cells.is_text:
        return "date" if pa.types.is_temporal(cells.raw.type) else "number"
    rows = np.flatnonzero(cells.present)
    if not len(rows):
        return "number"
    sample = cells.plain.take(rows[:: 1 + len(rows) // _SAMPLE])
    if _DATE_NAME.search(cells.sheet.names[cells.index]) and matches(sample, _COMPACT_DATE).mean() > 0.9:
        return "date"
    if look_like_numbers(sample).mean() >= 0.5:
        return "number"
    return "date" if look_like_dates(sample, cells.reading.date_format).mean() >= 0.5 else "text"


def read_column(cells: Cells, kind: Kind, known: Sequence[str] = ()) -> np.ndarray:
    if kind == "text":
        return read_labels(cells, known)
    return read_dates(cells) if kind == "date" else read_numbers(cells)
