"""A tree as one JAX function of two sets of points.

Points have their columns on the first axis, and their other axes broadcast: (d, m, 1) against (d, 1, n) gives
a tile, and (d, n) against itself gives a diagonal. The tree's columns must be positions.
"""

from __future__ import annotations

import functools
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kerndsl.catalog.geometry import once_a_point
from kerndsl.catalog.tails import LOG_ZERO
from kerndsl.codegen import maps
from kerndsl.codegen.formulas import evaluate_formula, new_columns
from kerndsl.codegen.logarithms import log_formula, signed_log
from kerndsl.codegen.packed import shape_of, stacked
from kerndsl.language import nodes as n
from kerndsl.numerics import exp

Values = Mapping[str, Any]
_UNROLLED_TERMS = 4  # more terms than this of one shape become a loop, so a long sum compiles quickly


def evaluate(node: n.Node, values: Values, x: Array, y: Array, same_row: bool = False) -> Array:
    """k(x, y). `same_row` says that x and y are the very same rows, the one case where `White` is 1."""

    def inner(a: Array = x, b: Array = y, same: bool = same_row) -> Array:
        assert isinstance(node, n.Wrapper)
        return evaluate(node.inner, values, a, b, same)

    match node:
        case n.Base(entry):
            value = entry.value(x, y, **arguments(node, values))
            return value + 1 if same_row and entry.reads == "rows" else value
        case n.Sum(terms):
            return _fold(operator.add, terms, values, x, y, same_row)
        case n.Product(factors):
            return _fold(operator.mul, factors, values, x, y, same_row)
        case n.Rescaling(formula):
            return new_columns(formula, values, x)[0] * new_columns(formula, values, y)[0]
        case n.Scale(_, factor):
            return evaluate_formula(factor, values) * inner()
        case n.Power(_, exponent) if float(exponent).is_integer():
            return inner() ** int(exponent)
        case n.Power():
            # In logarithms, because a small power of a value that underflows is still far from 0.
            size, sign = _logarithm(node, values, x, y, same_row)
            size = jnp.broadcast_to(size, jnp.broadcast_shapes(x.shape[1:], y.shape[1:])).astype(x.dtype)
            return jnp.where(size > 700, jnp.inf, exp(size)) * sign
        case n.Series(_, formula):
            return evaluate_formula(formula, values, inner())
        case n.Columns() | n.Warp() | n.Sphere():
            return inner(map_inputs(node, values, x), map_inputs(node, values, y))
        case n.Normalize():
            return inner() * inverse_root(inner(x, x, True)) * inverse_root(inner(y, y, True))
        case n.Diff(_, column):
            return slope(lambda a: slope(lambda b: inner(a, b), y, column), x, column)
        case n.Harmonic(_, cyclic, part) if part is not None:
            group, orders = maps.generators(cyclic, values), maps.orders(cyclic)

            def image(steps: Array, weight: Array) -> Array:
                return weight * inner(x, maps.act(group, steps, y), False)

            weights = maps.part_weights(orders, part).astype(x.dtype)
            return _loop(operator.add, image, (maps.elements(orders), weights), x, y)
        case n.Wrapper():
            return inner()
    raise TypeError(node)


def _logarithm(node: n.Node, values: Values, x: Array, y: Array, same_row: bool) -> tuple[Any, Any]:
    """log |k(x, y)|, and its sign."""

    def of(part: n.Node, a: Array = x, b: Array = y, same: bool = same_row) -> tuple[Any, Any]:
        return _logarithm(part, values, a, b, same)

    def product(*factors: tuple[Any, Any]) -> tuple[Any, Any]:
        return sum(size for size, _ in factors), math.prod(sign for _, sign in factors)

    match node:
        case n.Base(entry) if entry.log_value:
            return entry.log_value(x, y, **arguments(node, values)), 1
        case n.Product(factors):
            return product(*map(of, factors))
        case n.Sum(terms):
            parts = list(map(of, terms))
            largest = lax.stop_gradient(functools.reduce(jnp.maximum, (size for size, _ in parts)))
            return product(
                (largest, 1), signed_log(sum(sign * jnp.exp(size - largest) for size, sign in parts))
            )
        case n.Rescaling(formula):
            return product(log_formula(formula, values, x), log_formula(formula, values, y))
        case n.Scale(inner, factor):
            return product(log_formula(factor, values), of(inner))
        case n.Power(inner, exponent):
            size, sign = of(inner)
            whole, vanishes = float(exponent).is_integer(), size <= LOG_ZERO / 2
            sign = sign ** abs(int(exponent)) if whole else jnp.where((sign >= 0) | vanishes, 1, jnp.nan)
            return jnp.where(vanishes & (exponent != 0), LOG_ZERO, exponent * size), sign
        case n.Series(inner, formula):
            return log_formula(formula, values, evaluate(inner, values, x, y, same_row))
        case n.Columns(inner) | n.Warp(inner) | n.Sphere(inner):
            return of(inner, map_inputs(node, values, x), map_inputs(node, values, y))
        case n.Normalize(inner):
            variances = (of(inner, z, z, True)[0] for z in (x, y))
            return product(
                of(inner), *((jnp.where(v > LOG_ZERO / 2, -v / 2, LOG_ZERO), 1) for v in variances)
            )
        case n.Named(inner) | n.Pin(inner) | n.AssumePSD(inner) | n.Harmonic(inner, _, None):
            return of(inner)
    return signed_log(evaluate(node, values, x, y, same_row))


