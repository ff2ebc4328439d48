"""HSIC and MMD, to a tolerance."""

from __future__ import annotations

from typing import Any

import numpy as np

from kerndsl.kernel import Kernel, kernel
from kerndsl.linalg import moments
from kerndsl.linalg.tiles import pad
from kerndsl.numerics import compiled, float64
from kerndsl.planner import Plan
from kerndsl.planner.runner import finite

_hsic, _mmd_squared = compiled(moments.hsic, "unbiased"), compiled(moments.mmd_squared, "unbiased")


@float64()
def hsic(
    X: Any,
    Y: Any,
    kx: Kernel | str = "RBF()",
    ky: Kernel | str | None = None,
    unbiased: bool = False,
    tol: float = 1e-6,
    **options: Any,
) -> float:
    """The Hilbert-Schmidt independence criterion tr(K H L H)/n² of paired rows, or its unbiased estimate.

    Omitted lengthscales come from the data, and `ky` is `kx` unless given. The error is at most `tol` times
    the product of the kernels' mean diagonals. `memory`, `backend` and `seed` are as for `compile`.
    """
    sides = [
        kernel(k).bind_all([data], [name])
        for k, data, name in ((kx, X, "X"), (kx if ky is None else ky, Y, "Y"))
    ]
    count, other = (len(points) for _, (points,) in sides)
    moments.require_pairs(count, other, unbiased)
    plans = [Plan(met, points, tol=tol, **options) for met, (points,) in sides]
    variances = [plan.runner.variances for plan in plans]
    # |tr(E H L H)| ≤ ‖E‖_F tr L, and each side gets half of the error; leaving out diagonals may double it.
    share = 0.5 * (count - 3) / (2 * count) if unbiased else 0.5
    matrices = [
        plan.products("hsic", np.ones(count), share * v.sum())
        for plan, v in zip(plans, variances, strict=True)
    ]
    return float(finite(np.asarray(_hsic(*matrices, bool(unbiased)))))


@float64()
def mmd_squared(
    X: Any, Y: Any, k: Kernel | str = "RBF()", unbiased: bool = False, tol: float = 1e-6, **options: Any
) -> float:
    """The squared maximum mean discrepancy between two samples, or its unbiased estimate.

    Omitted lengthscales come from the pooled samples. The error is at most `tol` times the kernel's mean
    diagonal. `memory`, `backend` and `seed` are as for `compile`.
    """
    met, samples = kernel(k).bind_all([X, Y])
    sizes = np.array([len(sample) for sample in samples])
    moments.require_samples(sizes[0], sizes[1], unbiased)
    plan = Plan(met, np.concatenate(samples), tol=tol, **options)
    # For the contrast v of the two samples, vᵀE v ≤ Σ|vᵢ| · Σ|vᵢ| Eᵢᵢ, and Σ|vᵢ| = 2.
    weights = np.repeat(2 / (sizes - unbiased), sizes)
    matrix = plan.products("mmd", weights, plan.runner.variances.mean() / (1 + unbiased))
    first = pad(np.ones(sizes[0]), matrix.rows.size)
    return float(finite(np.asarray(_mmd_squared(matrix, first, bool(unbiased)))))
