"""Which rows are kept out of a fit, to score it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from kerndsl.errors import DataError

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Holdout:
    which: str
    size: float
    is_percent: bool

    @staticmethod
    def parse(text: str) -> Holdout:
        match = re.fullmatch(r"(last|random):(?:(\d{1,12})|(\d{1,3}(?:\.\d+)?)%)", text.strip())
        if not match:
            raise DataError(
                f"{text!r} is not a holdout", "Write last:24, last:10%, random:100 or random:20%."
            )
        return Holdout(match[1], float(match[2] or match[3]), bool(match[3]))

    def rows(self, X: pd.DataFrame) -> np.ndarray:
        """A mask of the held rows. If an input is a date, the last are the latest in any order of rows."""
        count = round(self.size * len(X) / 100 if self.is_percent else self.size)
        if not 0 < count < len(X):
            cause = f"the holdout takes {count:,} of the {len(X):,} rows"
            raise DataError(cause, "Hold out at least one row, and leave some to fit.")
        dates = [column.to_numpy() for _, column in X.items() if column.dtype.kind == "M"]
        if self.which == "random":
            order = np.random.default_rng(0).permutation(len(X))
        else:
            order = np.argsort(dates[0], kind="stable") if dates else np.arange(len(X))
        held = np.zeros(len(X), bool)
        held[order[-count:]] = True
        return held
