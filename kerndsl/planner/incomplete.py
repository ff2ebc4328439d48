"""The incomplete Cholesky factorisation of Bach and Jordan, on its own."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np

from kerndsl.backends.pivots import PartialCholesky
from kerndsl.errors import DataError, PlanError
from kerndsl.kernel import Kernel
from kerndsl.numerics import float64
from kerndsl.planner.plan import compile
from kerndsl.planner.units import show_bytes


@float64()
def incomplete_cholesky(
    k: Kernel | str, X: Any, eps: float = 1e-4, memory: str | float | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """L and perm with k(X) ≈ L[perm] @ L[perm].T, pivoting on the largest residual.

    It stops when the residual trace is at most `eps`, an absolute number, or is all rounding error. L is
    lower trapezoidal with its rows in pivot order, and perm[i] is the row of L that belongs to point i.
    """
    if not isinstance(eps, numbers.Real) or not 0 <= float(eps) < math.inf:
        raise DataError(
            f"eps={eps!r} is not valid", "Give the residual trace to stop at, a number of at least 0."
        )
    runner = compile(k, X, memory=memory).runner
    count, allowed = runner.count, runner.planner.memory
    search = PartialCholesky(
        runner.kernel, runner.problem, np.ones(count), np.random.default_rng(0), True, count, runner.nugget
    )
    while search.levels[-1] > eps and not search.exhausted:
        if 3 * 8 * count * search.rank > allowed:
            raise PlanError(
                f"the factor outgrows {show_bytes(allowed)} at rank {search.rank:,}",
                f"eps={search.levels[-1]:.2g} is within reach. Raise eps, or allow more memory.",
            )
        search.advance(1)
    order = np.concatenate([search.pivots, np.setdiff1d(np.arange(count), search.pivots)]).astype(int)
    return np.tril(search.factor.T[order]), np.argsort(order)
