"""Special functions for the inner loop: Matérn and Bessel correlations of a squared distance.

An order is a Python number at trace time, so SciPy fits a table of short polynomials once, and a pair of
points costs one look-up. Derivatives in r² are functions of the same family, which keeps them right at r = 0.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kerndsl.numerics.elementary import exp, sincos_turns

_OCTAVE_BITS = 4  # a Matérn table cuts each octave of r² into 2⁴ pieces
_TERMS = {64: 8, 32: 4}  # coefficients of a piece, by the bits of the float
_CLOSED_FORMS = 13  # half-integer orders below this are a polynomial times an exponential
_BESSEL_REACH, _BESSEL_PIECES = 64, 512  # a Bessel table's range and size; Hankel's expansion takes over


def polynomial(coefficients: Sequence[float | Array], x: Array) -> Array:
    """Σⱼ coefficients[j] xʲ."""
    total = jnp.full_like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def with_derivatives(derivative: Callable[[int, Array], Array]) -> Callable[[Array], Array]:
    """The function `derivative(0, ·)`, which JAX differentiates by counting up the first argument."""

    def of_order(order: int) -> Callable[[Array], Array]:
        function = jax.custom_jvp(lambda x: derivative(order, x))

        @function.defjvp
        def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
            return function(*primals), tangents[0] * of_order(order + 1)(*primals)

        return function

    return of_order(0)


def over_power(numerator: Array, x: Array, exponent: int) -> Array:
    """numerator / x^exponent, but 0 at x = 0: a distance of 0 stays 0 whatever the parameters do."""
    if exponent == 0:
        return numerator
    power = x**exponent
    return jnp.where(power > 0, numerator / power, 0)


def real_power(x: Array, exponent: Array | float) -> Array:
    """x^exponent for x ≥ 0 and exponent > 0, with slopes of 0 at x = 0."""
    zero = x == 0
    return jnp.where(zero, 0, exp(jnp.minimum(exponent * jnp.log(jnp.where(zero, 1, x)), 700)))


# Tables


def _fit(function: Callable[[np.ndarray], np.ndarray], edges: np.ndarray, terms: int) -> np.ndarray:
    """(terms, pieces) coefficients of the Chebyshev interpolants, in a variable that runs from -½ to ½."""
    nodes = 0.5 * np.cos(np.pi * (np.arange(terms) + 0.5) / terms)
    values = function(edges[:-1] + (nodes[:, None] + 0.5) * np.diff(edges))
    return np.linalg.solve(np.vander(nodes, increasing=True), values)


def _look_up(table: np.ndarray, piece: Array, position: Array) -> Array:
    rows = (jnp.asarray(row, position.dtype) for row in table)
    found = [row.at[piece].get(mode="promise_in_bounds", wrap_negative_indices=False) for row in rows]
    return polynomial(found, position)


# Matérn. With g ~ Gamma(nu), k = E exp(-nu r²/2g), so derivative j in r² is that integral at order nu - j.


def matern(nu: float, squared: Array) -> Array:
    """2^(1 - nu) / Γ(nu) · z^nu K_nu(z) with z² = 2 nu · squared, for any nu > 0."""
    derivative = _matern_closed if nu % 1 == 0.5 and nu < _CLOSED_FORMS else _matern_tabulated
    return with_derivatives(functools.partial(derivative, float(nu)))(squared)


def _matern_at_zero(nu: float, j: int) -> float:
    """Derivative j at 0; where that is infinite, 0."""
    return math.prod(-0.5 * nu / (nu - i) for i in range(1, j + 1)) if nu > j else 0.0


def _matern_closed(nu: float, j: int, squared: Array) -> Array:
    order = abs(nu - j)
    pole = 0 if nu > j else int(2 * order)
    scale = (-nu / 2) ** j * math.gamma(order) / math.gamma(nu) * 2**pole
    p = int(order)
    coefficients = [scale * math.comb(p, i) * 2**i / math.perm(2 * p, i) for i in range(p + 1)]
    z = jnp.sqrt(2 * nu * squared)
    # The cap keeps the polynomial finite where the exponential is 0.
    return over_power(polynomial(coefficients, jnp.minimum(z, 400)) * exp(-z), z, pole)


def _matern_tabulated(nu: float, j: int, squared: Array) -> Array:
    """The leading bits of a float name its piece, and the others its position there."""
    info = jnp.finfo(squared.dtype)
    lowest, table = _matern_table(nu, j, info.bits)
    spare = info.nmant - _OCTAVE_BITS
    first = (lowest + info.maxexp - 1) << info.nmant
    bits = lax.bitcast_convert_type(squared, jnp.dtype(f"int{info.bits}"))
    offset = jnp.clip(bits, first, first + (table.shape[1] << spare) - 1) - first
    position = (offset & (2**spare - 1)).astype(squared.dtype) * 2.0**-spare - 0.5
    size = exp(_look_up(table, (offset >> spare).astype(jnp.int32), position))
    return jnp.where(squared > 0, (-1) ** j * size, _matern_at_zero(nu, j) + squared)


@functools.lru_cache(maxsize=64)
def _matern_table(nu: float, j: int, bits: int) -> tuple[int, np.ndarray]:
    """The table of log |derivative j|, and the power of two at which it starts."""
    info, order = np.finfo(f"float{bits}"), nu - j
    # Further down, a regular derivative equals its limit to rounding, and a singular one would overflow.
    depth = (info.nmant + 12) / min(order, 1) if order > 0 else 0.75 * info.maxexp / max(-order, 0.5)
    lowest = -int(min(depth, -info.minexp - 8))
    highest = int(min(max(12, 18 - math.log2(nu)), info.maxexp - 1))  # past it the value is below e⁻³⁰⁰
    octaves, steps = np.divmod(np.arange(((highest - lowest) << _OCTAVE_BITS) + 1), 2**_OCTAVE_BITS)
    edges = np.ldexp(1 + steps / 2**_OCTAVE_BITS, lowest + octaves)
    return lowest, _fit(functools.partial(_log_matern, nu, j), edges, _TERMS[bits])


def _log_matern(nu: float, j: int, squared: np.ndarray) -> np.ndarray:
    from scipy.special import kve

    order = nu - j
    if order > 8:  # K overflows near 0 for a large order
        return math.log(abs(_matern_at_zero(nu, j))) + _log_gamma_mixture(order, squared * (nu / order / 2))
    z = np.maximum(math.sqrt(2 * nu) * np.sqrt(squared), 1e-300)
    if order > 0:
        return np.log(2 * (nu / 2) ** j / math.gamma(nu) * ((z / 2) ** order * kve(order, z))) - z
    scale = math.log(2) + j * math.log(nu / 2) - math.lgamma(nu)
    return scale + order * np.log(z / 2) + np.log(kve(order, z)) - z


def _log_gamma_mixture(shape: float, b: np.ndarray) -> np.ndarray:
    """log E exp(-b/g) for g of the gamma law with mean 1, by the trapezoid rule in log g about the peak."""

    def excess(u: np.ndarray) -> np.ndarray:  # eᵘ - 1 - u
        series = u * u * np.polyval([1 / math.factorial(i) for i in range(11, 1, -1)], u)
        return np.where(np.abs(u) < 0.1, series, np.expm1(u) - u)

    def log_integral(b: np.ndarray) -> np.ndarray:
        log_peak = np.log1p(2 * b / shape / (1 + np.sqrt(1 + 4 * b / shape)))
        right, left = shape * np.exp(log_peak), b * np.exp(-log_peak)
        width = 1 / np.sqrt(right + left)
        steps = (width * step for step in np.arange(-18, 10, 0.4))
        area = sum(np.exp(-right * excess(u) - left * excess(-u)) for u in steps)
        return np.log(area * width * math.sqrt(shape)) - shape * excess(log_peak) - left

    return log_integral(b) - log_integral(np.zeros(1))


# Bessel


def bessel(nu: float, squared: Array) -> Array:
    """Γ(nu + 1) (2/z)^nu J_nu(z) with z² = squared, which is 1 at 0. For nu up to about 50."""

    def derivative(j: int, squared: Array) -> Array:
        return math.prod(-0.25 / (nu + i) for i in range(1, j + 1)) * _bessel(
            float(nu + j), jnp.sqrt(squared)
        )

    return with_derivatives(derivative)(squared)


def _bessel(nu: float, z: Array) -> Array:
    if nu == 0.5:
        return jnp.where(z == 0, 1, sincos_turns(z * (0.5 / math.pi))[0] / z)
    scaled = jnp.minimum(z, _BESSEL_REACH) * (_BESSEL_PIECES / _BESSEL_REACH)
    piece = jnp.clip(scaled.astype(jnp.int32), 0, _BESSEL_PIECES - 1)
    table = _bessel_table(nu, jnp.finfo(z.dtype).bits)
    near = _look_up(table, piece, scaled - piece.astype(z.dtype) - 0.5)
    return jnp.where(z < _BESSEL_REACH, jnp.where(z == 0, 1, near), _bessel_far(nu, z))


@functools.lru_cache(maxsize=64)
def _bessel_table(nu: float, bits: int) -> np.ndarray:
    from scipy.special import jv

    edges = np.linspace(0, _BESSEL_REACH, _BESSEL_PIECES + 1)
    return _fit(lambda z: math.gamma(nu + 1) * ((2 / z) ** nu * jv(nu, z)), edges, _TERMS[bits] + 1)


def _bessel_far(nu: float, z: Array) -> Array:
    """Hankel's expansion in powers of reach/z, cut where its terms no longer show in float64."""
    terms = [math.gamma(nu + 1) * (2 / _BESSEL_REACH) ** nu * math.sqrt(2 / math.pi / _BESSEL_REACH)]
    while (k := len(terms)) < 2 or abs(terms[-1]) > 1e-18:
        terms.append(terms[-1] * (4 * nu**2 - (2 * k - 1) ** 2) / (8 * k * _BESSEL_REACH))
    inverse = _BESSEL_REACH / z
    even, odd = polynomial(terms[::2], -(inverse**2)), inverse * polynomial(terms[1::2], -(inverse**2))
    sin, cos = sincos_turns(z * (0.5 / math.pi) - (nu / 4 + 1 / 8))
    whole = (2 * nu).is_integer()
    decay = jnp.sqrt(inverse) ** int(2 * nu + 1) if whole else real_power(inverse, nu + 0.5)
    return decay * (even * cos - odd * sin)
