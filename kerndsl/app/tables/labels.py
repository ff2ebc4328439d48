"""Cells to labels, which mean the same in every file that a model meets."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kerndsl.app.tables.cells import Cells
from kerndsl.app.tables.options import how_to_set

_WHOLE = re.compile(r"(-?(?:0|[1-9]\d*))[.,]00?")


def _label(text: str) -> str:
    """Without what programs change unasked: 3 to 3.0, true to TRUE, the coding of accents and spaces."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    return text.lower() if text.lower() in ("true", "false") else text


def _folded(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold().removesuffix(".")


def read_labels(cells: Cells, known: Sequence[str] = ()) -> np.ndarray:
    """Text, with None for empty cells, spelled as in the `known` labels of a model."""
    try:
        texts = pc.if_else(cells.raw.is_null(nan_is_null=True), "", cells.raw.cast(pa.string()))
    except pa.ArrowException:
        raise cells.sheet.error(
            cells.index, 0, "is no label", f"The column holds {cells.raw.type}."
        ) from None
    encoded = texts.combine_chunks().dictionary_encode()
    codes, absent = encoded.indices.to_numpy(), {"", *cells.markers}
    spellings = {_label(label): label for label in known} | {label: label for label in known}
    alike = {_folded(_label(label)): label for label in known}
    labels: list[str | None] = []
    for code, text in enumerate(encoded.dictionary.to_pylist()):
        label = _label(text)
        if text in absent:
            labels.append(None)
        elif text in spellings or label in spellings:
            labels.append(spellings.get(text) or spellings[label])
        elif (
            twin := alike.setdefault(_folded(label), label)
        ) == label or cells.reading.label_case == "match":
            labels.append(label)
        elif cells.reading.label_case == "ignore":
            labels.append(twin)
        else:
            remedy = f"Spell them alike, or {how_to_set('label_case', 'ignore', 'match')}."
            raise cells.error(codes == code, f"may or may not be the label {twin!r}", remedy)
    return np.array(labels, object)[codes]
