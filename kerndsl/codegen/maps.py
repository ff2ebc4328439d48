"""Cyclic maps as functions of points whose columns lie on the first axis."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from kerndsl.catalog.geometry import per_column
from kerndsl.codegen.formulas import evaluate_formula
from kerndsl.language import nodes
from kerndsl.language.nodes import CyclicMap, Pca, Permute, Reflect, Rotate, Shift


class Generator(NamedTuple):
    """A map G with its order T. `power(x, s)` is Gˢx, for a traced integer s in [0, T)."""

    order: int
    power: Callable[[Array, Array], Array]


def _permutation_powers(columns: Sequence[Any]) -> np.ndarray:
    powers = [np.arange(len(columns))]
    while not np.array_equal(following := powers[-1][list(columns)], powers[0]):
        powers.append(following)
    return np.array(powers)


def orders(maps: Sequence[CyclicMap]) -> tuple[int, ...]:
    """The order of each generator; `pca(J)` has J of them."""
    return tuple(order for cyclic in maps for order in nodes.orders(cyclic))


def generators(maps: Sequence[CyclicMap], values: Mapping[str, Any]) -> list[Generator]:
    return [generator for cyclic in maps for generator in _generators(cyclic, values)]


def _generators(cyclic: CyclicMap, values: Mapping[str, Any]) -> list[Generator]:
    match cyclic:
        case Reflect(columns):

            def reflect(x: Array, s: Array) -> Array:
                chosen = np.isin(np.arange(len(x)), columns) | (not columns)
                return x * per_column(1 - 2 * s * chosen, x)

            return [Generator(2, reflect)]
        case Rotate(order, (i, j)):

            def rotate(x: Array, s: Array) -> Array:
                angle = (2 * math.pi / order * s).astype(x.dtype)
                sin, cos = jnp.sin(angle), jnp.cos(angle)
                return x.at[i].set(cos * x[i] - sin * x[j]).at[j].set(sin * x[i] + cos * x[j])

            return [Generator(order, rotate)]
        case Shift(order, period, column):
            return [
                Generator(order, lambda x, s: x.at[column].add(evaluate_formula(period, values) * s / order))
            ]
        case Permute(columns):
            powers = _permutation_powers(columns)
            return [Generator(len(powers), lambda x, s: x.at[: len(columns)].set(x[jnp.asarray(powers)[s]]))]
        case Pca(count, axes, center):

            def reflection(group: int) -> Generator:
                def power(x: Array, s: Array) -> Array:
                    assert axes is not None and center is not None, (
                        "the axes are set when kernel and data meet"
                    )
                    normals = evaluate_formula(axes, values)[group::count]
                    u = x - per_column(evaluate_formula(center, values), x)
                    return x - 2 * s * jnp.tensordot(normals.T @ normals, u, 1)

                return Generator(2, power)

            return [reflection(group) for group in range(count)]
    raise TypeError(cyclic)


def act(group: Sequence[Generator], steps: Array, x: Array) -> Array:
    """The image of `x` after `steps[i]` applications of each generator i."""
    for i, generator in enumerate(group):
        x = generator.power(x, steps[i])
    return x


def elements(group_orders: Sequence[int]) -> np.ndarray:
    """Every element of the group as its steps, the last generator varying fastest."""
    return np.array(list(itertools.product(*map(range, group_orders))))


def part_weights(group_orders: Sequence[int], part: Sequence[int]) -> np.ndarray:
    """The weight of k(x, g x') in a real harmonic part, for each g in `elements`."""
    size, index = np.array(group_orders), np.array(part)
    paired = np.where((index == 0) | (2 * index == size), 1, 2)
    return np.prod(paired / size * np.cos(2 * np.pi * index * elements(group_orders) / size), axis=1)
