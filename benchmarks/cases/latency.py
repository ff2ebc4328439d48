"""What someone at a prompt waits for: a solve on 200 rows, from the text of a new expression."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import OURS, Case, agree

X = np.random.default_rng(0).uniform(0, 10, size=(200, 1))
Y = np.sin(X[:, 0])


def ours(_: Path | None) -> Callable[[], Any]:
    import kerndsl as kd

    return lambda: kd.compile("2^2 * RBF(100) * Periodic(1.3, fixed(1)) + Matern32(0.1)", X, noise=0.1).solve(
        Y
    )


def sklearn(_: Path | None) -> Callable[[], Any]:
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, ExpSineSquared, Matern

    def work() -> np.ndarray:
        kernel = 4 * RBF(100) * ExpSineSquared(1.3, 1) + Matern(0.1, nu=1.5)
        return GaussianProcessRegressor(kernel, alpha=0.1, optimizer=None).fit(X, Y).alpha_

    return work


CASES = [
    Case(
        "small-solve",
        "Parse, check, plan and solve on 200 rows.",
        {OURS: ours, "scikit-learn": sklearn},
        agree(1e-9),
    )
]
