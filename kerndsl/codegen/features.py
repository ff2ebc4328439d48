"""Exact finite features of a tree: k(x, x') = φ(x)·φ(x')."""

from __future__ import annotations

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array

from kerndsl.codegen.evaluate import Values, arguments, inverse_root, map_inputs, slope
from kerndsl.codegen.formulas import evaluate_formula, new_columns
from kerndsl.language import nodes as n
from kerndsl.numerics import amplitude


def inner_columns(node: n.Columns | n.Warp | n.Sphere, values: Values, columns: int) -> int:
    """How many columns the node's inner kernel sees."""
    if isinstance(node, n.Columns):
        return len(node.selection)
    return len(
        jax.eval_shape(lambda x: map_inputs(node, values, x), jax.ShapeDtypeStruct((columns, 1), float))
    )


def feature_count(node: n.Node, values: Values, columns: int) -> float:
    """The length of φ, which is infinite if the tree has no finite features."""
    match node:
        case n.Base(entry) if entry.reads == "rows":
            return 0
        case n.Base(entry) if entry.features:
            return entry.features.count(columns, **node.structure)
        case n.Sum(terms):
            return sum(feature_count(term, values, columns) for term in terms)
        case n.Product(factors):
            counts = [feature_count(factor, values, columns) for factor in factors]
            return 0 if 0 in counts else math.prod(map(float, counts))
        case n.Rescaling():
            return 1
        case n.Power(inner, exponent) if exponent >= 1 and float(exponent).is_integer():
            count = feature_count(inner, values, columns)
            return count**exponent if count < 2 or exponent * math.log2(count) < 60 else math.inf
        case n.Columns(inner) | n.Warp(inner) | n.Sphere(inner):
            return feature_count(inner, values, inner_columns(node, values, columns))
        case n.Normalize(inner) if not n.has_white(inner):
            return feature_count(inner, values, columns)
        case n.Scale(inner) | n.Diff(inner):
            return feature_count(inner, values, columns)
    return math.inf


def _outer(a: Array, b: Array) -> Array:
    return (a[:, None] * b[None]).reshape(len(a) * len(b), a.shape[1])


def finite_features(node: n.Node, values: Values, x: Array) -> Array:
    """φ at the points, (count, rows), for a tree whose `feature_count` is finite."""
    if feature_count(node, values, len(x)) == 0:
        return x[:0]
    match node:
        case n.Base(entry) if entry.features:
            return entry.features.map(x, **arguments(node, values))
        case n.Sum(terms):
            return jnp.concatenate([finite_features(term, values, x) for term in terms])
        case n.Product(factors):
            return functools.reduce(_outer, (finite_features(factor, values, x) for factor in factors))
        case n.Rescaling(formula):
            return new_columns(formula, values, x)[:1]
        case n.Power(inner, exponent):
            return functools.reduce(_outer, [finite_features(inner, values, x)] * int(exponent))
        case n.Columns(inner) | n.Warp(inner) | n.Sphere(inner):
            return finite_features(inner, values, map_inputs(node, values, x))
        case n.Scale(inner, factor):
            root = amplitude(jnp.asarray(evaluate_formula(factor, values), x.dtype))
            return root * finite_features(inner, values, x)
        case n.Normalize(inner):
            features = finite_features(inner, values, x)
            return features * inverse_root(jnp.sum(features**2, axis=0))
        case n.Diff(inner, column):
            return slope(lambda x: finite_features(inner, values, x), x, column)
    raise TypeError(node)
