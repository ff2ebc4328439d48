"""Cells to dates in UTC. Each spelling is rewritten as ISO 8601, so nothing is left for a parser to guess."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from kerndsl.app.tables.cells import Cells, matches
from kerndsl.app.tables.options import how_to_set
from kerndsl.errors import DataError

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {name[:size]: i for i, name in enumerate(_MONTHS, 1) for size in (3, 4, None)}
_ISO = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[-+]\d\d:\d\d)?)?"
_ZONED = r".*:\d\d(?:\.\d+)?(?:Z|[-+]\d\d:\d\d)"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_DAYS = (
    r"(?P<year>\d{4})[-/.年](?P<month>\d\d?)(?:[-/.月](?P<day>\d\d?)日?|月)?",
    r"(?P<year>\d{4})(?:(?P<month>\d\d)(?P<day>\d\d))?",
    r"(?P<year>\d{4})[- ]?q(?P<quarter>[1-4])",
    r"(?P<year>\d{4})[- ](?P<name>[a-z]{3,9})(?:[- ](?P<day>\d\d?))?",
    r"(?P<first>\d\d?)[-/.] ?(?P<second>\d\d?)[-/.] ?(?P<year>\d{4}|\d\d)",
    r"(?P<month>\d\d?)[-/](?P<year>\d{4})",
    r"(?:(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[-/ ]?)?(?P<name>[a-z]{3,9})[.,]?[-/ ]?(?P<year>\d{4}|\d\d)",
    r"(?P<name>[a-z]{3,9})\.? (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?P<year>\d{4})",
)
_TIME = (
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?P<seconds>:\d\d(?:[.,]\d+)?)? ?(?P<half>[ap]m)?"
    r" ?(?P<zone>z|utc|gmt|[-+]\d\d(?::?\d\d)?)?)?"
)
_SPELLINGS = [re.compile(_WEEKDAY + day + _TIME, re.IGNORECASE | re.ASCII) for day in _DAYS]
_REMEDY = f"Write dates as in 2024-01-31, or {how_to_set('date_format', '%d.%m.%Y')}."

Fields = Mapping[str, str]


def _fields(text: str) -> Fields:
    """The parts of a date, or none if the text is no date."""
    match = next(filter(None, (spelling.fullmatch(text) for spelling in _SPELLINGS)), None)
    fields = {key: value.lower() for key, value in match.groupdict().items() if value} if match else {}
    return fields if fields.get("name", "may") in _MONTH_NUMBERS else {}


def look_like_dates(texts: pa.ChunkedArray, date_format: str | None) -> np.ndarray:
    spelled = np.array([bool(_fields(text)) for text in texts.to_pylist()], bool)
    return spelled | ~np.isnat(_convert(texts, date_format)) if date_format else spelled


def read_dates(cells: Cells) -> np.ndarray:
    """Times in UTC, with NaT for those that are missing."""
    if not cells.is_text:
        return _stored(cells)
    present = cells.present
    for date_format in filter(None, (cells.reading.date_format, cells.precedent.reading.date_format)):
        # Other date columns of the same file, or a later file, may well be spelled in a standard way.
        if not np.isnat(dates := _convert(cells.plain, date_format))[present].all():
            return _checked(cells, dates, f"does not fit the date format {date_format!r}")
    texts = cells.plain if matches(cells.plain, _ISO)[present].all() else _respelled(cells)
    dates = _checked(cells, _convert(texts, "ISO8601"), "is not a date")
    if (zoned := matches(texts, _ZONED)).any() and (bare := present & ~zoned).any():
        raise cells.error(bare, "has no time zone, and others have", "Give every time a zone, or none.")
    return dates


def _stored(cells: Cells) -> np.ndarray:
    if pa.types.is_duration(cells.raw.type) or pa.types.is_timestamp(cells.raw.type):
        return cells.raw.to_numpy()
    if pa.types.is_date(cells.raw.type):
        return cells.raw.cast(pa.timestamp("ms")).to_numpy()
    raise cells.sheet.error(cells.index, 0, "is not a date", f"The column holds {cells.raw.type}.")


def _convert(texts: pa.ChunkedArray, date_format: str) -> np.ndarray:
    if date_format != "ISO8601" and "%" not in date_format:
        raise DataError(f"{date_format!r} is not a date format", "Use strptime's codes, as in %d.%m.%Y.")
    try:
        dates = pd.to_datetime(texts.to_pandas(), format=date_format, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise DataError(f"{date_format!r} is not a date format: {error}") from None
    return dates.dt.tz_convert(None).to_numpy()


def _checked(cells: Cells, dates: np.ndarray, problem: str) -> np.ndarray:
    if (wrong := cells.present & np.isnat(dates)).any():
        raise cells.error(wrong, problem, _REMEDY)
    return np.where(cells.present, dates, np.datetime64("NaT"))


def _respelled(cells: Cells) -> pa.ChunkedArray:
    texts = cells.plain.filter(cells.present).unique().to_pylist()
    found = {text: fields for text in texts if (fields := _fields(text))}
    for text, fields in found.items():
        if len(fields["year"]) == 2:
            raise _error(cells, text, "does not tell its century", _REMEDY)
    order = _order(cells, {text: fields for text, fields in found.items() if "first" in fields})
    iso = {text: _iso(fields, order) for text, fields in found.items()}
    return pa.chunked_array([[iso.get(text, "") for text in cells.plain.to_pylist()]], pa.string())


def _order(cells: Cells, dates: Mapping[str, Fields]) -> str:
    """Whether the day or the month comes first in dates such as 01/02/2024."""
    if cells.reading.date_order:
        return cells.reading.date_order
    pairs = {text: (int(fields["first"]), int(fields["second"])) for text, fields in dates.items()}
    day_first = next((text for text, (first, _) in pairs.items() if first > 12), None)
    month_first = next((text for text, (_, second) in pairs.items() if second > 12), None)
    if day_first and month_first and day_first != month_first:
        raise _error(cells, month_first, f"cannot be in the same order as {day_first!r}", _REMEDY)
    if day_first or month_first:
        return "dmy" if day_first else "mdy"
    doubtful = next((text for text, (first, second) in pairs.items() if first != second), None)
    if doubtful and not cells.precedent.reading.date_order:
        remedy = f"Say which comes first: {how_to_set('date_order', 'dmy', 'mdy')}."
        raise _error(cells, doubtful, "could have the day or the month first", remedy)
    return cells.precedent.reading.date_order or "dmy"


def _error(cells: Cells, text: str, problem: str, remedy: str) -> DataError:
    return cells.sheet.error(cells.index, cells.plain.index(text).as_py(), problem, remedy)


def _iso(fields: Fields, order: str) -> str:
    day, month = int(fields.get("day", 1)), int(fields.get("month", 1))
    if "first" in fields:
        day, month = (int(fields[key]) for key in ("first", "second")[:: 1 if order == "dmy" else -1])
    elif "name" in fields:
        month = _MONTH_NUMBERS[fields["name"]]
    elif "quarter" in fields:
        month = 3 * int(fields["quarter"]) - 2
    hour = int(fields.get("hour", 0))
    if "half" in fields and hour <= 12:
        hour = hour % 12 + 12 * (fields["half"] == "pm")
    zone = fields.get("zone", "").replace(":", "")
    zone = "Z" if zone.isalpha() else zone and f"{zone[:3]}:{zone[3:] or '00'}"
    time = f"{hour:02}:{fields.get('minute', '00')}{fields.get('seconds', '').replace(',', '.')}"
    return f"{fields['year']}-{month:02}-{day:02}T{time}{zone}"
