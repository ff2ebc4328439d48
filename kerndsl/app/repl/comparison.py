"""The fits of a session, side by side."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from kerndsl.app import console
from kerndsl.app.fitting import Fit

_WIDEST_KERNEL = 48


def compare(fits: Sequence[Fit]) -> None:
    """One table for each set of targets, since likelihoods of different rows say nothing of each other."""
    groups: dict[bytes, list[tuple[int, Fit]]] = {}
    for number, fit in enumerate(fits, 1):
        groups.setdefault(fit.training.targets.tobytes(), []).append((number, fit))
    for group in groups.values():
        first = group[0][1].training
        rows = [_row(number, fit) for number, fit in group]
        header = list(dict.fromkeys(name for row in rows for name in row))
        cells: list[list[Any]] = [[console.styled(name, "dim") for name in [*header, ""]]]
        best = min((row["BIC"] for row in rows if "BIC" in row), default=None)
        for row in rows:
            mark = "← lowest BIC" if len(rows) > 1 and "BIC" in row and row["BIC"] == best else ""
            cells.append(
                [*(_shown(name, row.get(name, "")) for name in header), console.styled(mark, "green")]
            )
        title = f"{first.target} in {first.sheet.path}, {console.counted(len(first.X), 'row')}"
        console.section(title, console.aligned(cells, right=[0, *range(2, len(header))]))


def _row(number: int, fit: Fit) -> dict[str, Any]:
    options = fit.spec.model.model_dump(
        include={"transform", "mean", "noise", "alpha"}, exclude_defaults=True
    )
    text = " ".join(fit.spec.text.rpartition("\n")[2].split())
    text = text if len(text) <= _WIDEST_KERNEL else text[: _WIDEST_KERNEL - 1] + "…"
    row = {"fit": number, "kernel": text + "".join(f", {key} {value}" for key, value in options.items())}
    if (likelihood := fit.spec.model.figures(fit.model)["log_likelihood"]) is not None:
        count = fit.spec.model.fitted_count(fit.model)
        bic = count * float(np.log(len(fit.training.X))) - 2 * likelihood
        row |= {"parameters": count, "log likelihood": likelihood, "BIC": bic}
    return row | {f"held-out {key.upper()}": v for key, v in (fit.scores or {}).items() if key != "coverage"}


def _shown(name: str, value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:.4g}" if name.startswith("held") else f"{value:.2f}"
