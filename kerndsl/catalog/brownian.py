"""Processes that are pinned to 0 at the origin."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from kerndsl.catalog.entry import NON_NEGATIVE, Argument, Domain, Entry
from kerndsl.catalog.geometry import inner_product, squared_distance
from kerndsl.catalog.tails import safe_log
from kerndsl.numerics import exp
from kerndsl.numerics.special import real_power


def _integrated(x: Array, y: Array) -> Array:
    # At a tie `minimum` would share its slope out, and get the mixed second derivative wrong.
    early, late = jnp.where(x[0] <= y[0], x[0], y[0]), jnp.where(x[0] <= y[0], y[0], x[0])
    return early * early * (3 * late - early) * (1 / 6)


def _fractional(x: Array, y: Array, hurst: Array) -> Array:
    to_origin = real_power(inner_product(x, x), hurst) + real_power(inner_product(y, y), hurst)
    return 0.5 * (to_origin - real_power(squared_distance(x, y, 1.0), hurst))


def _reverting(x: Array, y: Array, lengthscale: Array) -> tuple[Array, Array]:
    """The variance at the earlier point, and the logarithm of the share that is left at the later one."""
    rate, lag = 1 / lengthscale, x[0] - y[0]
    variance = jnp.minimum(-jnp.expm1(-2 * rate * x[0]), -jnp.expm1(-2 * rate * y[0]))
    return variance, -rate * lag * jnp.sign(lag)


def _ornstein_uhlenbeck(x: Array, y: Array, lengthscale: Array) -> Array:
    variance, decay = _reverting(x, y, lengthscale)
    return variance * exp(decay)


def _log_ornstein_uhlenbeck(x: Array, y: Array, lengthscale: Array) -> Array:
    variance, decay = _reverting(x, y, lengthscale)
    return safe_log(variance) + decay


# A Markov kernel is f(earlier) g(later) with f/g rising. Its powers have that form too, so it is divisible.
ENTRIES = (
    Entry(
        "Brownian",
        "min(x, x')",
        (),
        lambda x, y: jnp.minimum(x[0], y[0]),
        aliases=("Wiener",),
        divisible=True,
        max_columns=lambda: 1,
        inputs=NON_NEGATIVE,
        about="A random walk from 0. To start it elsewhere, write `warp(Brownian(), x - 1990)`.",
        peers={"lsqfitgp": "`Wiener()`"},
    ),
    Entry(
        "BrownianBridge",
        "min(x, x') - x x'",
        (),
        lambda x, y: jnp.minimum(x[0], y[0]) * (1 - jnp.maximum(x[0], y[0])),
        divisible=True,
        variance=0.25,
        max_columns=lambda: 1,
        inputs=Domain(0, 1, True, True),
        about="A random walk that is 0 at both ends.",
        peers={"lsqfitgp": "`BrownianBridge()`"},
    ),
    Entry(
        "IntegratedBrownian",
        "a² (3b - a) / 6, a = min(x, x'), b = max(x, x')",
        (),
        _integrated,
        derivatives=lambda: 1,
        max_columns=lambda: 1,
        inputs=NON_NEGATIVE,
        about="Its derivative is `Brownian`. With a linear mean, it fits a cubic smoothing spline.",
        peers={"lsqfitgp": "`WienerIntegral()`"},
    ),
    Entry(
        "FractionalBrownian",
        "(‖x‖^2H + ‖x'‖^2H - ‖τ‖^2H) / 2, H = hurst",
        (Argument("hurst", Domain(0, 1), 0.5),),
        _fractional,
        about="Steps are correlated above a `hurst` of ½, and anticorrelated below.",
        peers={"lsqfitgp": "`FracBrownian(H=hurst)`, in one column"},
    ),
    Entry(
        "OrnsteinUhlenbeck",
        "exp(-|τ| / lengthscale) - exp(-(x + x') / lengthscale)",
        (Argument("lengthscale", role="length", aliases=("scale",)),),
        _ornstein_uhlenbeck,
        log_value=_log_ornstein_uhlenbeck,
        divisible=True,
        variance=1.0,
        max_columns=lambda: 1,
        inputs=NON_NEGATIVE,
        about="A mean-reverting walk that starts from 0 at x = 0. The stationary process is `Matern12`.",
        peers={"lsqfitgp": "`OrnsteinUhlenbeck(scale=lengthscale)`"},
    ),
)
