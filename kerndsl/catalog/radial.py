"""Kernels that are a function of the scaled distance r."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from kerndsl.catalog import spectra
from kerndsl.catalog.entry import Argument, Domain, Entry, Spectrum
from kerndsl.catalog.geometry import squared_distance
from kerndsl.catalog.tails import log_matern
from kerndsl.numerics import exp, special

LENGTHSCALE = Argument("lengthscale", role="length", per_column=True, aliases=("scale",))
_POWER = Domain(0, 2, high_closed=True)


Profile = Callable[..., Array]


def radial(
    name: str, formula: str, profile: Profile, *extra: Argument, log: Profile | None = None, **facts: Any
) -> Entry:
    """The entry of the kernel `profile(r², **extra)`, with variance 1. `log` is the profile's logarithm."""

    def of_points(function: Profile) -> Callable[..., Array]:
        def value(x: Array, y: Array, lengthscale: Array, **shape: Any) -> Array:
            structure = {a.name: shape[a.name] for a in extra if a.kind == "structure"}
            return function(squared_distance(x, y, lengthscale, entry.derivatives(**structure) >= 1), **shape)

        return value

    facts = {"stationary": True, "radial": True, "variance": 1.0, "constant_variance": True} | facts
    entry = Entry(
        name, formula, (LENGTHSCALE, *extra), of_points(profile), log_value=log and of_points(log), **facts
    )
    return entry


def _exponential(name: str, formula: str, log: Profile, *extra: Argument, **facts: Any) -> Entry:
    return radial(
        name, formula, lambda squared, **shape: exp(log(squared, **shape)), *extra, log=log, **facts
    )


def _student(uniform: np.ndarray, nu: float) -> np.ndarray:
    return 1 / spectra.gamma_quantile(uniform, nu)


def _half_integer_matern(name: str, formula: str, nu: float, tinygp: str) -> Entry:
    return radial(
        name,
        formula,
        functools.partial(special.matern, nu),
        log=functools.partial(log_matern, nu),
        divisible=True,
        derivatives=lambda: math.floor(nu),
        spectrum=spectra.scale_mixture(functools.partial(_student, nu=nu)),
        peers={
            "scikit-learn": f"`Matern(lengthscale, nu={nu})`",
            "GPyTorch": f"`MaternKernel(nu={nu}).initialize(lengthscale=lengthscale)`",
            "GPJax": f"`{name}(lengthscale=lengthscale)`",
            "tinygp": f"`{tinygp}(lengthscale, distance=L2Distance())`; its default distance is L1",
            "lsqfitgp": f"`Maternp(scale=lengthscale, p={int(nu)})`",
        },
    )


def _wendland_form(smoothness: float, dimension: float, j: int) -> tuple[int, list[float], int]:
    """Derivative j in r² is (1 - r)^power P(r) / r^pole: the power, P's coefficients and the pole."""
    k = int(smoothness)
    m = int(dimension) // 2 + k + 1
    # Whole coefficients, so that those which cancel in a derivative cancel exactly.
    whole = (
        [1],
        [1, m + 1],
        [3, 3 * m + 6, m**2 + 4 * m + 3],
        [15, 15 * m + 45, 6 * m**2 + 36 * m + 45, m**3 + 9 * m**2 + 23 * m + 15],
    )[k]
    r = np.polynomial.Polynomial([0, 1])
    power, p, pole = m + k, np.polynomial.Polynomial(whole), 0
    for _ in range(j):
        p = ((1 - r) * p.deriv() - power * p) * r - pole * (1 - r) * p
        cancelled = min(int(np.flatnonzero(p.coef)[0]), pole + 2)
        power, p, pole = power - 1, np.polynomial.Polynomial((p / 2).coef[cancelled:]), pole + 2 - cancelled
    return power, [c / whole[0] for c in p.coef.astype(float)], pole


def _wendland(squared: Array, smoothness: float, dimension: float) -> Array:
    def derivative(j: int, squared: Array) -> Array:
        power, coefficients, pole = _wendland_form(smoothness, dimension, j)
        r = jnp.sqrt(squared)
        inside = special.over_power((1 - r) ** power * special.polynomial(coefficients, r), r, pole)
        return jnp.where(r >= 1, 0, inside)

    return special.with_derivatives(derivative)(squared)


def _wendland_radius(uniform: np.ndarray, columns: int, smoothness: float, dimension: float) -> np.ndarray:
    power, coefficients, _ = _wendland_form(smoothness, dimension, 0)
    return spectra.tabulated_radius(
        uniform, columns, lambda r: (1 - r) ** power * np.polyval(coefficients[::-1], r), 2 * smoothness + 1
    )


def _log_cauchy(squared: Array, alpha: Array, beta: Array) -> Array:
    return -beta / alpha * jnp.log1p(special.real_power(squared, alpha / 2) * (1 / beta))


_GAMMA_MIXTURE = spectra.scale_mixture(lambda uniform, alpha: spectra.gamma_quantile(uniform, alpha))

