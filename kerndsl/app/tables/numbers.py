"""Cells to numbers, with a decimal point or a decimal comma."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kerndsl.app.tables.cells import Cells, matches
from kerndsl.app.tables.options import how_to_set

_OTHER = {".": ",", ",": "."}
_BOOLEAN = "true|false"
_WITNESS_ROWS = 1000


def _pattern(decimal: str) -> str:
    grouped = "|".join(
        rf"[1-9]\d{{0,2}}(?:{re.escape(mark)}\d{{3}})+" for mark in (_OTHER[decimal], " ", "'")
    )
    return rf"[-+]?(?:(?:\d+|{grouped})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[-+]?\d+)?"


def look_like_numbers(texts: pa.ChunkedArray) -> np.ndarray:
    return matches(texts, "|".join([*map(_pattern, _OTHER), _BOOLEAN]))


def read_numbers(cells: Cells) -> np.ndarray:
    """Finite float64 values, with NaN for those that are missing."""
    values = _parsed(cells) if cells.is_text else _stored(cells)
    if (infinite := np.isinf(values)).any():
        raise cells.error(infinite, "is not a finite number", "Correct it, or leave the cell empty.")
    codes = [float(marker) for marker in cells.markers if re.fullmatch(r"-?\d+(\.\d+)?(e[-+]?\d+)?", marker)]
    return np.where(np.isin(values, codes), np.nan, values)


def _stored(cells: Cells) -> np.ndarray:
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    if not any(is_kind(cells.raw.type) for is_kind in kinds):
        raise cells.sheet.error(cells.index, 0, "is not a number", f"The column holds {cells.raw.type}.")
    return cells.raw.cast(pa.float64(), safe=False).to_numpy()


def _parsed(cells: Cells) -> np.ndarray:
    texts, present = cells.plain, cells.present
    if matches(texts, _BOOLEAN)[present].all():
        return np.where(present, matches(texts, "true"), np.nan)
    misfits = {mark: present & ~matches(texts, _pattern(mark)) for mark in _OTHER}
    if (stray := misfits["."] & misfits[","]).any():
        remedy = "Write a bare number or leave the cell empty. If it stands for no value, list it in "
        raise cells.error(stray, "is not a number", remedy + "missing = [...] under [data].")
    decimal = cells.reading.decimal or _decimal_mark(cells, misfits)
    if misfits[decimal].any():
        problem = f"does not fit the decimal mark {decimal!r}"
        source = "that the decimal option sets" if cells.reading.decimal else "of the other numbers"
        raise cells.error(misfits[decimal], f"{problem} {source}", "Use one decimal mark throughout.")
    bare = pc.replace_substring_regex(texts.filter(present), f"^[+]|[ '{_OTHER[decimal]}]", "")
    values = np.full(len(texts), np.nan)
    values[present] = pc.replace_substring(bare, ",", ".").cast(pa.float64()).to_numpy()
    return values


def _decimal_mark(cells: Cells, misfits: dict[str, np.ndarray]) -> str:
    mark = min(_OTHER, key=lambda mark: misfits[mark].sum())
    witnesses = misfits[_OTHER[mark]]
    doubtful = (
        cells.present
        & ~witnesses
        & matches(cells.plain, f".*[{_OTHER[mark] if witnesses.any() else '.,'}].*")
    )
    # One 1,5 among many like 2.345 is as likely a slip as a sign that they are thousands.
    if doubtful.sum() > witnesses.sum() and not matches(cells.plain, r".*(\..*,|,.*\.).*").any():
        return _undecided(cells, doubtful)
    return mark


def _undecided(cells: Cells, marked: np.ndarray) -> str:
    """The decimal mark of a column whose `marked` cells could have either."""
    if len(shown := _marks_shown(cells)) == 1:
        return shown.pop()
    earlier = cells.precedent
    separator = cells.sheet.separator or earlier.separator or ","
    if earlier.reading.decimal and separator == (earlier.separator or ","):
        return earlier.reading.decimal
    example = cells.plain[int(marked.argmax())].as_py()
    # Where commas separate the cells, a point is a decimal point.
    if separator == "," and "." in example and earlier.reading.decimal != ",":
        return "."
    readings = f"{example.replace(',', '.')} or {re.sub('[.,]', '', example)}"
    remedy = f"Name the decimal mark: {how_to_set('decimal', '.', ',')}."
    raise cells.sheet.error(cells.index, int(marked.argmax()), f"could be {readings}", remedy)


def _marks_shown(cells: Cells) -> set[str]:
    """The decimal marks that the sheet's other columns of numbers leave no doubt about."""
    shown = set()
    for index, column in enumerate(cells.sheet.columns):
        if index != cells.index and column.type == pa.string():
            fits = {mark: matches(column[:_WITNESS_ROWS], _pattern(mark)) for mark in _OTHER}
            shown |= {m for m in _OTHER if fits[m].mean() > 0.5 and (fits[m] & ~fits[_OTHER[m]]).any()}
    return shown
