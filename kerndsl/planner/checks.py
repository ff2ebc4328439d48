"""Measuring the error of an approximate solve against the exact kernel, in JAX.

E = K - K̂ is the error of one approximated group, and x the approximate solution, so that A x - b = E x.
"""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from kerndsl.codegen import Covariance
from kerndsl.linalg.matrix import Solution, Solver, cross_matvec
from kerndsl.linalg.tiles import matmul
from kerndsl.linalg.whitening import DEPENDENT
from kerndsl.linalg.woodbury import WoodburySolver
from kerndsl.numerics import pytree, static

PROBES = 128
_SAFETY = 1.5  # on an estimate from the probes
_STANDARD_ERRORS = 4


@pytree
class Watch:
    """A basis whose error counts: the exact kernel that it stands for, and the rows on which to compare them.

    Each probe row stands for `multiplicity` rows.
    """

    block: int = static()
    bounded: bool = static()
    kernel: Covariance
    probes: Array
    multiplicity: Array


class Errors(NamedTuple):
    """The error of logdet A and, for each b, ‖E x‖ and the error of bᵀA⁻¹b, which is about xᵀE x.

    `quadratic` errs on the safe side; `typical` is the likely size of xᵀE x.
    """

    logdet: Array
    residual: Array
    quadratic: Array
    typical: Array


def missing_variance(solver: Solver, block: int, kernel: Covariance) -> Array:
    """The diagonal of E. Rounding can leave it below 0, and that is an error just the same."""
    rows = solver.matrix.rows
    captured = solver.factor.captured(rows) if solver.captured is None else solver.captured
    return jnp.abs(kernel.diagonal(rows.x) - captured[block]) * rows.mask


def knows_rows(solver: Solver, query: str) -> bool:
    """Whether to check with the error of each row. A likelihood does not need it enough to pay a pass."""
    return (
        solver.captured is not None or not isinstance(solver, WoodburySolver) or query in ("solve", "predict")
    )


def measure(solver: Solver, solution: Solution, watch: Watch, by_row: bool) -> Errors:
    rows, x = solver.matrix.rows, solution.x
    block, span = solver.factor.blocks[watch.block], solver.factor.spans[watch.block]
    norm = jnp.sqrt(jnp.sum(x * x, axis=1))
    sampled = aligned = at_most = norm
    if len(x):
        points = rows.x[:, watch.probes]
        approximate = matmul(solution.weights[span].T, block.whiten(block.raw(points)))
        errors = cross_matvec(watch.kernel, points, rows.x, x) - approximate
        sampled = _SAFETY * jnp.sqrt(matmul(errors**2, watch.multiplicity))
        # The probes' own estimate of xᵀE x, as a confidence interval.
        terms = errors * x[:, watch.probes] * watch.multiplicity
        margin = _STANDARD_ERRORS * terms.std(axis=1) * len(watch.probes) ** 0.5
        aligned, at_most = (
            terms.sum(axis=1) - margin,
            jnp.minimum(norm * sampled, jnp.abs(terms.sum(axis=1)) + margin),
        )
    if not watch.bounded:
        logdet, quadratic = _jackknife(solver.leverages()[span], solution.weights[span])
        return Errors(logdet, sampled, quadratic, quadratic)

    if not by_row and isinstance(solver, WoodburySolver):
        noise = solver.matrix.diagonal
        logdet = jnp.abs(
            matmul(watch.kernel.diagonal(rows.x), rows.mask / noise) - jnp.trace(solver.overlap[span, span])
        )
        # The second term is for an error that lies all in a row that the probes missed.
        quadratic = at_most + logdet * jnp.max(x * x * noise, axis=1)
        return Errors(logdet, sampled, quadratic, quadratic)

    # E is PSD, so |Eᵢⱼ| ≤ √(dᵢ dⱼ) bounds everything by its diagonal d.
    missing = missing_variance(solver, watch.block, watch.kernel)
    trace, rank = jnp.sum(missing), block.basis.size
    absolute = matmul(jnp.abs(x), jnp.sqrt(missing))
    # What ‖E x‖ would be if E had `rank` equal eigenvalues and x had random signs. As a floor, it keeps the
    # probes from overlooking an error that is confined to a few rows.
    usual = jnp.sqrt(trace * matmul(x * x, missing) / rank)
    residual = jnp.clip(sampled, usual, jnp.sqrt(trace) * absolute)
    quadratic = jnp.minimum(at_most + matmul(x * x, missing), absolute**2)
    # If E had `rank` equal eigenvalues, xᵀE x would be rank · ‖E x‖² / tr E.
    whole = matmul(watch.kernel.diagonal(rows.x), rows.mask)
    # Probes that see no more than the rounding of their own sums say nothing about E.
    seen = jnp.where(sampled > 200 * 2.0**-52 * norm * whole / rows.size**0.5, residual, usual)
    likely = rank * seen**2 / jnp.maximum(trace, DEPENDENT * whole + 1e-300)
    typical = jnp.minimum(quadratic, jnp.maximum(likely, aligned))
    return Errors(jnp.sum(missing / solver.matrix.diagonal), residual, quadratic, typical)


def _jackknife(leverage: Array, weights: Array) -> tuple[Array, Array]:
    """For random features: the bias and the spread that leaving out one feature at a time reveals."""
    excess = leverage / jnp.maximum(1 - leverage, 1e-12)

    def error(influence: Array) -> Array:
        # The 2 is for the cosine and the sine of one frequency, which move together.
        spread = jnp.sqrt(2 * len(leverage) * influence.var(axis=0))
        return 2 * matmul(excess, influence) + _STANDARD_ERRORS * spread

    return error(leverage), error(weights**2)


def rounding(solver: Solver, solution: Solution, watches: tuple[Watch, ...]) -> Array:
    """The residual that dense float64 Cholesky would leave: a few roundings of ‖A‖ ‖x‖, with tr A for ‖A‖."""
    rows = solver.matrix.rows
    trace = sum(matmul(watch.kernel.diagonal(rows.x), rows.mask) for watch in watches)
    return 2.0**-52 * trace * jnp.sqrt(jnp.sum(solution.x**2, axis=1))


def relative(
    query: str, errors: Errors, solver: Solver, b: Array, x: Array, floor: Array, tol: Array
) -> Array:
    """The error in the units of the query's promise, in which `tol` is the most allowed."""
    count, columns = jnp.sum(solver.matrix.rows.mask), len(b)
    if query == "solve":
        allowed = jnp.maximum(jnp.sqrt(jnp.sum(b * b, axis=1)), floor / tol)
        return jnp.max(jnp.where(allowed == 0, 0, errors.residual / allowed), initial=0)
    if query == "predict":
        # The error of a mean, in standard deviations, is at most √(xᵀE x); that of a variance √(logdet's).
        return jnp.maximum(errors.logdet, jnp.max(errors.typical, initial=0)) / PREDICT_SCALE
    if not columns:
        return errors.logdet / count
    quadratic = jnp.sum(errors.quadratic)
    least = jnp.maximum(jnp.sum(b * x) - quadratic, 0)
    return 0.5 * (columns * errors.logdet + quadratic) / (columns * count + least)


# At tol = 1e-6 a prediction may be off by 1% of a standard deviation, and (1%)² = 100 tol.
PREDICT_SCALE = 100
