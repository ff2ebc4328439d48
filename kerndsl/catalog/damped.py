"""Oscillations that lose their phase."""

from __future__ import annotations

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from kerndsl.catalog import spectra
from kerndsl.catalog.entry import Argument, Entry, Spectrum
from kerndsl.catalog.geometry import squared_distance
from kerndsl.catalog.periodic import PERIOD, cosine, draw_signs
from kerndsl.catalog.radial import LENGTHSCALE
from kerndsl.numerics import exp, sincos_turns
from kerndsl.numerics.special import polynomial

# cos √w and sin √w / √w as series in w, good to rounding for |w| < ¼.
_COS, _SINC = ([(-1) ** j / math.factorial(2 * j + odd) for j in range(8)] for odd in (0, 1))


def _oscillator(x: Array, y: Array, period: Array, quality: Array) -> Array:
    # The value is analytic in |τ| and flat at 0, so one-sided slopes there give two true derivatives.
    lag = x[0] - y[0]
    t = jnp.where(lag >= 0, lag, -lag) * (2 * math.pi / period)
    damping = 0.5 / quality
    gap = (quality - 0.5) * (quality + 0.5) / quality**2  # 1 - damping², without its cancellation
    eta = jnp.sqrt(jnp.where(gap == 0, 1, jnp.abs(gap)))

    # Both closed forms divide by eta, which vanishes at critical damping; the series spans the two.
    near = jnp.abs(w := gap * t * t) < 0.25
    w = jnp.where(near, w, 0)
    series = polynomial(_COS, w) + damping * t * polynomial(_SINC, w)
    sin, cos = sincos_turns(t * (eta / (2 * math.pi)))
    ringing = cos + (damping / eta) * sin
    slow = 1 / (damping + eta)
    creeping = (damping + eta) * (0.5 / eta) - slow * (0.5 / eta) * exp(-2 * eta * t)
    envelope = exp(-t * jnp.where(near | (gap > 0), damping, slow))
    return envelope * jnp.where(near, series, jnp.where(gap > 0, ringing, creeping))


# In units of the natural frequency, ω - 1/ω is Cauchy with scale 1/quality, and of the two roots of that
# equation each has probability 1/(1 + ω²). A draw is a standard Cauchy number and the choice of root.


def _draw_resonance(uniforms: np.ndarray, period: np.ndarray, quality: np.ndarray) -> np.ndarray:
    cauchy = np.tan(np.pi * (uniforms[:, 0] - 0.5))
    outer = np.exp(np.arcsinh(np.abs(cauchy) / (2 * quality)))
    return np.column_stack([cauchy, np.where(uniforms[:, -1] < 1 / (1 + outer**2), 1.0, -1.0)])


def _resonance(draws: Array, quality: Array) -> Array:
    cauchy, root = draws[:, 0], draws[:, 1]
    return jnp.where(cauchy < 0, -1, 1) * jnp.exp(root * jnp.arcsinh(jnp.abs(cauchy) / (2 * quality)))


def _spectral_mixture(x: Array, y: Array, lengthscale: Array, period: Array) -> Array:
    return exp(-0.5 * squared_distance(x, y, lengthscale, smooth=True)) * cosine(x, y, period)


def _draw_peaks(uniforms: np.ndarray, **_: Any) -> np.ndarray:
    return np.column_stack([spectra.normals(uniforms), draw_signs(uniforms)])


ENTRIES = (
    Entry(
        "SHO",
        "exp(-t/2Q) (cos ηt + sin(ηt) / 2Qη), t = 2π |τ| / period, η² = 1 - 1/4Q², Q = quality",
        (Argument("period", role="period"), Argument("quality", aliases=("Q",))),
        _oscillator,
        stationary=True,
        variance=1.0,
        constant_variance=True,
        derivatives=lambda: 1,
        max_columns=lambda: 1,
        spectrum=Spectrum(
            _draw_resonance,
            lambda draws, period, quality: (2 * math.pi / period) * _resonance(draws, quality)[:, None],
            lambda draws, period, quality: -jnp.log1p(_resonance(draws, quality) ** 2),
        ),
        about="A damped oscillator driven by white noise; `period` is the undamped one. It rings above a "
        "quality of ½, is a Matérn 3/2 at ½, and is overdamped below. A fit can cross ½ smoothly.",
        peers={
            "tinygp": "`quasisep.SHO(omega=2 * pi / period, quality=quality)`",
            "lsqfitgp": "`Harmonic(scale=period / (2 * pi), Q=2 * quality)`",
        },
    ),
    Entry(
        "SpectralMixture",
        "exp(-r²/2) cos(2π Σᵢ τᵢ / period)",
        (LENGTHSCALE, PERIOD),
        _spectral_mixture,
        ambiguous_alone=True,
        stationary=True,
        variance=1.0,
        constant_variance=True,
        derivatives=lambda: math.inf,
        spectrum=Spectrum(
            _draw_peaks,
            lambda draws, lengthscale, period: (
                draws[:, :-1] / lengthscale + 2 * math.pi * draws[:, -1:] / period
            ),
        ),
        about="One Gaussian peak of a spectrum. A mixture is a sum: "
        "`2 * SpectralMixture(5, 1) + 0.5 * SpectralMixture(20, 7)`.",
        peers={
            "GPyTorch": "`SpectralMixtureKernel(1).initialize(mixture_weights=1.0, mixture_means=1 / period, "
            "mixture_scales=1 / (2 * pi * lengthscale))`, in one column"
        },
    ),
)
