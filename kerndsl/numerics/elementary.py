"""Elementary functions for the inner loop.

On a CPU, XLA's float64 `sin` and `cos` are not vectorised and its `exp` divides. These are plain
polynomials after range reduction, accurate to a few units in the last place.
"""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_EXP = [1 / math.factorial(j) for j in range(13)]
_SIN = [(-1) ** j * (2 * math.pi) ** (2 * j + 1) / math.factorial(2 * j + 1) for j in range(11)]
# Results below e^-300 are flushed to zero, so that their products are never subnormal, which is slow.
_UNDERFLOW = -300.0


def _horner(coefficients: list[float], x: Array) -> Array:
    total = coefficients[-1] * x + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


@jax.custom_jvp
def exp(x: Array) -> Array:
    """eˣ for x ≤ 700."""
    if x.dtype != jnp.float64:
        return jnp.exp(x)
    whole = jnp.floor(x * math.log2(math.e) + 0.5)
    rest = x - whole * _LN2_HIGH - whole * _LN2_LOW
    # Adding 2⁵² leaves the biased exponent in the low bits, from where a shift makes it 2^whole.
    exponent = lax.bitcast_convert_type(whole + (2.0**52 + 1023), jnp.int64)
    power = lax.bitcast_convert_type(lax.shift_left(exponent, jnp.full_like(exponent, 52)), jnp.float64)
    return jnp.where(x < _UNDERFLOW, 0.0, _horner(_EXP, rest) * power)


exp.defjvps(lambda tangent, value, _: tangent * value)


@jax.custom_jvp
def sincos_turns(turns: Array) -> tuple[Array, Array]:
    """The sine and cosine of 2π · turns."""
    reduced = turns - jnp.floor(turns + 0.5)
    to_quarter = 0.25 - jnp.abs(reduced)
    folded = jnp.where(to_quarter >= 0, reduced, jnp.where(reduced > 0, 0.5, -0.5) - reduced)
    return folded * _horner(_SIN, folded * folded), to_quarter * _horner(_SIN, to_quarter * to_quarter)


@sincos_turns.defjvp
def _sincos_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Any, Any]:
    sin, cos = sincos_turns(*primals)
    radians = 2 * math.pi * tangents[0]
    return (sin, cos), (cos * radians, -sin * radians)


def amplitude(variance: Any) -> Array:
    """√variance, as the height of a feature. A speck keeps the slope of its square right at 0."""
    return jnp.sqrt(jnp.asarray(variance) + 1e-200)


@jax.custom_jvp
def safe_sqrt(x: Array) -> Array:
    """√x, with slope 0 at 0: a distance of 0 stays 0 under every change of the parameters."""
    return jnp.sqrt(x)


safe_sqrt.defjvps(
    lambda tangent, root, _: tangent * jnp.where(root > 0, 0.5 / jnp.where(root > 0, root, 1), 0)
)
