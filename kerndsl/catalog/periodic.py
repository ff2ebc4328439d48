"""Kernels that repeat."""

from __future__ import annotations

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from kerndsl.catalog.entry import Argument, Entry, FiniteFeatures, Spectrum
from kerndsl.catalog.geometry import half_angle_sines, point_phases, turns
from kerndsl.numerics import exp

PERIOD = Argument("period", role="period", per_column=True)
_GRID = 4096  # points of one period from which the weights of the harmonics are taken


def _log_periodic(x: Array, y: Array, lengthscale: Array, period: Array) -> Array:
    return -half_angle_sines(x, y, period, 2 / lengthscale**2)


def _draw_harmonics(uniforms: np.ndarray, lengthscale: np.ndarray, period: np.ndarray) -> np.ndarray:
    """In each column, harmonic j has probability e⁻ᶻ Iⱼ(z) with z = 1/lengthscale²."""
    from scipy.special import ive, ndtri

    def column(uniform: np.ndarray, scale: float) -> np.ndarray:
        if scale < 1e-3:  # the law is normal to within scale²
            return np.round(ndtri(uniform) / scale)
        harmonics = np.arange(-(reach := int(10 / scale) + 20), reach + 1)
        cumulative = np.cumsum(ive(np.abs(harmonics), scale**-2))
        return harmonics[np.searchsorted(cumulative, uniform * cumulative[-1])].astype(float)

    scales = np.broadcast_to(lengthscale, uniforms.shape[1] - 1)
    return np.column_stack([column(uniforms[:, i], scale) for i, scale in enumerate(scales)])


def _harmonic_log_density(draws: Array, lengthscale: Array, period: Array) -> Array:
    scales = jnp.broadcast_to(lengthscale, draws.shape[1:])
    half_angles = np.sin(np.pi * np.arange(_GRID) / _GRID)[:, None] ** 2
    weights = jnp.fft.rfft(jnp.exp(-2 * half_angles / scales**2), axis=0).real
    orders = jnp.minimum(jnp.abs(draws), _GRID // 2).astype(int)
    bessel = jnp.log(jnp.maximum(jnp.take_along_axis(weights, orders, axis=0), 1e-300))
    # Below this lengthscale the harmonics outrun the grid, and their law is all but normal.
    return jnp.sum(jnp.where(scales < 16 / _GRID, -0.5 * (draws * scales) ** 2, bessel), axis=1)


def _cosine_features(x: Array, period: Array) -> Array:
    return jnp.stack(point_phases(turns(x, period).sum(axis=0)))


def cosine(x: Array, y: Array, period: Array) -> Array:
    a, b = _cosine_features(x, period), _cosine_features(y, period)
    return a[0] * b[0] + a[1] * b[1]


def draw_signs(uniforms: np.ndarray) -> np.ndarray:
    """A column of both signs, because a product adds the frequencies of its factors."""
    return np.where(uniforms[:, -1:] < 0.5, -1.0, 1.0)


def _harmonic_frequencies(draws: Array, period: Array, **_: Array) -> Array:
    return 2 * math.pi * draws / period


ENTRIES = (
    Entry(
        "Periodic",
        "exp(-2 Σᵢ sin²(π τᵢ / period) / lengthscale²)",
        (Argument("lengthscale", per_column=True), PERIOD),
        lambda x, y, **arguments: exp(_log_periodic(x, y, **arguments)),
        log_value=_log_periodic,
        ambiguous_alone=True,
        stationary=True,
        divisible=True,
        variance=1.0,
        constant_variance=True,
        derivatives=lambda: math.inf,
        spectrum=Spectrum(_draw_harmonics, _harmonic_frequencies, _harmonic_log_density),
        peers={
            "scikit-learn": "`ExpSineSquared(lengthscale, period)`, in one column",
            "GPyTorch": "`PeriodicKernel().initialize(lengthscale=lengthscale**2, period_length=period)`",
            "GPJax": "`Periodic(lengthscale=lengthscale / 2, period=period)`",
            "tinygp": "`ExpSineSquared(period, gamma=2 / lengthscale**2)`, in one column",
            "lsqfitgp": "`Periodic(scale=period / (2 * pi), outerscale=lengthscale)`, in one column",
        },
    ),
    Entry(
        "Cosine",
        "cos(2π Σᵢ τᵢ / period)",
        (PERIOD,),
        cosine,
        stationary=True,
        variance=1.0,
        constant_variance=True,
        derivatives=lambda: math.inf,
        spectrum=Spectrum(
            lambda uniforms, period: draw_signs(uniforms) * np.ones_like(uniforms[:, 1:]),
            _harmonic_frequencies,
        ),
        features=FiniteFeatures(lambda columns: 2, _cosine_features),
        peers={
            "GPyTorch": "`CosineKernel().initialize(period_length=period / 2)`, in one column",
            "tinygp": "`Cosine(period)`, in one column",
            "lsqfitgp": "`Cos(scale=period / (2 * pi))`, in one column",
        },
    ),
)
