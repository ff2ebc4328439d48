"""Kernels that are a function of the scaled distance r."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kerndsl.catalog.entry import Argument, Entry, Spectrum
from kerndsl.catalog.geometry import squared_distance
from kerndsl.numerics import exp, safe_sqrt

LENGTHSCALE = Argument("lengthscale", role="length", per_column=True, aliases=("scale",))
Profile = Callable[[Array], Array]


def radial(name: str, formula: str, profile: Callable[..., Array], *extra: Argument, **facts: Any) -> Entry:
    """The entry of the kernel `profile(r², **extra)`, with variance 1."""

    def value(x: Array, y: Array, lengthscale: Array, **shape: Any) -> Array:
        structure = {a.name: shape[a.name] for a in extra if a.kind == "structure"}
        return profile(squared_distance(x, y, lengthscale, entry.derivatives(**structure) >= 1), **shape)

    facts = {"stationary": True, "radial": True, "variance": 1.0, "constant_variance": True} | facts
    entry = Entry(name, formula, (LENGTHSCALE, *extra), value, **facts)
    return entry


def with_slope(profile: Profile, slope: Profile) -> Profile:
    """Give a profile its derivative in r², which is finite at 0 where the chain rule through r is not."""
    smooth = jax.custom_jvp(profile)
    smooth.defjvps(lambda tangent, _, squared: tangent * slope(squared))
    return smooth


def scale_mixture(precision: Callable[..., np.ndarray]) -> Spectrum:
    """The spectrum of E exp(-g r²/2), given the quantile function of g: one radial draw a frequency."""

    def draw(uniforms: np.ndarray, lengthscale: Any, **shape: Any) -> np.ndarray:
        from scipy.special import ndtri

        return np.column_stack([ndtri(uniforms[:, :-1]), precision(uniforms[:, -1], **shape)])

    return Spectrum(
        draw, lambda draws, lengthscale, **_: draws[:, :-1] * jnp.sqrt(draws[:, -1:]) / lengthscale
    )


def gamma_quantile(uniform: np.ndarray, shape: float) -> np.ndarray:
    """Quantiles of the gamma law with mean 1."""
    from scipy.special import gammaincinv

    return np.maximum(gammaincinv(shape, uniform) / shape, 1e-200)


def _of_scaled_distance(order: float, polynomial: Profile) -> Profile:
    def profile(squared: Array) -> Array:
        z = safe_sqrt(2 * order * squared)
        return polynomial(z) * exp(-z)

    return profile


_matern12 = _of_scaled_distance(0.5, jnp.ones_like)
_matern32 = with_slope(
    _of_scaled_distance(1.5, lambda z: 1 + z), _of_scaled_distance(1.5, lambda z: jnp.full_like(z, -1.5))
)
_matern52 = with_slope(
    _of_scaled_distance(2.5, lambda z: 1 + z + z * z * (1 / 3)),
    with_slope(
        _of_scaled_distance(2.5, lambda z: -5 / 6 * (1 + z)),
        _of_scaled_distance(2.5, lambda z: jnp.full_like(z, 25 / 12)),
    ),
)


def _matern(name: str, formula: str, order: float, profile: Profile) -> Entry:
    return radial(
        name,
        formula,
        profile,
        divisible=True,
        derivatives=lambda: math.floor(order),
        spectrum=scale_mixture(lambda uniform: 1 / gamma_quantile(uniform, order)),
    )


def _gamma_log_density(draws: Array, lengthscale: Array, alpha: Array) -> Array:
    # Weights are normalised to mean 1, so terms that are the same for every draw can be left out.
    return alpha * (jnp.log(draws[:, -1]) - draws[:, -1])


_GAMMA_MIXTURE = scale_mixture(lambda uniform, alpha: gamma_quantile(uniform, alpha))

ENTRIES = (
    radial(
        "RBF",
        "exp(-r²/2)",
        lambda squared: exp(-0.5 * squared),
        aliases=("ExpQuad",),
        divisible=True,
        derivatives=lambda: math.inf,
        spectrum=scale_mixture(np.ones_like),
    ),
    _matern("Matern12", "exp(-r)", 0.5, _matern12),
    _matern("Matern32", "(1 + √3 r) exp(-√3 r)", 1.5, _matern32),
    _matern("Matern52", "(1 + √5 r + 5r²/3) exp(-√5 r)", 2.5, _matern52),
    radial(
        "RationalQuadratic",
        "(1 + r²/(2 alpha))^(-alpha)",
        lambda squared, alpha: exp(-alpha * jnp.log1p(squared * (0.5 / alpha))),
        Argument("alpha"),
        divisible=True,
        derivatives=lambda: math.inf,
        spectrum=Spectrum(_GAMMA_MIXTURE.draw, _GAMMA_MIXTURE.frequencies, _gamma_log_density),
    ),
)
