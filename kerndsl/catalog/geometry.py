"""Distances, inner products and phases of points whose columns lie on the first axis."""

from __future__ import annotations

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

# Up to here a sum over columns is unrolled, and fuses with what follows into one loop.
UNROLLED_COLUMNS = 16
# ‖a‖² + ‖b‖² - 2 a·b loses about ‖a‖² ulps, which is harmless up to this squared radius.
_SAFE_RADIUS = 1e3


def per_column(value: Array | float, x: Array) -> Array:
    """One number, or one a column, shaped to broadcast against `x`."""
    return jnp.broadcast_to(jnp.asarray(value, x.dtype), x.shape[:1]).reshape((-1,) + (1,) * (x.ndim - 1))


def sum_columns(term: Callable[..., Array], *arrays: Array) -> Array:
    """The sum over columns of `term(a[column], b[column], ...)`."""
    total = term(*(array[0] for array in arrays))
    if len(arrays[0]) > UNROLLED_COLUMNS:
        step = jax.checkpoint(term)
        return lax.scan(lambda s, column: (s + step(*column), None), total, [a[1:] for a in arrays])[0]
    for column in range(1, len(arrays[0])):
        total += term(*(array[column] for array in arrays))
    return total


def _is_wide_tile(x: Array, y: Array) -> bool:
    return len(x) > UNROLLED_COLUMNS and x.ndim == 3 and x.shape[2] == y.shape[1] == 1


def inner_product(x: Array, y: Array) -> Array:
    if _is_wide_tile(x, y):
        return jnp.matmul(x[:, :, 0].T, y[:, 0], precision="highest")
    return sum_columns(jnp.multiply, x, y)


def squared_distance(x: Array, y: Array, lengthscale: Array | float, smooth: bool = False) -> Array:
    """r², subtracting before scaling so that a large offset costs no accuracy.

    A kernel that is `smooth` (of finite slope in r² at 0) lets many columns go through a matrix product.
    """
    inverse = 1 / per_column(lengthscale, x)

    def by_differences() -> Array:
        return sum_columns(lambda a, b, weight: (a - b) ** 2 * weight, x, y, inverse**2)

    if not (smooth and _is_wide_tile(x, y) and x.dtype == jnp.float64):
        return by_differences()
    a, b = (x - x[:, :1]) * inverse, (y - x[:, :1]) * inverse
    norms_a, norms_b = jnp.sum(a * a, axis=0), jnp.sum(b * b, axis=0)

    def by_product() -> Array:
        squared = norms_a + norms_b - 2 * inner_product(a, b)
        # Rounding may leave it below 0; lifting only the value keeps the derivatives there.
        return squared + lax.stop_gradient(jnp.maximum(-squared, 0))

    return lax.cond(jnp.maximum(norms_a.max(), norms_b.max()) < _SAFE_RADIUS, by_product, by_differences)


@jax.custom_jvp
def _part_turn(x: Array, period: Array) -> Array:
    return jnp.fmod(x, period) / period


# JAX's rule for `fmod` counts whole turns by a rounded quotient, which is one too many at a multiple of the
# period.
_part_turn.defjvps(lambda dx, _, x, period: dx / period, lambda dp, _, x, period: -x * dp / period**2)


def turns(x: Array, period: Array | float) -> Array:
    """x / period without its whole turns. The remainder is exact, so a large offset costs no accuracy."""
    return _part_turn(x, per_column(period, x))


def half_angle_sines(x: Array, y: Array, period: Array | float, weight: Array | float = 1.0) -> Array:
    """Σᵢ weightᵢ sin²(π (xᵢ - yᵢ) / periodᵢ), with one sine and cosine a point and none a pair."""

    def term(sin_x: Array, cos_x: Array, sin_y: Array, cos_y: Array, w: Array) -> Array:
        # A quarter of the squared chord between the two phases, which is exactly 0 for equal points.
        return ((sin_x - sin_y) ** 2 + (cos_x - cos_y) ** 2) * (0.25 * w)

    return sum_columns(
        term, *point_phases(turns(x, period)), *point_phases(turns(y, period)), per_column(weight, x)
    )


def point_phases(angle_in_turns: Array) -> tuple[Array, Array]:
    sin, cos = once_a_point(jnp.sin(2 * jnp.pi * angle_in_turns), jnp.cos(2 * jnp.pi * angle_in_turns))
    return sin, cos


def once_a_point(*values: Array) -> Array:
    """Functions of single points, stacked, and kept out of the loop over pairs.

    XLA would fuse even a sine into that loop, but not a concatenation. The barrier and the row of zeros keep
    this one from being simplified away.
    """
    stacked = lax.optimization_barrier(jnp.stack([*values, jnp.zeros_like(values[0])]))
    return stacked[:-1] + stacked[-1]
