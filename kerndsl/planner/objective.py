"""The log likelihood and its gradient in NumPy values, for a fit."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from kerndsl.numerics import compiled, float64
from kerndsl.planner.frozen import Frozen
from kerndsl.planner.plan import Plan


class Evaluation(NamedTuple):
    """`value` is NaN where the matrix is singular. Where `error` exceeds the plan's `tol`, plan again."""

    value: float
    gradient: dict[str, np.ndarray]
    error: float


def _differentiate(frozen: Frozen, values: list[Array], b: Array, targets: int) -> Any:
    return jax.value_and_grad(frozen.log_likelihood, has_aux=True)(values, b, targets)


_with_gradient, _value = compiled(_differentiate, "targets"), compiled(Frozen.log_likelihood, "targets")


class Objective:
    """`plan.log_likelihood(y, design)` as a function of the parameters, on the layout that suits the plan's own."""

    @float64()
    def __init__(self, plan: Plan, y: Any, design: Any = None) -> None:
        b, self._targets, _ = plan.with_design(y, design)
        self.layout = plan.runner.report("log_likelihood", b, self._targets).decision.layout
        self._frozen, self._defaults = plan.frozen(self.layout), plan.params
        self._b = jax.device_put(plan.runner.laid_out(b))

    @float64()
    def __call__(self, params: Mapping[str, Any]) -> Evaluation:
        (value, error), gradient = _with_gradient(self._frozen, self._values(params), self._b, self._targets)
        return Evaluation(
            float(value), dict(zip(self._defaults, map(np.asarray, gradient), strict=True)), float(error)
        )

    @float64()
    def value(self, params: Mapping[str, Any]) -> float:
        """The value alone, at a third of the cost."""
        return float(_value(self._frozen, self._values(params), self._b, self._targets)[0])

    def _values(self, params: Mapping[str, Any]) -> list[Any]:
        return [np.asarray(params.get(key, default), float) for key, default in self._defaults.items()]
