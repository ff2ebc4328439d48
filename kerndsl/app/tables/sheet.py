"""A file as named columns of raw cells, each row with its line number."""

from __future__ import annotations

import csv
import gzip
import itertools
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kerndsl.app.paths import readable
from kerndsl.app.tables.options import how_to_set
from kerndsl.data.schema import listing
from kerndsl.errors import DataError
from kerndsl.language.scope import suggestion

MAX_LINE = 1_000_000
MAX_CHARACTERS = 4_000_000_000
MAX_CELLS = 500_000_000
_HEAD_LINES = 500  # the header is sought among these
_BATCH_ROWS = 512  # few enough that the rows' lists die young, and cost the garbage collector little
# In order of preference: a comma is the likeliest to stand inside a cell.
_SEPARATORS = "\t;|,"
_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)
_NOT_A_NAME = re.compile(r"[-+\d.,:/ ]*(e[-+]?\d+)?|\d{4}-\d\d-\d\dT.*", re.IGNORECASE)


def name_key(name: str) -> str:
    """What is left of a column's name whatever its letter case and spacing."""
    return re.sub(r"[\s_]+|(?<=\w)-(?=\w)", "", unicodedata.normalize("NFKC", name).casefold())


@dataclass(frozen=True)
class Sheet:
    """Text cells are trimmed. A Parquet file's other columns keep their types, and its rows count from 1."""

    path: Path
    names: tuple[str, ...]
    columns: tuple[pa.ChunkedArray, ...]
    lines: np.ndarray
    # None where the file shows none: it has one column, or it is Parquet.
    separator: str | None = None
    # The positions of columns without a header, such as a saved index. They are called "column 1" and so on.
    unnamed: frozenset[int] = frozenset()

    def __len__(self) -> int:
        return len(self.lines)

    def find(self, name: str) -> int:
        """The position of a column, by its exact name or else in another letter case or spacing."""
        found = [i for i, own in enumerate(self.names) if own == name]
        found = found or [i for i, own in enumerate(self.names) if name_key(own) == name_key(name)]
        if not found:
            remedy = suggestion(name, self.names) + f"Its columns are {listing(self.names)}."
            raise DataError(f"{self.path} has no column {name!r}", remedy)
        if len(found) > 1:
            cause = f"{self.path} has {len(found)} columns that could be {name!r}"
            raise DataError(cause, "Give each column its own name.")
        return found[0]

    def rows(self, kept: np.ndarray) -> Sheet:
        if kept.all():
            return self
        return replace(self, columns=tuple(c.filter(kept) for c in self.columns), lines=self.lines[kept])

    def line(self, row: int) -> str:
        return f"{'row' if _is_parquet(self.path) else 'line'} {self.lines[row]}"

    def error(self, column: int, row: int, problem: str, remedy: str) -> DataError:
        """An error that names the line, the column and the value."""
        value = self.columns[column][int(row)].as_py()
        shown = "an empty cell" if value in (None, "") else repr(str(value)[:60])
        place = f"{self.path}, {self.line(row)}, column {self.names[column]!r}"
        return DataError(f"{place}: {shown} {problem}", remedy)


def read_sheet(path: str | Path, expected: Collection[str] = (), encoding: str | None = None) -> Sheet:
    """Read CSV or TSV, gzipped or not, or Parquet. The `expected` names help to find the header."""
    file = readable(path)
    if file.suffix.lower() in (".xls", ".xlsx", ".ods", ".json", ".zip"):
        raise DataError(f"{file} is not CSV, TSV or Parquet", "Save the table in one of those formats.")
    sheet = _read_parquet(file) if _is_parquet(file) else _read_text(file, expected, encoding)
    if not len(sheet):
        raise DataError(f"{file} has no rows below its header", "Check that it was saved whole.")
    return sheet


def _is_parquet(file: Path) -> bool:
    return file.suffix.lower() in (".parquet", ".pq")


