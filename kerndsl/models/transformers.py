"""Any kernel as a step in a pipeline: its features, or its principal components."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from kerndsl.kernel import Kernel, kernel
from kerndsl.models.base import Estimator, State
from kerndsl.planner import Plan
from kerndsl.planner.embedding import Embedding
from kerndsl.planner.plan import whole_number
from kerndsl.planner.record import Record, record, restore

_NEGLIGIBLE = 1e-13  # of tr K: an eigenvalue below this is what centring has left of rounding


@dataclass(frozen=True, eq=False)
class Embedded(State):
    embedding: Embedding
    eigenvalues: np.ndarray | None = None

    def record(self) -> Record:
        return {
            "kernel": self.kernel,
            "plan": record(self.plan, self.embedding.decision),
            "options": dict(self.options),
            "weights": list(self.embedding.weights),
            "offset": self.embedding.offset,
            "eigenvalues": self.eigenvalues,
        }

    @classmethod
    def restore(cls, record: Record) -> Self:
        plan, decision = restore(record["plan"], "factor", record["options"]["memory"])
        embedding = Embedding(decision, record["weights"], record["offset"])
        return cls(record["kernel"], plan, record["options"], embedding, record["eigenvalues"])


class _Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator[Embedded]):
    _State = Embedded
    kernel: Kernel | str

    def transform(self, X: Any) -> np.ndarray:
        return self._fitted.embedding(self._points(X), self.plan_.runner.planner.memory)

    def _plan(self, X: Any) -> tuple[Plan, dict[str, Any]]:
        options = self._options()
        return Plan(*self._bind(kernel(self.kernel), X), 0.0, **options), options

    @property
    def _n_features_out(self) -> int:
        return self._fitted.embedding.size


class KernelFeatures(_Transformer):
    """Features Φ with Φ(X) Φ(X)ᵀ within `tol` · tr K of the kernel matrix, in trace norm.

    The planner chooses how many; a pin such as `nystrom(RBF(), rank=200)` or `rff(RBF(), features=500)` sets
    the number instead. Omitted lengthscales are taken from the data. `White` has no features.
    """

    def __init__(
        self,
        kernel: Kernel | str = "RBF()",
        *,
        tol: float = 1e-6,
        memory: str | float | None = None,
        backend: str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.tol, self.memory, self.backend, self.random_state = tol, memory, backend, random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        plan, options = self._plan(X)
        return self._keep(Embedded(plan.kernel, plan, options, Embedding.features(plan)))


class KernelPCA(_Transformer):
    """Projections on the leading principal axes in the kernel's feature space, at most one for each row.

    Omitted lengthscales are taken from the data. A component past the kernel's rank is 0.
    """

    def __init__(
        self,
        kernel: Kernel | str = "RBF()",
        n_components: int = 2,
        *,
        tol: float = 1e-6,
        memory: str | float | None = None,
        backend: str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.kernel, self.n_components = kernel, n_components
        self.tol, self.memory, self.backend, self.random_state = tol, memory, backend, random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        count = whole_number(self.n_components, "n_components", 1)
        plan, options = self._plan(X)
        values, vectors = plan.eigh(min(count, len(plan.points)), centered=True)
        real = values > _NEGLIGIBLE * plan.goal("eigh").scale
        axes = (vectors - vectors.mean(axis=0)) * real / np.sqrt(np.where(real, values, 1))
        return self._keep(
            Embedded(plan.kernel, plan, options, Embedding.projection(plan, axes), values * real)
        )

    @property
    def eigenvalues_(self) -> np.ndarray:
        """Of the centred kernel matrix, largest first."""
        return np.array(self._fitted.eigenvalues)
