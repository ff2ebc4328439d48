"""The spectrum of a stationary tree, as weighted frequencies: k(τ) ≈ mean of weightⱼ cos(ωⱼ·τ).

Random numbers are drawn once, by `draw`. `frequencies` maps them smoothly to frequencies and importance
weights, so the approximation stays unbiased and differentiable as the parameters move.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kerndsl.codegen.covariance import Covariance
from kerndsl.codegen.evaluate import Values, arguments
from kerndsl.codegen.formulas import evaluate_formula
from kerndsl.language import nodes as n
from kerndsl.numerics import compiled


def without_spectrum(node: n.Node) -> n.Node | None:
    """The first part of the tree whose spectrum is not known, if any."""
    match node:
        case n.Base(entry) if entry.spectrum or entry.reads in ("rows", "nothing"):
            return None
        case n.Sum(parts) | n.Product(parts):
            return next(filter(None, map(without_spectrum, parts)), None)
        case n.Scale(inner) | n.Columns(inner):
            return without_spectrum(inner)
        case n.Power(inner, exponent) if exponent >= 1 and float(exponent).is_integer():
            return without_spectrum(inner)
    return node


@compiled
def _variance(covariance: Covariance, origin: Array) -> Array:
    return covariance.diagonal(origin)[0]


def draw(node: n.Node, values: Values, columns: int, uniforms: Callable[[int], np.ndarray]) -> Any:
    """Frozen draws, nested as the tree is. `uniforms(width)` gives fresh numbers, one row a frequency."""
    match node:
        case n.Base(entry) if entry.spectrum:
            own = {name: np.asarray(value)[()] for name, value in arguments(node, values).items()}
            draws = entry.spectrum.draw(uniforms(columns + 1), **own)
            density = entry.spectrum.log_density
            return draws, None if density is None else np.asarray(density(draws, **own))
        case n.Sum(terms):
            origin = np.zeros((columns, 1))
            variances = np.array([_variance(Covariance.of(term, values), origin) for term in terms])
            # A small term keeps some frequencies, so that it has a gradient and can grow.
            shares = 0.9 * variances / (variances.sum() or 1) + 0.1 / len(terms)
            picks = np.searchsorted(np.cumsum(shares), uniforms(1)[:, 0] * shares.sum())
            chosen = picks == np.arange(len(terms))[:, None]
            weights = chosen / np.maximum(chosen.mean(axis=1, keepdims=True), 1 / len(picks))
            return weights, [draw(term, values, columns, uniforms) for term in terms]
        case n.Product(factors):
            return [draw(factor, values, columns, uniforms) for factor in factors]
        case n.Power(inner, exponent):
            return [draw(inner, values, columns, uniforms) for _ in range(int(exponent))]
        case n.Columns(inner, selection):
            return draw(inner, values, len(selection), uniforms)
        case n.Scale(inner):
            return draw(inner, values, columns, uniforms)
    return None


def frequencies(node: n.Node, values: Values, columns: int, draws: Any) -> tuple[Array, Array]:
    """Frequencies (count, columns) in radians, and their weights; either may have one row, to broadcast."""
    match node:
        case n.Base(entry) if entry.spectrum:
            own, (sample, drawn_density) = arguments(node, values), draws
            weights = jnp.ones(1)
            if entry.spectrum.log_density:
                weights = len(sample) * jax.nn.softmax(
                    entry.spectrum.log_density(sample, **own) - drawn_density
                )
            return entry.spectrum.frequencies(sample, **own), weights
        case n.Base(entry):
            origin = jnp.zeros((columns, 1))
            return origin.T, entry.value(origin, origin, **arguments(node, values))
        case n.Sum(terms):
            parts = [frequencies(t, values, columns, own) for t, own in zip(terms, draws[1], strict=True)]
            picked = [
                (omega * (share > 0)[:, None], w * share)
                for (omega, w), share in zip(parts, draws[0], strict=True)
            ]
            return functools.reduce(lambda a, b: (a[0] + b[0], a[1] + b[1]), picked)
        case n.Product(factors):
            parts = [frequencies(f, values, columns, own) for f, own in zip(factors, draws, strict=True)]
            return functools.reduce(lambda a, b: (a[0] + b[0], a[1] * b[1]), parts)
        case n.Power(inner, exponent):
            return frequencies(n.Product((inner,) * int(exponent)), values, columns, draws)
        case n.Columns(inner, selection):
            omega, weights = frequencies(inner, values, len(selection), draws)
            return jnp.zeros((len(omega), columns)).at[:, np.array(selection)].add(omega), weights
        case n.Scale(inner, factor):
            omega, weights = frequencies(inner, values, columns, draws)
            return omega, weights * evaluate_formula(factor, values)
    raise TypeError(node)
