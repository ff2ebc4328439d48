"""Whole fits from the default start. Answers are log likelihoods, in the units of y."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import OURS, Case, read_table

Work = Callable[[], float]
CO2 = Path(__file__).parents[2] / "examples" / "data" / "co2_weekly.csv"
CO2_KERNEL = (
    "50^2 * RBF(50) + 4 * RBF(100) * Periodic(1, fixed(1)) + 0.25 * RationalQuadratic(1, 1) + 0.01 * RBF(0.1)"
)
SUBSET = 2500
_SLACK = 0.05  # the likelihood that either optimiser's stopping rule may leave unclaimed


def co2() -> tuple[np.ndarray, np.ndarray]:
    """Decimal years through 1996, and the centred concentration."""
    import pandas as pd

    table = pd.read_csv(CO2, parse_dates=["date"]).dropna()
    table = table[table.date.dt.year <= 1996]
    years = 1970 + (table.date - pd.Timestamp("1970-01-01")).dt.days / 365.25
    return years.to_numpy()[:, None], (table.co2 - table.co2.mean()).to_numpy()


def regression_table(data: Path | None, name: str, rows: int | None) -> tuple[np.ndarray, np.ndarray]:
    table = read_table(data, name).to_numpy(float)
    if rows:
        table = table[np.random.default_rng(0).permutation(len(table))[:rows]]
    return table[:, :-1], table[:, -1]


def _ours(kernel: str, X: np.ndarray, y: np.ndarray, **options: str) -> Work:
    import kerndsl as kd

    model = kd.GPRegressor(kernel, **options)
    return lambda: model.fit(X, y).log_likelihood_


def ours_co2(_: Path | None) -> Work:
    return _ours(CO2_KERNEL, *co2(), mean="zero")


def sklearn_co2(_: Path | None) -> Work:
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, ExpSineSquared, RationalQuadratic, WhiteKernel

    seasonal = 4 * RBF(100) * ExpSineSquared(1, 1, periodicity_bounds="fixed")
    kernel = 50**2 * RBF(50) + seasonal + 0.25 * RationalQuadratic(1, 1) + 0.01 * RBF(0.1) + WhiteKernel(0.01)
    X, y = co2()
    return lambda: GaussianProcessRegressor(kernel).fit(X, y).log_marginal_likelihood_value_


def ours_table(name: str, rows: int | None, data: Path | None) -> Work:
    return _ours("Matern52(ard)", *regression_table(data, name, rows))


def sklearn_table(name: str, rows: int | None, data: Path | None) -> Work:
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

    X, y = regression_table(data, name, rows)
    model = GaussianProcessRegressor(ConstantKernel() * Matern(np.ones(X.shape[1]), nu=2.5) + WhiteKernel())

    def work() -> float:
        model.fit((X - X.mean(axis=0)) / X.std(axis=0), (y - y.mean()) / y.std())
        return model.log_marginal_likelihood_value_ - len(y) * np.log(y.std())

    return work


def as_high(ours: float, theirs: float) -> tuple[bool, str]:
    return ours >= theirs - _SLACK, f"log likelihood {theirs:.2f}, ours {ours:.2f}"


def _table_case(name: str, rows: int | None = None) -> Case:
    return Case(
        f"fit-{name}" + (f"-{rows}" if rows else ""),
        f"Fit Matern52(ard) with defaults to {f'{rows:,} rows of ' if rows else ''}{name}",
        {OURS: partial(ours_table, name, rows), "scikit-learn": partial(sklearn_table, name, rows)},
        as_high,
        target=4,
        cold=name not in ("concrete", "energy"),
        needs_data=True,
    )


CASES = [
    Case(
        "fit-co2",
        "Fit a kernel of four terms to the weekly CO2 series through 1996",
        {OURS: ours_co2, "scikit-learn": sklearn_co2},
        as_high,
        target=10,
        cold=True,
    ),
    *map(_table_case, ("concrete", "energy")),
    *(_table_case(name, rows) for name in ("kin8nm", "power_plant") for rows in (SUBSET, None)),
]