ENTRIES = (
    _exponential(
        "RBF",
        "exp(-r²/2)",
        lambda squared: -0.5 * squared,
        aliases=("ExpQuad",),
        divisible=True,
        derivatives=lambda: math.inf,
        spectrum=spectra.scale_mixture(np.ones_like),
        peers={
            "scikit-learn": "`RBF(lengthscale)`",
            "GPyTorch": "`RBFKernel().initialize(lengthscale=lengthscale)`",
            "GPJax": "`RBF(lengthscale=lengthscale)`",
            "tinygp": "`ExpSquared(lengthscale)`",
            "lsqfitgp": "`ExpQuad(scale=lengthscale)`",
        },
    ),
    _half_integer_matern("Matern12", "exp(-r)", 0.5, tinygp="Exp"),
    _half_integer_matern("Matern32", "(1 + √3 r) exp(-√3 r)", 1.5, tinygp="Matern32"),
    _half_integer_matern("Matern52", "(1 + √5 r + 5r²/3) exp(-√5 r)", 2.5, tinygp="Matern52"),
    radial(
        "Matern",
        "2^(1 - nu) / Γ(nu) · z^nu K_nu(z), z = √(2 nu) r",
        lambda squared, nu: special.matern(nu, squared),
        Argument("nu", default=1.5, kind="structure"),
        log=lambda squared, nu: log_matern(nu, squared),
        divisible=True,
        derivatives=lambda nu: math.ceil(nu) - 1,
        spectrum=spectra.scale_mixture(_student),
        about="The process has ⌈nu⌉ - 1 derivatives. Half-integer orders are the fastest.",
        peers={
            "scikit-learn": "`Matern(lengthscale, nu=nu)`",
            "lsqfitgp": "`Matern(scale=lengthscale, nu=nu)`",
        },
    ),
    _exponential(
        "RationalQuadratic",
        "(1 + r²/(2 alpha))^(-alpha)",
        lambda squared, alpha: -alpha * jnp.log1p(squared * (0.5 / alpha)),
        Argument("alpha"),
        divisible=True,
        derivatives=lambda: math.inf,
        spectrum=Spectrum(
            _GAMMA_MIXTURE.draw,
            _GAMMA_MIXTURE.frequencies,
            lambda draws, lengthscale, alpha: spectra.gamma_log_density(draws[:, -1], alpha),
        ),
        peers={
            "scikit-learn": "`RationalQuadratic(lengthscale, alpha)`",
            "GPyTorch": "`RQKernel().initialize(lengthscale=lengthscale, alpha=alpha)`",
            "GPJax": "`RationalQuadratic(lengthscale=lengthscale, alpha=alpha)`",
            "tinygp": "`RationalQuadratic(lengthscale, distance=L2Distance(), alpha=alpha)`",
            "lsqfitgp": "`Cauchy(scale=lengthscale, alpha=2, beta=2 * alpha)`",
        },
    ),
    _exponential(
        "PoweredExponential",
        "exp(-r^power)",
        lambda squared, power: -special.real_power(squared, power / 2),
        Argument("power", _POWER),
        aliases=("GammaExp",),
        divisible=True,
        spectrum=spectra.STABLE,
        peers={
            "GPJax": "`PoweredExponential(lengthscale=lengthscale, power=power)`",
            "lsqfitgp": "`GammaExp(scale=lengthscale, gamma=power)`",
        },
    ),
    _exponential(
        "GeneralizedCauchy",
        "(1 + r^alpha / beta)^(-beta/alpha)",
        _log_cauchy,
        Argument("alpha", _POWER),
        Argument("beta"),
        divisible=True,
        spectrum=spectra.GAMMA_STABLE,
        about="`alpha` sets the roughness, and correlation falls off as r^-beta.",
        peers={"lsqfitgp": "`Cauchy(scale=lengthscale, alpha=alpha, beta=beta)`"},
    ),
    radial(
        "Wendland",
        "(1 - r)^(m + smoothness) P(r) up to r = 1, then 0; m = ⌊dimension/2⌋ + smoothness + 1",
        _wendland,
        Argument("smoothness", Domain(0, 3, True, True, integer=True), 1, kind="structure"),
        Argument("dimension", Domain(1, 20, True, True, integer=True), 3, kind="structure"),
        derivatives=lambda smoothness, dimension: smoothness,
        max_columns=lambda smoothness, dimension: dimension,
        spectrum=spectra.sphere_mixture(_wendland_radius),
        about="P is Wendland's polynomial of degree `smoothness`, so the default is (1 - r)⁴ (1 + 4r). "
        "The kernel takes up to `dimension` columns, and the process has `smoothness` derivatives.",
        peers={
            "GPyTorch": "`PiecewisePolynomialKernel(q=smoothness).initialize(lengthscale=lengthscale)`, with "
            "`dimension` the number of columns; version 1.15 has another coefficient of r² at q = 2",
            "lsqfitgp": "`Wendland(scale=lengthscale, k=smoothness, alpha=dimension // 2 + 1)`",
        },
    ),
    radial(
        "Sinc",
        "sin(π r) / (π r)",
        lambda squared: special.bessel(0.5, math.pi**2 * squared),
        derivatives=lambda: math.inf,
        max_columns=lambda: 3,
        spectrum=spectra.sphere_mixture(lambda u, columns: math.pi * spectra.ball_radius(u, columns, 0.5)),
        about="Band-limited: no period is shorter than two lengthscales.",
        peers={"lsqfitgp": "`Sinc(scale=lengthscale)`, in one column"},
    ),
    radial(
        "Bessel",
        "Γ(nu + 1) (2/r)^nu J_nu(r)",
        lambda squared, nu: special.bessel(nu, squared),
        Argument("nu", Domain(0, 50, True, True), 0, kind="structure"),
        derivatives=lambda nu: math.inf,
        max_columns=lambda nu: math.floor(2 * nu + 2),
        spectrum=spectra.sphere_mixture(spectra.ball_radius),
        about="The kernel takes up to 2 nu + 2 columns.",
        peers={"lsqfitgp": "`Bessel(scale=lengthscale * (2 + nu / 2), nu=nu)`"},
    ),
)
