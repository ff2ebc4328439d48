"""Exact finite features, for `Linear`, `Polynomial`, `Hermite` and what the algebra makes of them."""

from __future__ import annotations

import functools
import math

import jax.numpy as jnp
from jax import Array

from kerndsl.backends.base import Backend, Choice, Group, Problem, Refusal, Request
from kerndsl.codegen import Covariance
from kerndsl.codegen.evaluate import Values
from kerndsl.codegen.features import feature_count, finite_features
from kerndsl.language import nodes as n
from kerndsl.numerics import pytree, static

FEW_FEATURES = 256  # a term with this many or fewer keeps them, beside another backend


def count_features(node: n.Node, problem: Problem) -> float:
    """The number of exact features, which may be infinite."""
    if _never_finite(node):
        return math.inf
    covariance = Covariance.of(node, problem.values)
    return feature_count(covariance.tree, covariance.values, problem.points.shape[1])


@functools.lru_cache(maxsize=1024)
def _never_finite(node: n.Node) -> bool:
    """The parts of a kernel that is only assumed to be PSD need not be, and so have no real features."""
    infinite = any(isinstance(part, n.Base) and not part.entry.features for part in n.walk(node))
    return (infinite and not n.has_white(node)) or any(isinstance(part, n.AssumePSD) for part in n.walk(node))


@pytree
class FeatureBasis:
    kernel: Covariance
    size: int = static()

    def values(self, x: Array) -> Array:
        features = finite_features(self.kernel.tree, self.kernel.values, x)
        return features if len(features) else jnp.zeros((1, x.shape[1]))

    def metric(self) -> None:
        return None


class Features(Backend):
    name = "features"

    def propose(self, request: Request) -> Choice:
        count = count_features(self.group.node, self.problem)
        if count == math.inf:
            raise Refusal("no finite features")
        if count > request.max_width:
            raise Refusal(f"needs {count:,.0f} features")
        return Choice(self, max(1, int(count)))

    def lower(self, group: Group, values: Values, choice: Choice) -> FeatureBasis:
        return FeatureBasis(Covariance.of(group.node, values), choice.width)
