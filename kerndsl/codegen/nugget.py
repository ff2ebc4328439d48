"""What `White` adds to k(x, x), found without subtraction, in which a large variance would drown it."""

from __future__ import annotations

import functools

import jax.numpy as jnp
from jax import Array

from kerndsl.codegen.evaluate import Values, evaluate, map_inputs
from kerndsl.codegen.formulas import evaluate_formula
from kerndsl.language import nodes as n

Pair = tuple[Array, Array]  # a variance without White, and its nugget


def nugget(node: n.Node, values: Values, x: Array) -> Array:
    if not n.has_white(node):
        return jnp.zeros(x.shape[1:], x.dtype)

    def pair(part: n.Node) -> Pair:
        return evaluate(part, values, x, x), nugget(part, values, x)

    match node:
        case n.Sum(terms):
            return functools.reduce(jnp.add, (nugget(term, values, x) for term in filter(n.has_white, terms)))
        case n.Product(factors):
            return functools.reduce(_times, map(pair, factors))[1]
        case n.Power(inner, exponent) if 1 <= exponent <= 16 and float(exponent).is_integer():
            return functools.reduce(_times, [pair(inner)] * int(exponent))[1]
        case n.Scale(inner, factor):
            return evaluate_formula(factor, values) * nugget(inner, values, x)
        case n.Columns(inner) | n.Warp(inner) | n.Sphere(inner):
            return nugget(inner, values, map_inputs(node, values, x))
    return evaluate(node, values, x, x, True) - evaluate(node, values, x, x)


def _times(a: Pair, b: Pair) -> Pair:
    return a[0] * b[0], a[0] * b[1] + a[1] * (b[0] + b[1])