def arguments(base: n.Base, values: Values) -> dict[str, Any]:
    """A base kernel's arguments by name."""
    pairs = zip(base.entry.arguments, base.arguments, strict=True)
    return {argument.name: evaluate_formula(formula, values) for argument, formula in pairs}


def map_inputs(node: n.Columns | n.Warp | n.Sphere, values: Values, x: Array) -> Array:
    """The points that the node's inner kernel sees."""
    match node:
        case n.Columns(_, selection):
            return (
                x[np.array(selection, dtype=int)]
                if len(selection) > 4
                else jnp.stack([x[i] for i in selection])
            )
        case n.Warp(_, formulas):
            return jnp.concatenate([new_columns(formula, values, x) for formula in formulas])
        case n.Sphere():
            lon, lat = x[0] * (math.pi / 180), x[1] * (math.pi / 180)
            return once_a_point(jnp.cos(lat) * jnp.cos(lon), jnp.cos(lat) * jnp.sin(lon), jnp.sin(lat))


def inverse_root(variance: Array) -> Array:
    """1/√variance, and 0 for a point with no variance, which is correlated with nothing."""
    return jnp.where(variance > 0, 1 / jnp.sqrt(jnp.where(variance > 0, variance, 1)), 0)


def slope(function: Callable[[Array], Array], x: Array, column: Any) -> Array:
    """The derivative of a function of points along one column."""
    return jax.jvp(function, (x,), (jnp.zeros_like(x).at[column].set(1),))[1]


@functools.lru_cache(maxsize=4096)
def anonymous(node: n.Node) -> tuple[n.Node, tuple[str, ...]]:
    """The node with its parameters renamed "0", "1", ... and no labels or pins; and their real keys."""
    keys: dict[str, str] = {}

    def visit(syntax: Any) -> Any:
        match syntax:
            case n.Param(key):
                return n.Param(keys.setdefault(key, str(len(keys))))
            case n.Named(inner) | n.Pin(inner) | n.AssumePSD(inner) | n.Harmonic(inner, _, None):
                return visit(inner)
        return n.map_children(syntax, visit)

    return visit(node), tuple(keys)


def _fold(combine: Any, nodes: Sequence[n.Node], values: Values, x: Array, y: Array, same_row: bool) -> Array:
    if len(nodes) <= _UNROLLED_TERMS:
        return functools.reduce(combine, (evaluate(node, values, x, y, same_row) for node in nodes))
    alike = defaultdict(list)
    for node in nodes:
        shape, keys = anonymous(node)
        alike[shape, tuple(shape_of(values, key) for key in keys)].append(keys)
    results = []
    for (shape, sizes), members in alike.items():

        def member(*own: Array, shape: n.Node = shape) -> Array:
            return evaluate(shape, {str(i): value for i, value in enumerate(own)}, x, y, same_row)

        if sizes and len(members) > _UNROLLED_TERMS:
            results.append(
                _loop(combine, member, [stacked(values, keys) for keys in zip(*members, strict=True)], x, y)
            )
        else:
            results.extend(member(*(values[key] for key in keys)) for keys in members)
    return functools.reduce(combine, results)


def _loop(combine: Any, term: Callable[..., Array], stacks: Sequence[Any], x: Array, y: Array) -> Array:
    """`term` of each slice of the stacked arrays, combined in a compiled loop."""
    start = jnp.full(jnp.broadcast_shapes(x.shape[1:], y.shape[1:]), combine is operator.mul, x.dtype)
    term = jax.checkpoint(term)
    return lax.scan(lambda total, own: (combine(total, term(*own)), None), start, stacks)[0]