def _read_parquet(file: Path) -> Sheet:
    from pyarrow.parquet import ParquetFile

    # Arrow would take some names for addresses, so it gets the open file.
    with file.open("rb") as stream:
        try:
            parquet = ParquetFile(stream)
            _limit_cells(file, parquet.metadata.num_rows * parquet.metadata.num_columns)
            table = parquet.read()
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"{file} is damaged, or is not Parquet", str(error).partition("\n")[0]) from None
    names = ["" if name.startswith("__index_level_") else name for name in table.column_names]
    return _sheet(file, names, table.columns, np.arange(1, table.num_rows + 1), None)


def _sheet(
    file: Path, header: Sequence[str], columns: Iterable[pa.ChunkedArray], lines: np.ndarray, mark: str | None
) -> Sheet:
    names = tuple(
        unicodedata.normalize("NFC", name.strip()) or f"column {i}" for i, name in enumerate(header, 1)
    )
    unnamed = frozenset(i for i, name in enumerate(header) if not name.strip())
    # Arrow compiles a pattern anew for each chunk.
    joined = pa.table(list(columns), names=names).combine_chunks().columns
    return Sheet(file, names, tuple(map(_tidy, joined)), lines, mark, unnamed)


def _tidy(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if column.type in (pa.string(), pa.large_string(), pa.string_view(), pa.null()):
        return pc.utf8_trim_whitespace(pc.utf8_rtrim(column.cast(pa.string()).fill_null(""), "\0"))
    return column


def _limit_cells(file: Path, count: int) -> None:
    if count > MAX_CELLS:
        raise DataError(f"{file} is too large: the limit is {MAX_CELLS:,} cells", "Use part of it.")


def _read_text(file: Path, expected: Collection[str], encoding: str | None) -> Sheet:
    opener = gzip.open if file.suffix.lower() == ".gz" else open
    try:
        with opener(file, "rt", encoding=encoding or "utf-8-sig", newline="") as stream:
            lines = _lines(file, stream)
            head = list(itertools.islice(lines, _HEAD_LINES))
            layout = _layout(file, head, expected)
            return _read_rows(file, itertools.chain(head[layout.start :], lines), layout)
    except UnicodeError:
        remedy = f"Save it as UTF-8, or {how_to_set('encoding', 'cp1252', 'utf-16')}."
        raise DataError(f"{file} is not {encoding or 'UTF-8'} text", remedy) from None
    except LookupError:
        raise DataError(f"there is no encoding {encoding!r}", "Name one such as cp1252 or utf-16.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"{file} is damaged, or is not gzipped: {error}") from None


def _lines(file: Path, stream: IO[str]) -> Iterator[str]:
    total = 0
    while line := stream.readline(MAX_LINE):
        if len(line) == MAX_LINE or (total := total + len(line)) > MAX_CHARACTERS:
            limits = f"{MAX_LINE:,} characters a line and {MAX_CHARACTERS:,} in all"
            raise DataError(f"{file} is too large: the limits are {limits}", "Use part of it.")
        yield line


class _Layout(NamedTuple):
    # The expected names found, whether it has several columns, and the share of rows of the header's width.
    merit: tuple[int, bool, float]
    separator: str
    header: list[str]
    # The number of lines before the first row of data.
    start: int


def _layout(file: Path, head: list[str], expected: Collection[str]) -> _Layout:
    """The separator and the header that best explain the first lines."""
    keys = set(map(name_key, expected))
    found = [layout for separator in _SEPARATORS if (layout := _layout_with(separator, head, keys))]
    if not found:
        raise DataError(f"{file} is empty", "Check that it was saved whole.")
    best = max(found, key=lambda layout: layout.merit)
    if not best.merit[0] and _are_values(best.header):
        cause = f"{file}, line {best.start}: these are values, and no header stands above them"
        raise DataError(cause, "Add a first line with the names of the columns.")
    return best


def _layout_with(separator: str, head: list[str], keys: set[str]) -> _Layout | None:
    reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
    try:
        rows = [(row, reader.line_num) for row in reader if _filled(row) and not row[0].startswith("```")]
    except csv.Error:
        return None
    if not rows:
        return None
    usual = Counter(_filled(row) for row, _ in rows[::-1]).most_common(1)[0][0]

    def merit(row: list[str]) -> tuple[int, bool, bool]:
        # A title is short, though a header may lack the name of an index.
        is_full = _filled(row) >= max(usual - 1, min(usual, 2)) or (len(row) == usual and not row[0])
        return len(keys.intersection(map(name_key, _uncommented(row)))), is_full, not row[0].startswith("# ")

    at = max(range(len(rows)), key=lambda index: merit(rows[index][0]))
    # NumPy writes a header as a comment.
    at -= at > 0 and _are_values(rows[at][0]) and len(rows[at - 1][0]) == len(rows[at][0])
    header, start = rows[at]
    below = [len(row) == len(header) for row, _ in rows[at:]]
    names = _uncommented(header)
    while len(names) > 1 and not names[-1].strip():
        names.pop()
    return _Layout((merit(header)[0], len(header) > 1, sum(below) / len(below)), separator, names, start)


def _uncommented(row: list[str]) -> list[str]:
    return [row[0].removeprefix("# "), *row[1:]]


def _are_values(row: list[str]) -> bool:
    return all(_NOT_A_NAME.fullmatch(cell.strip()) for cell in row)


def _filled(row: Sequence[str]) -> int:
    return sum(1 for cell in row if cell.strip())


def _read_rows(file: Path, lines: Iterable[str], layout: _Layout) -> Sheet:
    rows, width = _rows(file, lines, layout), len(layout.header)
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    numbers = [np.zeros(0, int)]
    while batch := list(itertools.islice(rows, _BATCH_ROWS)):
        numbers.append(np.array([line for line, _ in batch]))
        _limit_cells(file, width * _BATCH_ROWS * (len(numbers) - 2))
        for chunk, cells in zip(chunks, zip(*(row for _, row in batch), strict=True), strict=True):
            chunk.append(pa.array(cells, pa.string()))
    columns = (pa.chunked_array(chunk, pa.string()) for chunk in chunks)
    separator = layout.separator if layout.merit[1] else None
    sheet = _sheet(file, layout.header, columns, np.concatenate(numbers), separator)
    _refuse_totals(sheet)
    return sheet


def _rows(file: Path, lines: Iterable[str], layout: _Layout) -> Iterator[tuple[int, list[str]]]:
    """The rows of data, each as wide as the header, with the line on which it starts."""
    reader = csv.reader(lines, delimiter=layout.separator, skipinitialspace=True, strict=True)
    width, following = len(layout.header), layout.start + 1
    try:
        for row in reader:
            line, following = following, layout.start + reader.line_num + 1
            if not "".join(row).strip():
                continue
            if row[0].startswith(("# ", "```")) and (len(row) != width or _filled(row) == 1):
                continue
            if len(row) > width and _filled(row[width:]):
                raise DataError(
                    f"{file}, line {line}: there are {len(row)} cells, and the header names {width}",
                    f"Name every column, and put quotes around any value that holds {layout.separator!r}.",
                )
            yield line, row if len(row) == width else (row + [""] * width)[:width]
    except csv.Error as error:
        remedy = 'Close each quoted cell, and write a quote inside one as "".'
        raise DataError(f"{file}, line {following}: {error}", remedy) from None


def _refuse_totals(sheet: Sheet) -> None:
    """Where no model reads the word "Total", the sums beside it would pass for an observation."""
    for index, column in enumerate(sheet.columns if len(sheet) > 2 and sheet.separator else ()):
        if _TOTAL.fullmatch(word := column[-1].as_py()) and pc.index(column, word).as_py() == len(sheet) - 1:
            remedy = "Delete that line. If it is an observation, move it up."
            raise sheet.error(index, len(sheet) - 1, "marks a row of totals", remedy)
