"""One column of a sheet, with the options that it is read by."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kerndsl.app.tables.options import Precedent, Reading
from kerndsl.app.tables.sheet import Sheet
from kerndsl.errors import DataError

# These stand for no value among numbers and dates. Among labels they are labels.
_MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "-", "–", "—", "?", ".")
# Not NFKC, which would turn 10² into 102.
_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | str.maketrans("−\xa0\u2009\u202f’", "-   '")


def matches(texts: pa.ChunkedArray, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, f"^(?:{pattern})$", ignore_case=True).to_numpy()


@dataclass(frozen=True)
class Cells:
    sheet: Sheet
    index: int
    reading: Reading
    precedent: Precedent

    @property
    def raw(self) -> pa.ChunkedArray:
        return self.sheet.columns[self.index]

    @property
    def is_text(self) -> bool:
        return self.raw.type == pa.string()

    @functools.cached_property
    def plain(self) -> pa.ChunkedArray:
        """The text with typographic signs, spaces and digits in their ASCII forms."""
        if pc.all(pc.string_is_ascii(self.raw)).as_py():
            return self.raw
        return pa.chunked_array([[cell.translate(_ASCII) for cell in self.raw.to_pylist()]], pa.string())

    @functools.cached_property
    def present(self) -> np.ndarray:
        """Which text cells claim to hold a number or a date."""
        markers = [*_MISSING, *(marker.lower() for marker in self.markers)]
        return ~pc.is_in(pc.utf8_lower(self.plain), pa.array(markers)).to_numpy()

    @property
    def markers(self) -> list[str]:
        """What the user has said stands for no value."""
        return [m if isinstance(m, str) else repr(m).removesuffix(".0") for m in self.reading.missing]

    def error(self, rows: np.ndarray, problem: str, remedy: str) -> DataError:
        """An error about the first of the marked rows."""
        others = int(rows.sum()) - 1
        more = f" ({others:,} more like it)" if others else ""
        return self.sheet.error(self.index, int(rows.argmax()), problem + more, remedy)
