"""Maps from new rows to features, or to principal components, as fixed combinations of basis functions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np
from jax import Array

from kerndsl.backends.blocks import finite
from kerndsl.errors import PlanError
from kerndsl.linalg.lowrank import Basis, Block, Factor
from kerndsl.linalg.tiles import Rows, matmul, pad
from kerndsl.numerics import compiled, float64
from kerndsl.planner.plan import Plan
from kerndsl.planner.posterior import over_tiles
from kerndsl.planner.search import Decision
from kerndsl.planner.spectral import bases_of, kept_features, whitened
from kerndsl.planner.units import show_bytes


def _combine(bases: list[Basis], weights: list[Array | None], x: Array, summed: bool) -> Array:
    raw = (Block(basis, None, None).raw(x) for basis in bases)
    parts = [phi if own is None else matmul(own, phi) for phi, own in zip(raw, weights, strict=True)]
    return (sum(parts[1:], parts[0]) if summed else jax.numpy.concatenate(parts)).T


_combined = compiled(_combine, "summed")


@compiled
def _coefficients(block: Block, rows: Rows, v: Array) -> Array:
    factor = Factor((block,))
    return factor.unwhiten(factor.project(rows, v)).T


def _unordered(weights: Array | np.ndarray, block: Block) -> np.ndarray:
    """Weights of a block's ordered functions, as weights of its basis's own."""
    weights = np.asarray(weights)
    return weights if block.order is None else weights[:, np.argsort(np.asarray(block.order))]


@dataclass(frozen=True)
class Embedding:
    """Each basis's values times its `weights`, if any: side by side, or summed less an `offset`.

    The weights are kept, not derived again, since another pivot order would rotate the result.
    """

    decision: Decision
    weights: Sequence[np.ndarray | None]
    offset: np.ndarray | None = None

    @staticmethod
    @float64()
    def features(plan: Plan) -> Embedding:
        """The map whose inner products are the kernel's values, `White` aside."""
        decision = plan.runner.approximate(plan.goal("factor")).decision
        factor = whitened(bases_of(decision.layout))
        weights = [
            None if block.whitener is None else _unordered(np.asarray(block.whitener)[kept], block)
            # A kernel that is 0 on all the rows keeps one feature of zeros.
            for block, real in zip(factor.blocks, kept_features(factor), strict=True)
            for kept in [real if real.any() else slice(1)]
        ]
        return Embedding(decision, weights)

    @staticmethod
    @float64()
    def projection(plan: Plan, vectors: np.ndarray) -> Embedding:
        """x ↦ k(x, rows) vectors, less its mean over the rows, in the approximation that `eigh` uses."""
        decision = plan.runner.approximate(plan.goal("eigh")).decision
        bases, full, rows = bases_of(decision.layout), len(decision.layout.full), plan.runner.problem.rows
        weights = [pad(vectors.T, basis.size) for basis in bases[:full]]
        for block in whitened(bases[full:]).blocks:
            weights.append(_unordered(_coefficients(block, rows, pad(vectors.T, rows.size)), block))
        uncentered = Embedding(decision, weights, np.zeros(vectors.shape[1]))
        return Embedding(decision, weights, uncentered(plan.points, np.inf).mean(axis=0))

    @cached_property
    @float64()
    def _parts(self) -> tuple[list[Basis], list[Array | None]]:
        return jax.device_put((bases_of(self.decision.layout), list(self.weights)))

    @property
    def size(self) -> int:
        """The number of columns in the result."""
        if self.offset is not None:
            return len(self.offset)
        return sum(basis.size if own is None else len(own) for basis, own in zip(*self._parts, strict=True))

    @float64()
    def __call__(self, points: np.ndarray, memory: float) -> np.ndarray:
        if (needed := 8 * len(points) * self.size) > memory:
            raise PlanError(
                f"{self.size:,} features of {len(points):,} rows need {show_bytes(needed)}",
                "Transform fewer rows at a time, or allow more memory.",
            )
        (bases, weights), summed = self._parts, self.offset is not None
        width = sum(basis.size for basis in bases)
        result = over_tiles(lambda x: _combined(bases, weights, x, summed), width, points)
        return finite(result if self.offset is None else result - self.offset)
