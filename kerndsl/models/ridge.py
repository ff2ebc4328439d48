"""Kernel ridge regression."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from kerndsl.errors import DataError
from kerndsl.kernel import Kernel, kernel
from kerndsl.models.base import Estimator, State
from kerndsl.models.inputs import targets_of, variances_of
from kerndsl.models.planning import plan_and_posterior
from kerndsl.planner import Posterior
from kerndsl.planner.record import Record, condition, record, restore


@dataclass(frozen=True, eq=False)
class Ridge(State):
    y: np.ndarray
    posterior: Posterior

    def record(self) -> Record:
        plan = record(self.plan, self.posterior.system.decision)
        return {"kernel": self.kernel, "plan": plan, "options": dict(self.options), "y": self.y}

    @classmethod
    def restore(cls, record: Record) -> Self:
        plan, decision = restore(record["plan"], "predict", record["options"]["memory"])
        posterior = condition(plan, decision, record["y"], None)
        return cls(record["kernel"], plan, record["options"], record["y"], posterior)


class KernelRidge(MultiOutputMixin, RegressorMixin, Estimator[Ridge]):
    """Predicts k(x, X) (K + alpha I)⁻¹ y, with no intercept. Omitted lengthscales are taken from the data.

    `tol`, `memory`, `backend` and `random_state` are for the planner, as in `GPRegressor`.
    """

    _State = Ridge

    def __init__(
        self,
        kernel: Kernel | str = "RBF()",
        alpha: float = 1.0,
        *,
        tol: float | None = None,
        memory: str | float | None = None,
        backend: str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.kernel, self.alpha = kernel, alpha
        self.tol, self.memory, self.backend, self.random_state = tol, memory, backend, random_state

    def fit(self, X: Any, y: Any) -> Self:
        if not np.isscalar(self.alpha) and getattr(self.alpha, "shape", None) != ():
            raise DataError(f"alpha is a {type(self.alpha).__name__}", "Give one number, of at least 0.")
        alpha, options = variances_of(self.alpha, 1, "alpha"), self._options()
        bound, points = self._bind(kernel(self.kernel), X)
        y = targets_of(y, len(points), type(self).__name__)
        plan, posterior, _ = plan_and_posterior(bound, points, y.reshape(len(y), -1), None, alpha, options)
        return self._keep(Ridge(bound, plan, options, y, posterior))

    @property
    def training_data_(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows as the kernel sees them, and y."""
        return self._fitted.plan.points.copy(), self._fitted.y.copy()

    def predict(self, X: Any) -> np.ndarray:
        points, state = self._points(X), self._fitted
        return state.posterior.at(points, points[:, :0]).mean().reshape(-1, *state.y.shape[1:])
