"""Kernels of infinitely wide neural networks with one hidden layer.

Angles come from the chords between unit vectors: the arccosine of an inner product loses half its digits.
"""

from __future__ import annotations

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array

from kerndsl.catalog.entry import Argument, Domain, Entry
from kerndsl.catalog.geometry import inner_product, per_column, squared_distance
from kerndsl.numerics import safe_sqrt

_VARIANCES = (Argument("weight_variance", per_column=True), Argument("bias_variance"))


def _weighted(x: Array, weight_variance: Array, bias_variance: Array) -> tuple[Array, Array]:
    """v = (√weight_variance · x, √bias_variance), and its squared norm."""
    bias = jnp.full_like(x[:1], jnp.sqrt(bias_variance))
    v = jnp.concatenate([x * jnp.sqrt(per_column(weight_variance, x)), bias])
    return v, inner_product(v, v)


def _squared_chords(a: Array, b: Array) -> tuple[Array, Array]:
    return squared_distance(a, b, 1.0), squared_distance(a, -b, 1.0)


def _angular(order: int, near: Array, far: Array) -> Array:
    """J_order(θ), given near = 2 - 2 cos θ and far = 2 + 2 cos θ."""
    sin, cos = 0.5 * safe_sqrt(near * far), 0.25 * (far - near)
    if order < 0:  # the slope of J₀ in cos θ; an angle of 0 stays 0 under every change of the parameters
        return jnp.where(sin > 0, 1 / jnp.where(sin > 0, sin, 1), 0)
    rest = jnp.arctan2(sin, -cos)  # π - θ
    return (rest, sin + rest * cos, 3 * sin * cos + rest * (1 + 2 * cos * cos))[order]


_smooth_angular = jax.custom_jvp(_angular, nondiff_argnums=(0,))


@_smooth_angular.defjvp
def _angular_jvp(
    order: int, chords: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    """The slope of Jₙ in cos θ is n² Jₙ₋₁, which is finite at θ = 0 where the chain rule through θ is not."""
    slope = order**2 * _smooth_angular(order - 1, *chords) if order else _angular(-1, *chords)
    near, far = chords
    # The two chords move oppositely, and the shorter one's change is the more accurate.
    return _smooth_angular(order, *chords), 0.5 * slope * jnp.where(near < far, -tangents[0], tangents[1])


def _arc_cosine(x: Array, y: Array, order: float, **variances: Array) -> Array:
    (a, squared_a), (b, squared_b) = map(functools.partial(_weighted, **variances), (x, y))
    norm_a, norm_b = jnp.sqrt(squared_a), jnp.sqrt(squared_b)
    angular = _smooth_angular(int(order), *_squared_chords(a / norm_a, b / norm_b))
    return (norm_a * norm_b) ** int(order) * angular * (1 / math.pi)


def _arcsine(x: Array, y: Array, **variances: Array) -> Array:
    (a, squared_a), (b, squared_b) = map(functools.partial(_weighted, **variances), (x, y))
    a, b = a / jnp.sqrt(0.5 + squared_a), b / jnp.sqrt(0.5 + squared_b)
    near, far = _squared_chords(a, b)
    # What the two vectors lack of unit length keeps the cosine above 0, even for huge inputs.
    slack = 0.5 / (0.5 + squared_a) + 0.5 / (0.5 + squared_b)
    return jnp.arctan2(inner_product(a, b), 0.5 * jnp.sqrt((near + slack) * (far + slack))) * (2 / math.pi)


_V = "v = (√weight_variance · x, √bias_variance)"

ENTRIES = (
    Entry(
        "ArcCosine",
        f"(‖v‖ ‖v'‖)^order J(θ) / π, θ the angle between v and v', {_V}",
        (Argument("order", Domain(0, 2, True, True, integer=True), 1, kind="structure"), *_VARIANCES),
        _arc_cosine,
        derivatives=lambda order: order,
        about="Step, ReLU or squared ReLU units. For orders 0, 1 and 2, J is π - θ, sin θ + (π - θ) cos θ "
        "and 3 sin θ cos θ + (π - θ)(1 + 2 cos² θ), and the process has `order` derivatives.",
        peers={
            "GPJax": "`ArcCosine(order=order, weight_variance=weight_variance, bias_variance=bias_variance)`"
        },
    ),
    Entry(
        "NeuralNetwork",
        f"(2/π) arcsin(2 v·v' / √((1 + 2 v·v)(1 + 2 v'·v'))), {_V}",
        _VARIANCES,
        _arcsine,
        variance=1.0,
        derivatives=lambda: math.inf,
        about="Error-function units, also called the arcsine kernel.",
    ),
)
