"""Kernels whose behaviour changes from place to place."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
from jax import Array

from kerndsl.catalog.entry import POSITIVE, REAL, Argument, Entry, FiniteFeatures
from kerndsl.catalog.geometry import squared_distance
from kerndsl.numerics import exp


def _gibbs(x: Array, y: Array, scale: Array) -> Array:
    # The formula is even in each lengthscale, so it stays valid if a fit drives a warp's formula through 0.
    a, b = (jnp.where(z[-1] == 0, jnp.finfo(z.dtype).tiny ** 0.125, jnp.abs(z[-1])) for z in (x, y))
    inverse = 1 / (a * a + b * b)
    overlap = jnp.sqrt(2 * a * b * inverse) ** (len(x) - 1)
    return overlap * exp(-squared_distance(x[:-1], y[:-1], scale) * inverse)


def _gate(name: str, sign: int, formula: str, about: str) -> Entry:
    def features(x: Array, location: Array, width: Array) -> Array:
        return jax.nn.sigmoid((x - location) * (sign / width))

    def log_value(x: Array, y: Array, location: Array, width: Array) -> Array:
        left, right = (jax.nn.log_sigmoid((z[0] - location) * (sign / width)) for z in (x, y))
        return left + right

    return Entry(
        name,
        f"g(x) g(x'), g(x) = {formula}",
        (Argument("location", REAL, 0.0, role="location"), Argument("width", role="length")),
        lambda x, y, **arguments: features(x, **arguments)[0] * features(y, **arguments)[0],
        divisible=True,
        log_value=log_value,
        variance=1.0,
        derivatives=lambda: math.inf,
        max_columns=lambda: 1,
        features=FiniteFeatures(lambda columns: 1, features),
        about=about,
    )


ENTRIES = (
    Entry(
        "Gibbs",
        "(2ℓℓ' / (ℓ² + ℓ'²))^(d/2) exp(-‖τ‖² / (ℓ² + ℓ'²)), ℓ = scale × the last column, τ over the d others",
        (Argument("scale"),),
        _gibbs,
        variance=1.0,
        constant_variance=True,
        derivatives=lambda: math.inf,
        min_columns=2,
        last_input=POSITIVE,
        about="An RBF whose lengthscale varies. Give that as the last column: `warp(Gibbs(), x, 1 + x^2)`.",
        peers={"lsqfitgp": "`Gibbs(scalefun=f)` is `warp(Gibbs(), x, f)`, in one column"},
    ),
    _gate(
        "Before",
        -1,
        "sigmoid((location - x) / width)",
        "Switches a kernel off past `location`. A changepoint from `a` to `b` is "
        "`Before(t0, w) * a + After(t0, w) * b`.",
    ),
    _gate(
        "After",
        1,
        "sigmoid((x - location) / width)",
        "Switches a kernel on past `location`. `After(t0, w) * Before(t1, w) * a` confines `a` to a window.",
    ),
)
