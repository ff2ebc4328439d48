"""A fit: a curve with its components for one input, maps for two, and slices for more."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from kerndsl.app.dataset import Dataset, columns_read, training_rows
from kerndsl.app.families import family_of
from kerndsl.app.plots.canvas import ACCENT, LINE, POINTS, caption, drawing, is_continuous, spread, varied
from kerndsl.errors import DataError

_CURVE_POINTS, _MAP_SIDE, _SLICE_POINTS = 2000, 80, 200
_MOST_DOTS, _MOST_PANELS, _MOST_LABELS = 5000, 9, 24


@dataclass(frozen=True)
class _Scene:
    """A model with its training rows, and any other rows, whose targets may be unknown."""

    model: Any
    target: str
    X: pd.DataFrame
    y: np.ndarray
    other: pd.DataFrame | None
    observed: np.ndarray | None

    def predictions(self, rows: pd.DataFrame) -> dict[str, np.ndarray]:
        return family_of(self.model).predictions(self.model, rows)

    def extent(self, name: str) -> pd.Series:
        return self.X[name] if self.other is None else pd.concat([self.X[name], self.other[name]])


def plot_fit(path: Path, model: Any, target: str, new: Dataset | None = None) -> None:
    X, y = training_rows(model)
    if y.size != len(X):
        raise DataError("a model of several targets cannot be plotted", "Leave out --plot.")
    names = model.kernel_.schema.names
    if new and not names:
        X = X.set_axis(new.X.columns, axis=1)
    scene = _Scene(
        model, caption(target, 40), X, y.ravel(), new.X.dropna() if new else None, new.y if new else None
    )
    inputs = [(names or X.columns)[i] for i in columns_read(model)]
    smooth = all(is_continuous(X[name]) and X[name].nunique() > 1 for name in inputs)
    with drawing(path) as figure:
        if smooth and len(inputs) == 1:
            _curve(figure, scene, inputs[0])
        elif smooth and len(inputs) == 2:
            _maps(figure, scene, *inputs)
        else:
            _slices(figure, scene, inputs)


def _some(count: int, most: int = _MOST_DOTS) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(count)[:most])


def _dots(axes: Any, x: Any, y: Any, colour: str, label: str, size: float | None = None) -> None:
    rows = _some(len(x))
    size = size or min(14, max(2, 3000 / len(rows)))
    axes.scatter(np.asarray(x)[rows], np.asarray(y)[rows], size, colour, linewidths=0, label=label, zorder=3)


def _band(axes: Any, x: np.ndarray, found: dict[str, np.ndarray]) -> None:
    axes.plot(x, found["mean"], color=LINE, linewidth=1.1, label="mean")
    if "lower" in found:
        axes.fill_between(
            x, found["lower"], found["upper"], color=LINE, alpha=0.2, lw=0, label="95% interval"
        )


def _curve(figure: Figure, scene: _Scene, name: str) -> None:
    model = scene.model
    parts = [part for part in family_of(model).components(model) if part != "mean" or model.mean == "linear"]
    parts = parts[:_MOST_PANELS] if len(parts) > 1 else []
    figure.set_size_inches(10, 4.5 + 1.5 * len(parts))
    panels = figure.subplots(1 + len(parts), sharex=True, squeeze=False, height_ratios=[3] + [1] * len(parts))
    top, *below = panels[:, 0]
    forecast = scene.other is None and scene.X[name].dtype.kind == "M"
    x = spread(scene.extent(name), _CURVE_POINTS, 0.1 * forecast)
    grid = varied(scene.X, {name: x})
    _band(top, x, scene.predictions(grid))
    _dots(top, scene.X[name], scene.y, POINTS, "fitted rows")
    if scene.other is not None and scene.observed is not None:
        _dots(
            top,
            scene.other[name],
            scene.observed,
            ACCENT,
            "scored rows",
            min(14, max(4, 3000 / len(scene.y))),
        )
    top.set_title(scene.target)
    top.legend()
    scale = model.get_params().get("transform")
    for axes, part in zip(below, parts, strict=True):
        # No band: it would mostly show that the components can trade a constant among themselves.
        axes.plot(x, model.predict(grid, component=part), color=LINE, linewidth=1)
        axes.set_title(caption(part) + (f" ({scale} scale)" if scale else ""))
    panels[-1, 0].set_xlabel(caption(name))


def _maps(figure: Figure, scene: _Scene, across: str, up: str) -> None:
    x, y = (spread(scene.extent(name), _MAP_SIDE) for name in (across, up))
    found = scene.predictions(varied(scene.X, {across: np.tile(x, len(y)), up: np.repeat(y, len(x))}))
    maps = [("mean", f"mean of {scene.target}", "viridis"), ("latent_std", "std of the mean", "magma")]
    maps = [entry for entry in maps if entry[0] in found]
    figure.set_size_inches(5.8 * len(maps), 4.8)
    rows = scene.X.iloc[_some(len(scene.X))]
    for axes, (key, title, colours) in zip(
        figure.subplots(1, len(maps), squeeze=False)[0], maps, strict=True
    ):
        values = found[key].reshape(len(y), len(x))
        figure.colorbar(
            axes.pcolormesh(x, y, values, cmap=colours, shading="gouraud", rasterized=True), ax=axes
        )
        axes.scatter(rows[across], rows[up], min(6, 2000 / len(rows)), "white", alpha=0.6, linewidths=0)
        if scene.other is not None and scene.observed is not None:
            _dots(axes, scene.other[across], scene.other[up], ACCENT, "scored rows", min(9, 3000 / len(rows)))
        axes.set(title=title, xlabel=caption(across), ylabel=caption(up))


def _slices(figure: Figure, scene: _Scene, inputs: list[str]) -> None:
    shown = inputs[:_MOST_PANELS]
    across = max(1, min(3, len(shown)))
    down = math.ceil(len(shown) / across)
    figure.set_size_inches(11, 4 + 2.5 * down)
    halves = figure.add_gridspec(2, height_ratios=[4, max(2.5 * down, 0.01)])
    upper, lower = figure.add_subfigure(halves[0]), figure.add_subfigure(halves[1])
    _agreement(scene, *upper.subplots(1, 2))
    which = "Each input" if shown == inputs else f"The first {len(shown)} of {len(inputs)} inputs"
    lower.suptitle(f"{which}, with the others at typical values", x=0.01, ha="left", fontsize=11)
    first = None
    for index, name in enumerate(shown, 1):
        axes = lower.add_subplot(down, across, index, sharey=first)
        first = first or axes
        axes.set(xlabel=caption(name, 40), ylabel=scene.target if (index - 1) % across == 0 else "")
        if is_continuous(scene.X[name]):
            x = spread(scene.extent(name), _SLICE_POINTS)
            _band(axes, x, scene.predictions(varied(scene.X, {name: x})))
        else:
            _levels(axes, scene, name)


def _levels(axes: Any, scene: _Scene, name: str) -> None:
    labels = sorted(scene.X[name].value_counts().index[:_MOST_LABELS], key=lambda label: (len(label), label))
    found, x = scene.predictions(varied(scene.X, {name: labels})), np.arange(len(labels))
    if "lower" in found:
        axes.vlines(x, found["lower"], found["upper"], color=LINE, alpha=0.3, linewidth=5)
    axes.plot(x, found["mean"], "o", color=LINE)
    crowded = {"rotation": 90, "fontsize": 7.5} if len("".join(labels)) > 30 else {}
    axes.set_xticks(x, [caption(label, 14) for label in labels], **crowded)
    axes.set_xlim(-0.5, len(labels) - 0.5)


def _agreement(scene: _Scene, left: Any, right: Any) -> None:
    groups = [(scene.X, scene.y, POINTS, "fitted rows")]
    if scene.other is not None and scene.observed is not None:
        groups.append((scene.other, scene.observed, ACCENT, "scored rows"))
    for X, y, colour, label in groups:
        rows = _some(len(X), 2000)
        mean = scene.model.predict(X.iloc[rows])
        _dots(left, mean, y[rows], colour, label)
        _dots(right, mean, y[rows] - mean, colour, label)
    middle = float(np.median(scene.y))
    left.axline((middle, middle), slope=1, color=LINE, linewidth=1)
    right.axhline(0, color=LINE, linewidth=1)
    left.set(title=f"{scene.target}: observed against predicted", xlabel="predicted", ylabel="observed")
    right.set(title="Residuals", xlabel="predicted", ylabel="observed − predicted")
    left.legend()
