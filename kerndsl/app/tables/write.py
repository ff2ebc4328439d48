"""Results as CSV, TSV or Parquet."""

from __future__ import annotations

import csv
import gzip
import io
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kerndsl.models.files import atomic_write

SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet")
# A spreadsheet would run a cell that starts so, unless it is a plain number.
_FORMULA = re.compile(r"(?![-+]\d+(\.\d+)?\Z)(\s*[-+=@＝＋－＠]|[\t\r])")


def plain_values(column: pd.Series) -> list[Any]:
    """Floats, text and None, with dates in ISO 8601 and as short as the column allows."""
    values = column.to_numpy()
    if values.dtype.kind == "M":
        known = values[~np.isnat(values)]
        unit: Any = next(
            (u for u in ("D", "s", "ms", "us") if (known.astype(f"M8[{u}]") == known).all()), "ns"
        )
        values = np.datetime_as_string(values, unit)
    elif values.dtype.kind == "m":
        values = values / np.timedelta64(1, "D")
    elif values.dtype == object:
        values = np.array([v if isinstance(v, str | int | float) else str(v) for v in values], object)
    return np.where(column.isna(), np.array(None), values.astype(object)).tolist()


def _cell(value: Any) -> str:
    if isinstance(value, str):
        # The csv module would leave a lone carriage return unquoted, to start a new row.
        return "'" * bool(_FORMULA.match(value)) + re.sub(r"\r\n?", "\n", value)
    return "" if value is None else repr(value).removesuffix(".0")


def as_text(frame: pd.DataFrame, separator: str = ",") -> str:
    columns = ([_cell(name), *map(_cell, plain_values(column))] for name, column in frame.items())
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(zip(*columns, strict=True))
    return text.getvalue()


def write_table(frame: pd.DataFrame, path: Path) -> None:
    name = path.name.lower()
    with atomic_write(path) as file:
        if name.endswith(".parquet"):
            frame.to_parquet(file, index=False)
            return
        data = as_text(frame, "\t" if name.removesuffix(".gz").endswith(".tsv") else ",").encode()
        file.write(gzip.compress(data, mtime=0) if name.endswith(".gz") else data)
