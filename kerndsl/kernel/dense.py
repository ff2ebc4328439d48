"""Dense values of a kernel, in tiles of a few sizes so that a new number of rows seldom compiles."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kerndsl.codegen import Covariance
from kerndsl.errors import DataError
from kerndsl.numerics import compiled, float64

_TILE_SIDES, _DIAGONAL_LENGTHS = (32, 256), (256, 16384)


_tile, _diagonal = compiled(Covariance.tile), compiled(Covariance.variance)


def _blocks(points: np.ndarray, sizes: Sequence[int]) -> Iterator[tuple[slice, Any]]:
    """The rows a block at a time, columns first, with the last row repeated to fill the last block."""
    size = next((size for size in sizes if len(points) <= size), sizes[-1])
    for start in range(0, len(points), size):
        rows = np.minimum(np.arange(start, start + size), len(points) - 1)
        yield slice(start, min(start + size, len(points))), np.ascontiguousarray(points[rows].T)


def _finite(values: np.ndarray, *starts: int) -> np.ndarray:
    if not (finite := np.isfinite(values)).all():
        index = np.argwhere(~finite)[0]
        rows = " and ".join(str(row) for row in index + starts)
        raise DataError(
            f"the kernel's value is {values[tuple(index)]} at row{'s' * (len(starts) - 1)} {rows}",
            "It overflows or is undefined there. Scale the inputs or the parameters to a moderate size.",
        )
    return values


@float64()
def diagonal(kernel: Covariance, points: np.ndarray) -> np.ndarray:
    result = np.empty(len(points))
    for rows, x in _blocks(points, _DIAGONAL_LENGTHS):
        result[rows] = np.asarray(_diagonal(kernel, x))[: rows.stop - rows.start]
    return _finite(result, 0)


@float64()
def gram(kernel: Covariance, points: np.ndarray, others: np.ndarray | None = None) -> np.ndarray:
    """The values between two sets of rows; or of one set with itself, exactly symmetric and with `White`."""
    shape = len(points), len(points if others is None else others)
    try:
        result = np.empty(shape)
    except MemoryError:
        raise DataError(
            f"a {shape[0]:,} by {shape[1]:,} matrix needs {8e-9 * shape[0] * shape[1]:,.0f} GB",
            "Use kerndsl.compile, whose plans need not form it.",
        ) from None
    right = list(_blocks(points if others is None else others, _TILE_SIDES))
    for i, (rows, x) in enumerate(right if others is None else _blocks(points, _TILE_SIDES)):
        for columns, y in right[: i + 1] if others is None else right:
            tile = np.asarray(_tile(kernel, x, y))[: rows.stop - rows.start, : columns.stop - columns.start]
            _finite(tile, rows.start, columns.start)
            if others is None:
                tile = np.where(np.tri(len(tile), dtype=bool), tile, tile.T) if rows == columns else tile
                result[columns, rows] = tile.T
            result[rows, columns] = tile
    if others is None and kernel.program.has_white:
        np.fill_diagonal(result, diagonal(kernel, points))
    return result
