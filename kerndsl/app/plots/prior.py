"""A kernel before any fit, along one of its inputs: its values, or functions drawn from it."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import kerndsl
from kerndsl.app.dataset import column_uses, named_columns
from kerndsl.app.plots.canvas import LINE, caption, drawing, is_continuous, spread, varied
from kerndsl.errors import DataError
from kerndsl.kernel import Kernel
from kerndsl.language import nodes as n

_POINTS, _SAMPLES, _MOST_COLUMNS = 501, 4, 16


def plot_kernel(path: Path, kernel: Kernel, X: pd.DataFrame | None) -> None:
    bound, grid, name = _line(kernel, X)
    x, gram, middle = grid[name].to_numpy(), bound(grid), _POINTS // 2
    with drawing(path) as figure:
        figure.set_size_inches(11, 4.6)
        left, right = figure.subplots(1, 2, width_ratios=[1.2, 1])
        left.plot(x, gram[middle], color=LINE)
        centre = np.datetime_as_string(x[middle], "D") if x.dtype.kind == "M" else f"{x[middle].round(12):.4}"
        left.set(title=f"Covariance with {caption(name, 30)} = {centre}", xlabel=caption(name))
        figure.colorbar(right.pcolormesh(x, x, gram, rasterized=True), ax=right)
        right.set(title="Covariance of each pair", xlabel=caption(name), ylabel=caption(name))
        figure.suptitle(_title(bound), x=0.01, ha="left")


def plot_samples(path: Path, kernel: Kernel, X: pd.DataFrame | None) -> None:
    bound, grid, name = _line(kernel, X)
    x, reach = grid[name].to_numpy(), 1.96 * np.sqrt(bound.diag(grid))
    samples = kerndsl.compile(bound, grid).sample(_SAMPLES)
    with drawing(path) as figure:
        figure.set_size_inches(10, 4.6)
        axes = figure.subplots()
        axes.fill_between(x, -reach, reach, color=LINE, alpha=0.1, linewidth=0)
        axes.plot(x, samples, linewidth=1.2)
        axes.set(title=f"Samples of {_title(bound)}", xlabel=caption(name))


def _title(kernel: Kernel) -> str:
    return caption(f"{kernel:.3}".rpartition("\n")[2])


def _line(kernel: Kernel, X: pd.DataFrame | None) -> tuple[Kernel, pd.DataFrame, str]:
    """The kernel with rows that differ in one column: over the data's range, or else over its own scales."""
    if X is not None:
        return _along(kernel.bind(X), X)
    errors = []
    for ends in _ranges(kernel):
        try:
            bound, grid, name = _along(kernel, ends)
            bound.meet(grid)
        except DataError as error:
            errors.append(error)
        else:
            return bound, grid, name
    raise errors[0]


def _along(kernel: Kernel, X: pd.DataFrame) -> tuple[Kernel, pd.DataFrame, str]:
    numeric, _ = column_uses(kernel, list(X.columns))
    names = [
        name for i, name in enumerate(X.columns) if (i in numeric or not numeric) and is_continuous(X[name])
    ]
    if not names:
        raise DataError("this kernel reads no number or date to plot it along")
    return kernel, varied(X, {names[0]: spread(X[names[0]], _POINTS)}), names[0]


def _ranges(kernel: Kernel) -> Iterator[pd.DataFrame]:
    """The ends of ranges to plot over, the likeliest first: a kernel may refuse a width or a sign."""
    reach = 3 * (_largest(kernel, "period") or _largest(kernel, "length") or 1)
    timed = any(parameter.unit for parameter in kernel.parameters.values())
    widths = (["x"] if width == 1 else [f"x[{i}]" for i in range(width)] for width in range(1, _MOST_COLUMNS))
    for names in [named] if (named := named_columns(kernel)) else widths:
        for low, high in ((-reach, reach), (reach / _POINTS, 2 * reach), (1 / _POINTS, 1 - 1 / _POINTS)):
            ends = np.array([low, high])
            if timed:
                ends = np.datetime64("2000-01-01", "ms") + (np.clip(ends, -7e5, 7e5) * 864e5).astype("m8[ms]")
            yield pd.DataFrame(dict.fromkeys(names, ends))


def _largest(kernel: Kernel, role: str) -> float:
    return max(
        (
            float(kernel.parameters[value.key].value.max())
            for base in n.walk(kernel.tree)
            if isinstance(base, n.Base)
            for argument, value in zip(base.entry.arguments, base.arguments, strict=True)
            if argument.role == role and isinstance(value, n.Param)
        ),
        default=0.0,
    )
