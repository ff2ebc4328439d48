"""A model's mean function, as well-scaled independent columns to regress on."""

from __future__ import annotations

from typing import Any

import numpy as np

from kerndsl.kernel import Kernel
from kerndsl.kernel.resolve import resolve
from kerndsl.numerics import pytree, static

MEANS = ("zero", "constant", "linear")
_DEPENDENT = 1e-9  # a singular value of the standardised columns


def trend_columns(mean: str, kernel: Kernel) -> tuple[int, ...]:
    """For a linear mean, all the numbers and dates, except those that the kernel reads only as labels."""
    if mean != "linear" or (schema := kernel.schema) is None:
        return ()
    labels = resolve(kernel.source.tree, kernel.source.parameters, schema.names, schema.kinds).labels
    return tuple(i for i, kind in enumerate(schema.kinds) if kind in ("number", "date") and i not in labels)


@pytree
class Trend:
    """The design is `intercept` + (x - `center`) `slopes`, and the targets are regressed on it less `offset`.

    Taking the offset out first changes no result, but keeps a large one from costing digits.
    """

    columns: tuple[int, ...] = static()
    center: Any
    intercept: Any
    slopes: Any
    offset: Any

    @staticmethod
    def of(mean: str, columns: tuple[int, ...], points: np.ndarray, targets: np.ndarray) -> Trend:
        if mean == "zero":
            return Trend((), np.zeros(0), np.zeros(0), np.zeros((0, 0)), np.zeros(targets.shape[1]))
        center, slopes = _whitening(points[:, list(columns)])
        intercept = np.eye(1, 1 + slopes.shape[1])[0]
        # Targets that never vary keep their size, which is then the only scale that a fit has to go by.
        offset = np.median(targets, axis=0) * np.ptp(targets, axis=0).any()
        return Trend(columns, center, intercept, np.pad(slopes, [(0, 0), (1, 0)]), offset)

    def design(self, points: Any) -> Any:
        """(rows, design columns), of NumPy or traced points."""
        return self.intercept + (points[:, np.array(self.columns, int)] - self.center) @ self.slopes

    def slope(self, column: int) -> np.ndarray:
        """The design's derivative along a column of the data."""
        return self.slopes[self.columns.index(column)] if column in self.columns else 0 * self.intercept


def _whitening(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The columns' center, and a map of the centred columns to as many uncorrelated ones as they span."""
    center = x[0] + (x - x[0]).mean(axis=0)
    reach = np.abs(x - center).max(axis=0)
    # A column that varies only in its last digits is constant.
    rounding = 8 * np.finfo(float).eps * np.abs(x).max(axis=0)
    if not (varies := reach > rounding).any():
        return center, np.zeros((x.shape[1], 0))
    scale = np.where(varies, 1 / np.where(varies, reach, 1), 0)
    _, sizes, axes = np.linalg.svd((x - center) * scale / np.sqrt(len(x)), full_matrices=False)
    kept = sizes > np.maximum(_DEPENDENT * sizes[0], np.abs(axes) @ (rounding * scale) / 8)
    return center, scale[:, None] * axes[kept].T / sizes[kept]
