"""Spectral laws of isotropic kernels: the last uniform gives the size, and the others the direction."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from kerndsl.catalog.entry import Spectrum

# Beyond 10⁹ radians a lengthscale, rounding would swallow the phase and turn a rough feature into a constant.
_MAX_PRECISION = 1e18
# The fractional parts of these multiples of one uniform serve as further, all but independent ones.
_STRIDES = (2**16 * (math.sqrt(5) - 1) / 2, 2**16 * (math.sqrt(2) - 1))


def normals(uniforms: np.ndarray) -> np.ndarray:
    from scipy.special import ndtri

    return ndtri(uniforms[:, :-1])


def gamma_quantile(uniform: np.ndarray, shape: float) -> np.ndarray:
    """Quantiles of the gamma law with mean 1."""
    from scipy.special import gammaincinv

    return np.maximum(gammaincinv(shape, uniform) / shape, 1e-200)


def gamma_log_density(draw: Array, shape: Array) -> Array:
    # Weights are normalised to mean 1, so terms that are the same for every draw can be left out.
    return shape * (jnp.log(draw) - draw)


def scale_mixture(precision: Callable[..., np.ndarray]) -> Spectrum:
    """The spectrum of E exp(-g r²/2), given the quantile function of g: one radial draw a frequency."""

    def draw(uniforms: np.ndarray, lengthscale: Any, **shape: Any) -> np.ndarray:
        sizes = np.minimum(precision(uniforms[:, -1], **shape), _MAX_PRECISION)
        return np.column_stack([normals(uniforms), sizes])

    return Spectrum(
        draw, lambda draws, lengthscale, **_: draws[:, :-1] * jnp.sqrt(draws[:, -1:]) / lengthscale
    )


def sphere_mixture(radius: Callable[..., np.ndarray]) -> Spectrum:
    """An isotropic spectrum whose norm has the quantile function `radius(uniform, columns, **structure)`."""

    def draw(uniforms: np.ndarray, lengthscale: Any, **structure: float) -> np.ndarray:
        directions = normals(uniforms)
        sizes = radius(uniforms[:, -1], directions.shape[1], **structure)
        return directions * (sizes / np.maximum(np.linalg.norm(directions, axis=1), 1e-300))[:, None]

    return Spectrum(draw, lambda draws, lengthscale, **_: draws / lengthscale)


# Stable laws, for kernels of r^power


def _stable_draws(uniforms: np.ndarray) -> np.ndarray:
    """Normals, then the angle and the exponential of Kanter's formula for a positive stable number."""
    angle, wait = (np.clip(uniforms[:, -1] * stride % 1, 1e-12, 1 - 1e-12) for stride in _STRIDES)
    return np.column_stack([normals(uniforms), np.pi * angle, -np.log(wait)])


def _stable_frequencies(draws: Array, power: Array, log_rate: Array | float) -> Array:
    """Frequencies of exp(-rate · r^power) = E exp(-g r²/2), where g is stable of index power/2."""
    angle, wait, index = draws[:, -2], draws[:, -1], power / 2
    rest = jnp.maximum(1 - index, 1e-15)
    spread = log_rate - jnp.log(jnp.sin(angle)) + rest * jnp.log(jnp.sin(rest * angle) / wait)
    log_precision = jnp.log(2 * jnp.sin(index * angle)) + spread / index
    return draws[:, :-2] * jnp.exp(0.5 * jnp.minimum(log_precision, math.log(_MAX_PRECISION)))[:, None]


STABLE = Spectrum(
    lambda uniforms, **_: _stable_draws(uniforms),
    lambda draws, lengthscale, power: _stable_frequencies(draws, power, 0.0) / lengthscale,
)

# The generalised Cauchy kernel is E exp(-g r^alpha / alpha), with g of the gamma law of shape beta/alpha.
GAMMA_STABLE = Spectrum(
    lambda uniforms, lengthscale, alpha, beta: np.column_stack(
        [_stable_draws(uniforms), gamma_quantile(uniforms[:, -1], beta / alpha)]
    ),
    lambda draws, lengthscale, alpha, beta: (
        _stable_frequencies(draws[:, :-1], alpha, jnp.log(draws[:, -1] / alpha)) / lengthscale
    ),
    lambda draws, lengthscale, alpha, beta: gamma_log_density(draws[:, -1], beta / alpha),
)


# Radial quantiles


def ball_radius(uniform: np.ndarray, columns: int, nu: float) -> np.ndarray:
    """The Bessel kernel's spectrum has density (1 - ‖ω‖²)^(nu - columns/2), or lies on the sphere."""
    from scipy.special import betaincinv

    shape = nu + 1 - columns / 2
    return np.sqrt(betaincinv(columns / 2, shape, uniform)) if shape > 0 else np.ones_like(uniform)


def tabulated_radius(
    uniform: np.ndarray, columns: int, profile: Callable[[np.ndarray], np.ndarray], tail: float
) -> np.ndarray:
    """For a `profile(r)` that ends at r = 1, whose spectrum has mass ∝ R^-tail beyond a large radius R."""
    from scipy.special import jv

    r, weights = _gauss_rule()
    # The integral cancels like R^(columns/2), so the table stops sooner in many columns.
    radii, half = np.geomspace(0.02, 1000 if columns <= 10 else 400, 500), columns / 2
    phases = radii[:, None] * r
    within = radii * (((phases / 2) ** (half - 1) * jv(half, phases)) @ (weights * profile(r)))
    within = np.maximum.accumulate(np.maximum(within / math.gamma(half), 0))
    radii, within = (np.r_[0, column[within < 1 - 1e-5]] for column in (radii, within))
    beyond = radii[-1] * ((1 - within[-1]) / (1 - uniform)) ** (1 / tail)
    return np.where(uniform < within[-1], np.interp(uniform, within, radii), beyond)


@functools.cache
def _gauss_rule() -> tuple[np.ndarray, np.ndarray]:
    from scipy.special import roots_sh_legendre

    return roots_sh_legendre(320)
