"""What surrounds a kernel without changing its structure: scales, rescalings and maps of the inputs.

A framed kernel is h(x) k(g(x), g(x')) h(x'), so a factor of k gives a factor of the whole.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from kerndsl.codegen.evaluate import Values, map_inputs
from kerndsl.codegen.formulas import evaluate_formula, new_columns
from kerndsl.language import nodes as n
from kerndsl.numerics import amplitude

# A frame is a tree with this in the place of the kernel.
OPENING = n.Node()


def is_rescaling(node: n.Node) -> bool:
    """Whether the kernel is h(x) h(x')."""
    match node:
        case n.Rescaling():
            return True
        case n.Product(factors):
            return all(map(is_rescaling, factors))
        case n.Scale(inner) | n.Columns(inner) | n.Warp(inner) | n.Sphere(inner) | n.Named(inner):
            return is_rescaling(inner)
    return False


def peel(node: n.Node) -> tuple[Callable[[n.Node], n.Node], n.Node] | None:
    """The outermost layer of a frame, as a function that puts it back, and what it surrounds."""
    match node:
        case n.Scale(inner) | n.Columns(inner) | n.Warp(inner) | n.Sphere(inner):
            return lambda new: dataclasses.replace(node, inner=new), inner
        case n.Product(factors):
            others = [factor for factor in factors if not is_rescaling(factor)]
            if len(others) == 1:
                return lambda new: n.Product((*filter(is_rescaling, factors), new)), others[0]
    return None


def unframe(node: n.Node) -> tuple[n.Node, n.Node]:
    """The widest frame, and the kernel within it."""
    if (layer := peel(node)) is None:
        return OPENING, node
    frame, core = unframe(layer[1])
    return layer[0](frame), core


def fill(frame: n.Node, core: n.Node) -> n.Node:
    if (layer := peel(frame)) is None:
        return core
    return layer[0](fill(layer[1], core))


def through(frame: n.Node, values: Values, x: Array) -> tuple[Array, Array]:
    """h(x) and g(x)."""
    match frame:
        case n.Rescaling(formula):
            return new_columns(formula, values, x)[0], x
        case n.Scale(inner, factor):
            height, x = through(inner, values, x)
            return amplitude(jnp.asarray(evaluate_formula(factor, values), x.dtype)) * height, x
        case n.Columns() | n.Warp() | n.Sphere():
            return through(frame.inner, values, map_inputs(frame, values, x))
        case n.Product((*rescalings, inner)):
            height, mapped = through(inner, values, x)
            for rescaling in rescalings:
                height *= through(rescaling, values, x)[0]
            return height, mapped
    return jnp.ones(x.shape[1:], x.dtype), x
