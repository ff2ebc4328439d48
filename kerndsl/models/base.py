"""What every estimator shares: one fitted state that is replaced whole, and how it is pickled and saved."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from kerndsl.data import Schema
from kerndsl.kernel import Kernel, dense
from kerndsl.models import storage
from kerndsl.models.inputs import seed_of, table_of
from kerndsl.numerics import float64
from kerndsl.planner import Plan
from kerndsl.planner.record import Record

_SAMPLED_ROWS = 8


@dataclass(frozen=True, eq=False)
class State(ABC):
    """All that a fit leaves. It never changes, so a fit that fails cannot leave it half new.

    `options` are the keywords for planning: tol, memory, backend and seed.
    """

    kernel: Kernel
    plan: Plan
    options: Mapping[str, Any]

    @abstractmethod
    def record(self) -> Record:
        """Plain values from which `restore` makes a state that answers alike."""

    @classmethod
    @abstractmethod
    def restore(cls, record: Record) -> Self: ...

    @property
    def schema(self) -> Schema:
        assert self.kernel.schema is not None
        return self.kernel.schema

    @float64()
    def kernel_sample(self) -> np.ndarray:
        """A few of the kernel's values, by which to tell that its text still means the same."""
        points = self.plan.points[:: -(-len(self.plan.points) // _SAMPLED_ROWS)]
        return dense.gram(self.plan.runner.kernel, points, points)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).restore, (self.record(),)

    def __deepcopy__(self, memo: Any) -> Self:
        return self


S = TypeVar("S", bound=State)


class Estimator(BaseEstimator, Generic[S]):
    """The base of kerndsl's estimators."""

    _State: ClassVar[type[State]]
    tol: float | None
    memory: str | float | None
    backend: str
    random_state: Any

    @property
    def kernel_(self) -> Kernel:
        """The kernel with its fitted values, bound to the columns of the training data."""
        return self._fitted.kernel

    @property
    def plan_(self) -> Plan:
        return self._fitted.plan

    @property
    def n_features_in_(self) -> int:
        return len(self._fitted.schema.kinds)

    @property
    def feature_names_in_(self) -> np.ndarray:
        if (names := self._fitted.schema.names) is None:
            raise AttributeError("feature_names_in_ exists only after a fit on a data frame")
        return np.array(names, dtype=object)

    def save(self, path: storage.Path, metadata: dict[str, Any] | None = None) -> None:
        """Write the fitted model for `kerndsl.load`, with a JSON dict: by default, `metadata_`."""
        state, params = self._fitted, self.get_params(deep=False)
        if isinstance(self.random_state, np.random.Generator | np.random.RandomState):
            params["random_state"] = state.options["seed"]
        kind = next(base for base in type(self).__mro__ if base.__module__ in storage.ESTIMATORS.values())
        content = {
            "params": {name: params[name] for name in kind._get_param_names() if name in params},  # type: ignore[attr-defined]
            "state": state.record(),
            "kernel_sample": state.kernel_sample() if storage.registered(state.kernel) else None,
        }
        storage.save(path, kind.__name__, content, self.metadata_ if metadata is None else metadata)

    @classmethod
    def _restore(cls, content: Record, metadata: dict[str, Any]) -> Self:
        state: Any = cls._State.restore(content["state"])
        if (saved := content["kernel_sample"]) is not None:
            storage.require_same_kernel(state.kernel, saved, state.kernel_sample())
        return cls(**content["params"])._keep(state, metadata)

    def _keep(self, state: S, metadata: dict[str, Any] | None = None) -> Self:
        self._state, self.metadata_ = state, metadata or {}
        return self

    @property
    def _fitted(self) -> S:
        check_is_fitted(self)
        return self._state

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_state")

    def _options(self) -> dict[str, Any]:
        seed = seed_of(self.random_state)
        return {"tol": self.tol, "memory": self.memory, "backend": self.backend, "seed": seed}

    def _bind(self, k: Kernel, X: Any) -> tuple[Kernel, np.ndarray]:
        """The kernel with omitted lengthscales taken from the rows, and the rows encoded."""
        table_of(X, type(self).__name__)
        bound, (points,) = k.bind_all([X])
        return bound, points

    def _points(self, X: Any) -> np.ndarray:
        table_of(X, type(self).__name__, self._fitted.schema)
        return self._fitted.kernel.points(X)
