"""A kernel as a JAX pytree: its structure keys compilation and its values are one vector."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kerndsl.codegen.evaluate import Values, anonymous, evaluate
from kerndsl.codegen.nugget import nugget
from kerndsl.codegen.packed import Packed
from kerndsl.language import nodes as n
from kerndsl.numerics import pytree, static


@dataclass(frozen=True, eq=False)
class Program:
    """An anonymous tree with the shapes of its parameters. Interned, so that comparing two is free."""

    tree: n.Node
    shapes: tuple[tuple[int, ...], ...]

    @functools.cached_property
    def has_white(self) -> bool:
        return n.has_white(self.tree)


_program = functools.lru_cache(maxsize=4096)(Program)


@pytree
class Covariance:
    """A covariance function of points with shape (columns, rows)."""

    program: Program = static()
    theta: Array

    @staticmethod
    def of(node: n.Node, values: Values) -> Covariance:
        """Lower a tree whose columns are positions. The values may be traced."""
        tree, keys = anonymous(node)
        own = [values[key] for key in keys]
        xp = jnp if any(isinstance(value, jax.Array) for value in own) else np
        theta: Any = xp.concatenate([xp.ravel(value) for value in own]) if own else np.zeros(0)
        return Covariance(_program(tree, tuple(map(np.shape, own))), theta)

    @property
    def tree(self) -> n.Node:
        return self.program.tree

    @property
    def values(self) -> Packed:
        """The parameters of `tree`."""
        return Packed(self.theta, self.program.shapes)

    def tile(self, x: Array, y: Array) -> Array:
        """The covariances between two sets of rows, which `White` takes no part in."""
        return evaluate(self.tree, self.values, x[:, :, None], y[:, None, :])

    def diagonal(self, x: Array) -> Array:
        """The diagonal of `tile(x, x)`."""
        return evaluate(self.tree, self.values, x, x)

    def nugget(self, x: Array) -> Array:
        """What `White` adds to that diagonal."""
        return nugget(self.tree, self.values, x)

    def variance(self, x: Array) -> Array:
        """The diagonal with `White`."""
        return self.diagonal(x) + self.nugget(x)
