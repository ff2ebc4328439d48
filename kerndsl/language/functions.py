"""The operators and functions that formulas may use, with their numeric meaning."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special

OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": operator.pow,
    "neg": operator.neg,
    "list": lambda *items: jnp.stack([jnp.asarray(item, float) for item in items]),
}

_FROM_NUMPY = (
    "exp expm1 log log1p sqrt abs sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arctanh".split()  # noqa: SIM905
)

# Each takes one argument.
FUNCTIONS: dict[str, Callable[..., Any]] = {name: getattr(jnp, name) for name in _FROM_NUMPY} | {
    "sec": lambda z: 1 / jnp.cos(z),
    "sigmoid": jax.nn.sigmoid,
    "softplus": jax.nn.softplus,
    "erf": jax.scipy.special.erf,
    "i0": jax.scipy.special.i0,
    "i1": jax.scipy.special.i1,
}
