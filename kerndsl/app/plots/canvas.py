"""The look that all plots share, and how they reach a file."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from kerndsl.app.console import harmless
from kerndsl.models.files import atomic_write

LINE, ACCENT, POINTS = "#1f6fb2", "#d9590d", "#30343a"
_STYLE: Any = {
    # A column's name is text, even with a $ in it.
    "text.parse_math": False,
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e9ebee",
    "legend.frameon": False,
    "date.converter": "concise",
    "font.size": 9.5,
}


@contextmanager
def drawing(path: Path) -> Iterator[Figure]:
    """A figure that is written to the path when the block ends. No display is needed."""
    with matplotlib.rc_context(_STYLE):
        figure = Figure(layout="constrained")
        yield figure
        with atomic_write(path) as file:
            figure.savefig(file, format=path.suffix[1:].lower(), dpi=140)


def caption(text: object, limit: int = 90) -> str:
    line = " ".join(harmless(str(text)).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def is_continuous(column: pd.Series) -> bool:
    return column.dtype.kind in "fMm"


def spread(values: Any, count: int, beyond: float = 0.0) -> np.ndarray:
    """Evenly spaced numbers or dates over the range of the values, and a share of it further."""
    values = np.asarray(values)
    if values.dtype.kind in "Mm":
        unit = f"{values.dtype.kind}8[us]"
        return spread(values.astype(unit).astype(np.int64), count, beyond).astype(np.int64).astype(unit)
    low, high = float(values.min()), float(values.max())
    return np.linspace(low, high + beyond * (high - low), count)


def varied(X: pd.DataFrame, columns: dict[str, Any]) -> pd.DataFrame:
    """Rows with these columns, and each other at its middle value or its commonest label."""
    typical = {
        name: column.sort_values().iloc[len(column) // 2] if is_continuous(column) else column.mode().iloc[0]
        for name, column in X.items()
    }
    return pd.DataFrame(typical | columns)
