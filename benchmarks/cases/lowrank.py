"""Low-rank ridge regression and likelihoods, beside scikit-learn's feature maps."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import OURS, Case, no_worse

Work = Callable[[], Any]
RIDGE = 0.01
_SQUARE_RANK = 192


def _regression() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Training rows and noisy targets; test rows and the truth there."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(204_800 + 4096, 8))
    truth = np.sin(X[:, 0]) + np.cos(X[:, 1] + X[:, 2]) + X[:, 3] * X[:, 4] / 4
    return X[4096:], truth[4096:] + 0.1 * rng.normal(size=204_800), X[:4096], truth[:4096]


def our_ridge(expression: str, _: Path | None) -> Work:
    import kerndsl as kd

    X, y, new, truth = _regression()
    return lambda: np.std(kd.compile(expression, X, noise=RIDGE).condition(y).mean(new) - truth)


def sklearn_ridge(name: str, _: Path | None) -> Work:
    from sklearn import kernel_approximation
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline

    X, y, new, truth = _regression()
    features = getattr(kernel_approximation, name)(gamma=1 / 18, n_components=1024, random_state=0)
    model = make_pipeline(features, Ridge(RIDGE, fit_intercept=False))
    return lambda: np.std(model.fit(X, y).predict(new) - truth)


def _square() -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(2**20, 2))
    return X, np.sin(6 * X[:, 0]) * np.cos(4 * X[:, 1]) + 0.1 * rng.normal(size=len(X))


def our_likelihood(_: Path | None) -> Work:
    import kerndsl as kd

    X, y = _square()

    def work() -> tuple[float, int]:
        plan = kd.compile("RBF(0.2)", X, noise=RIDGE, tol=1e-6)
        return plan.log_likelihood(y), plan.rank

    return work


def sklearn_likelihood(_: Path | None) -> Work:
    """Nystroem and Ridge give the quadratic form, and the features' Gram matrix the determinant."""
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import Ridge

    X, y = _square()

    def work() -> tuple[float, int]:
        U = Nystroem(gamma=12.5, n_components=_SQUARE_RANK, random_state=0).fit_transform(X)
        quadratic = y @ (y - Ridge(RIDGE, fit_intercept=False).fit(U, y).predict(U)) / RIDGE
        logdet = np.linalg.slogdet(np.eye(_SQUARE_RANK) + U.T @ U / RIDGE)[1] + len(y) * np.log(
            2 * np.pi * RIDGE
        )
        return -0.5 * (quadratic + logdet), _SQUARE_RANK

    return work


def _likelihood_judge(ours: tuple[float, int], theirs: tuple[float, int]) -> tuple[bool, str]:
    """The reference is the kernel's Fourier series in NumPy, with period 3, which is exact to rounding."""
    X, y = _square()
    frequencies = np.arange(22) * (2 * np.pi / 3)
    weights = np.sqrt(
        np.exp(-0.5 * (0.2 * frequencies) ** 2)
        * (0.2 * np.sqrt(2 * np.pi) / 3)
        * np.where(frequencies > 0, 2, 1)
    )
    weights = np.append(weights, weights[1:])
    kept = np.flatnonzero(np.outer(weights, weights) > 1e-8)
    gram, projected = np.eye(len(kept)), np.zeros(len(kept))
    for x, values in zip(np.array_split(X, 128), np.array_split(y, 128), strict=True):
        a, b = (
            np.hstack([np.cos(c[:, None] * frequencies), np.sin(c[:, None] * frequencies[1:])]) * weights
            for c in x.T
        )
        U = a[:, kept // len(weights)] * b[:, kept % len(weights)]
        gram += U.T @ U / RIDGE
        projected += U.T @ values / RIDGE
    quadratic = y @ y / RIDGE - projected @ np.linalg.solve(gram, projected)
    exact = -0.5 * (quadratic + np.linalg.slogdet(gram)[1] + len(y) * np.log(2 * np.pi * RIDGE))
    own, other = (abs(value - exact) / (len(y) + quadratic) for value, _ in (ours, theirs))
    remark = f"error {other:.0e} at rank {theirs[1]}, ours {own:.0e} at rank {ours[1]}"
    return own <= min(1e-6, other) and ours[1] <= theirs[1], remark


def _ridge_case(name: str, pin: str, peer: str, target: float) -> Case:
    work = f"Ridge regression with `{pin}` on 204,800 × 8 rows, and 4,096 predictions."
    contenders = {OURS: partial(our_ridge, pin), "scikit-learn": partial(sklearn_ridge, peer)}
    return Case(name, work, contenders, no_worse("test error", 1.05), target, 5)


CASES = [
    _ridge_case("rff-ridge", "rff(RBF(3), features=1024)", "RBFSampler", 3.5),
    _ridge_case("nystrom-ridge", 'nystrom(RBF(3), rank=1024, landmarks="uniform")', "Nystroem", 2.5),
    Case(
        "million-likelihood",
        "Log likelihood at tol 1e-6, `RBF(0.2)`, 2²⁰ points of the unit square, noise 0.01, with planning.",
        {OURS: our_likelihood, "scikit-learn": sklearn_likelihood},
        _likelihood_judge,
        3,
    ),
]
