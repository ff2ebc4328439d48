"""Logarithms of kernels, which stay accurate where the value underflows. A real power needs them."""

from __future__ import annotations

import math

import jax.numpy as jnp
from jax import Array

from kerndsl.numerics import special

# Stands for log 0. It is finite, so that sums and slopes stay free of NaN.
LOG_ZERO = -1e30
# Debye's polynomials uₖ(t) / tᵏ in t², with the sign that K takes, and their denominators.
_DEBYE = (
    ((-3, 5), 24),
    ((81, -462, 385), 1152),
    ((-30375, 369603, -765765, 425425), 414720),
    ((4465125, -94121676, 349922430, -446185740, 185910725), 39813120),
)


def safe_log(value: Array | float) -> Array:
    zero = value == 0
    return jnp.where(zero, LOG_ZERO, jnp.log(jnp.where(zero, 1.0, value)))


def log_matern(nu: float, squared: Array) -> Array:
    """Far out it is Debye's expansion of K_nu(z), in powers of 1/√(nu² + z²)."""
    value = special.matern(nu, squared)
    far = value < (1e-120 if squared.dtype == jnp.float64 else 1e-20)
    z_squared = 2 * nu * jnp.where(far, squared, 1)
    w = jnp.sqrt(nu**2 + z_squared)
    terms = [special.polynomial([c / below for c in above], (nu / w) ** 2) for above, below in _DEBYE]
    series = special.polynomial([1.0, *terms], 1 / w) * jnp.sqrt(math.pi / 2 / w)
    tail = (1 - nu) * math.log(2) - math.lgamma(nu) + nu * jnp.log(nu + w) - w
    return jnp.where(far, tail, 0) + jnp.log(jnp.where(far, series, value))
