"""The exact log likelihood on rows that are closed under a cyclic map. Each timed call plans anew."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import OURS, Case, agree, read_table

NOISE, ELEVATION_SCALE, WHEEL_SCALE = 0.01, 0.05, 0.3
Work = Callable[[], float]


def _elevations(name: str, data: Path | None) -> tuple[np.ndarray, np.ndarray, int]:
    """The points, which lie by latitude and then by longitude; the targets; and the number of longitudes."""
    table = read_table(data, name)
    return (
        table[["lon", "lat"]].to_numpy(),
        (table["elevation_m"].to_numpy() + 2000) / 2500,
        table["lon"].nunique(),
    )


def _wheel() -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    z = (rng.normal(size=(1024, 2)) @ [1, 1j]) * np.exp(2j * np.pi * np.arange(8) / 8)[:, None]
    z = rng.permutation(z.ravel())
    return np.column_stack([z.real, z.imag]), np.sin(3 * z.real) + 0.1 * rng.normal(size=len(z))


def _matern(distance: np.ndarray, lengthscale: float) -> np.ndarray:
    """Matérn 3/2, in place."""
    distance *= -np.sqrt(3) / lengthscale
    decay = np.exp(distance)
    np.subtract(1, distance, out=distance)
    distance *= decay
    return distance


def _terms(matrix: np.ndarray, targets: np.ndarray) -> tuple[float, float]:
    """logdet and the quadratic form, of a matrix that takes the noise and is overwritten."""
    from scipy.linalg import cholesky, solve_triangular

    matrix[np.diag_indices_from(matrix)] += NOISE
    lower = cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    whitened = solve_triangular(lower, targets, lower=True, check_finite=False)
    return 2 * np.log(lower.diagonal()).sum(), np.sum(whitened**2)


def _ours(expression: str, X: np.ndarray, y: np.ndarray) -> Work:
    import kerndsl as kd

    return lambda: kd.compile(expression, X, noise=NOISE).log_likelihood(y)


def ours_on_grid(name: str, data: Path | None) -> Work:
    X, y, order = _elevations(name, data)
    return _ours(f"hkd(sphere(Matern32({ELEVATION_SCALE})), shift({order}, period=360, column=0))", X, y)


def scipy_on_grid(name: str, data: Path | None) -> Work:
    from scipy.fft import dct, rfft

    X, y, order = _elevations(name, data)
    count, half = len(y) // order, order // 2 + 1
    lat, lags = np.radians(X[::order, 1]), np.sin(np.pi * np.arange(half) / order)[:, None] ** 2

    def work() -> float:
        blocks = np.empty((half, count, count))
        for i in range(count):
            haversine = np.sin((lat - lat[i]) / 2) ** 2 + lags * (np.cos(lat) * np.cos(lat[i]))
            blocks[:, i] = dct(_matern(2 * np.sqrt(haversine), ELEVATION_SCALE), type=1, axis=0, workers=-1)
        spectrum, total = rfft(y.reshape(count, order), norm="ortho"), len(y) * np.log(2 * np.pi)
        for t, block in enumerate(blocks):
            parts = np.column_stack([spectrum[:, t].real, spectrum[:, t].imag])
            total += (2 if 0 < t < half - 1 else 1) * sum(_terms(block, parts))
        return -0.5 * total

    return work


def ours_on_wheel(_: Path | None) -> Work:
    return _ours(f"hkd(Matern32({WHEEL_SCALE}), rotate(8))", *_wheel())


def scipy_on_wheel(_: Path | None) -> Work:
    from scipy.spatial.distance import cdist

    X, y = _wheel()
    return lambda: -0.5 * (sum(_terms(_matern(cdist(X, X), WHEEL_SCALE), y)) + len(y) * np.log(2 * np.pi))


def _grid(name: str, table: str, rows: int, target: float) -> Case:
    work = f"Exact log likelihood of {rows:,} global elevations, against a DCT and SciPy's Cholesky."
    contenders = {OURS: partial(ours_on_grid, table), "SciPy": partial(scipy_on_grid, table)}
    return Case(name, work, contenders, agree(1e-7), target, needs_data=True)


CASES = [
    _grid("harmonic-1deg", "etopo_1deg", 64_800, 1),
    _grid("harmonic-20min", "etopo_20min", 583_200, 1),
    Case(
        "harmonic-rotate",
        "Exact log likelihood of 8,192 points closed under rotate(8), against dense assembly and Cholesky.",
        {OURS: ours_on_wheel, "SciPy": scipy_on_wheel},
        agree(1e-9),
        10,
    ),
]
