"""Preconditioned conjugate gradients, with the residual checked against the matrix itself."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

Operator = Callable[[Array], Array]
_ROUNDING = 8 * 2.0**-52
_MOST_STEPS, _MOST_RESTARTS = 2000, 4


def _dot(a: Array, b: Array) -> Array:
    return jnp.sum(a * b, axis=1, keepdims=True)


def conjugate_gradients(times: Operator, precondition: Operator, b: Array, tol: Any, norm: Array) -> Array:
    """b A⁻¹, with `norm` about ‖A‖. A row whose residual is above both tol ‖b‖ and rounding is NaN."""
    # Each row is scaled to about 1, so that no square underflows or overflows.
    scale = jnp.max(jnp.abs(b), axis=1, keepdims=True)
    b = b / jnp.where(scale > 0, scale, 1)
    size = jnp.sqrt(_dot(b, b))

    def unmet(x: Array, residual: Array, share: float) -> Array:
        allowed = jnp.maximum(tol * size, _ROUNDING * jnp.sqrt(_dot(norm * x, norm * x)))
        return jnp.sqrt(_dot(residual, residual)) > share * allowed

    def step(state: Any) -> Any:
        x, residual, direction, previous, steps = state
        active, preconditioned = unmet(x, residual, 0.25), precondition(residual)
        current = _dot(residual, preconditioned)
        direction = jnp.where(active, preconditioned + current / previous * direction, 0)
        image = times(direction)
        length = jnp.where(active, current / _dot(direction, image), 0)
        return x + length * direction, residual - length * image, direction, current, steps + 1

    def restart(state: Any) -> Any:
        x, residual, steps, restarts = state
        x, *_, steps = lax.while_loop(
            lambda state: unmet(*state[:2], 0.25).any() & (state[-1] < _MOST_STEPS),
            step,
            (x, residual, jnp.zeros_like(b), jnp.ones_like(size), steps),
        )
        # The recurrence's own residual drifts from the true one.
        return x, b - times(x), steps, restarts + 1

    x, residual, *_ = lax.while_loop(
        lambda state: unmet(*state[:2], 1).any() & (state[-1] < _MOST_RESTARTS),
        restart,
        (jnp.zeros_like(b), b, jnp.array(0), jnp.array(0)),
    )
    return jnp.where(unmet(x, residual, 1) | ~jnp.isfinite(_dot(residual, residual)), jnp.nan, x * scale)
