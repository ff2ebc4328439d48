"""Kernels with finitely many features, and white noise."""

from __future__ import annotations

import itertools
import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kerndsl.catalog.entry import NON_NEGATIVE, REAL, Argument, Domain, Entry, FiniteFeatures
from kerndsl.catalog.geometry import inner_product, per_column
from kerndsl.numerics import amplitude

CENTER = Argument("center", REAL, 0.0, role="location", per_column=True, kind="held")


def _degree(lowest: int, default: int) -> Argument:
    return Argument("degree", Domain(lowest, 100, True, True, integer=True), default, kind="structure")


def _centered(x: Array, center: Array) -> Array:
    return x - per_column(center, x)


def _linear(x: Array, y: Array, center: Array) -> Array:
    return inner_product(_centered(x, center), _centered(y, center))


def _monomials(x: Array, degree: int, offset: Array, center: Array) -> Array:
    """The multinomial expansion of (u·u' + offset)^degree, one feature a monomial."""
    u = jnp.concatenate([_centered(x, center), jnp.ones_like(x[:1])])
    choices = np.array(list(itertools.combinations_with_replacement(range(len(u)), int(degree))))
    orderings = [math.factorial(len(c)) / math.prod(map(math.factorial, np.bincount(c))) for c in choices]
    powers = np.sum(choices == len(x), axis=1)
    weights = np.sqrt(orderings) * amplitude(offset) ** powers
    return math.prod((u[factor] for factor in choices.T), start=weights[:, None])


def _hermite_features(x: Array, sigma: Array, degree: int) -> Array:
    """exp(-z²/2) Hⱼ(z) / √(2ʲ j!) by the normalised recurrence, which cannot overflow."""
    z = x[0] / sigma

    def step(pair: tuple[Array, Array], j: Array) -> tuple[tuple[Array, Array], Array]:
        previous, current = pair
        return (current, jnp.sqrt(2 / (j + 1)) * z * current - jnp.sqrt(j / (j + 1)) * previous), current

    return lax.scan(step, (jnp.zeros_like(z), jnp.exp(-z * z / 2)), jnp.arange(degree + 1, dtype=z.dtype))[1]


def _hermite(x: Array, y: Array, sigma: Array, degree: int) -> Array:
    return inner_product(_hermite_features(x, sigma, degree), _hermite_features(y, sigma, degree))


def _filled(x: Array, y: Array, value: Array | float) -> Array:
    return jnp.full(jnp.broadcast_shapes(x.shape[1:], y.shape[1:]), value, x.dtype)


ENTRIES = (
    Entry(
        "Linear",
        "u·u'",
        (CENTER,),
        _linear,
        dot_product=True,
        derivatives=lambda: math.inf,
        features=FiniteFeatures(lambda columns: columns, _centered),
        peers={
            "scikit-learn": "`DotProduct(sigma_0=0)`",
            "GPyTorch": "`LinearKernel().initialize(variance=1.0)`",
            "GPJax": "`Linear()`",
            "tinygp": "`DotProduct()`",
            "lsqfitgp": "`Linear()`",
        },
    ),
    Entry(
        "Polynomial",
        "(u·u' + offset)^degree",
        (_degree(1, 2), Argument("offset", NON_NEGATIVE), CENTER),
        lambda x, y, degree, offset, center: (_linear(x, y, center) + offset) ** int(degree),
        dot_product=True,
        derivatives=lambda degree: math.inf,
        features=FiniteFeatures(
            lambda columns, degree: math.comb(columns + int(degree), columns), _monomials
        ),
        peers={
            "scikit-learn": "`DotProduct(sigma_0=offset**0.5) ** degree`",
            "GPyTorch": "`PolynomialKernel(power=degree).initialize(offset=offset)`",
            "GPJax": "`Polynomial(degree=degree, shift=offset)`",
            "tinygp": "`Polynomial(order=degree, sigma=offset**0.5)`",
        },
    ),
    Entry(
        "Constant",
        "value",
        (Argument("value", NON_NEGATIVE, role="variance"),),
        _filled,
        stationary=True,
        divisible=True,
        constant_variance=True,
        derivatives=lambda: math.inf,
        reads="nothing",
        features=FiniteFeatures(
            lambda columns: 1, lambda x, value: amplitude(value) * jnp.ones((1, x.shape[1]), x.dtype)
        ),
        peers={
            "scikit-learn": "`ConstantKernel(value)`",
            "GPyTorch": "`ConstantKernel().initialize(constant=tensor(value))`",
            "tinygp": "`Constant(value)`",
            "lsqfitgp": "`value * Constant()`",
        },
    ),
    Entry(
        "Hermite",
        "Σⱼ φⱼ(x) φⱼ(x') up to j = degree, φⱼ(x) = exp(-x²/2σ²) Hⱼ(x/σ) / √(2ʲ j!)",
        (Argument("sigma", role="length"), _degree(0, 3)),
        _hermite,
        derivatives=lambda degree: math.inf,
        max_columns=lambda degree: 1,
        features=FiniteFeatures(lambda columns, degree: int(degree) + 1, _hermite_features),
    ),
    Entry(
        "White",
        "1 between a row and itself",
        (),
        lambda x, y: _filled(x, y, 0.0),
        divisible=True,
        variance=1.0,
        constant_variance=True,
        reads="rows",
        about="By row, never by value: it is absent from `k(X, Y)`, and counts as noise in prediction.",
        peers={"scikit-learn": "`WhiteKernel()`"},
    ),
)
