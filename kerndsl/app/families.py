"""The types of model that a spec can name. A new one is a subclass of `Family`, listed in `FAMILIES`."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field, field_validator

import kerndsl
from kerndsl.app.tables.options import Section
from kerndsl.errors import DataError
from kerndsl.kernel import Kernel
from kerndsl.models.trend import trend_columns
from kerndsl.planner import Plan
from kerndsl.planner.units import parse_memory

# The stage, the evaluations so far and the log likelihood.
Progress = Callable[[str, int, float], None]


class Family(Section):
    """The [model] section, whose fields are an estimator's arguments, and how to use that estimator."""

    estimator: ClassVar[str]
    # The query whose plan is shown.
    query: ClassVar[str] = "predict"

    tol: float | None = Field(None, gt=0)
    memory: str | float | None = None
    backend: str = "auto"
    random_state: int = Field(0, ge=0, lt=2**32)

    @field_validator("memory")
    @classmethod
    def _is_size(cls, memory: str | float | None) -> str | float | None:
        parse_memory(memory)
        return memory

    def build(self, kernel: Kernel) -> Any:
        arguments = self.model_dump(exclude={"type"}, exclude_unset=True)
        return getattr(kerndsl, self.estimator)(kernel, **arguments)

    def fit(self, kernel: Kernel, X: Any, y: np.ndarray, progress: Progress) -> Any:
        return self.build(kernel).fit(X, y)

    def outside(self, y: np.ndarray) -> tuple[np.ndarray, str]:
        """Which targets the model cannot take, and why."""
        return np.zeros(len(y), bool), ""

    @abstractmethod
    def first_noise(self, kernel: Kernel, X: Any) -> tuple[float, str]:
        """The noise to plan with before any fit, and a note if it had to be assumed."""

    def plan(self, kernel: Kernel, X: Any) -> tuple[Plan, str]:
        noise, note = self.first_noise(bound := kernel.bind(X), X)
        options = self.tol or 1e-6, self.memory, self.backend, self.random_state
        return kerndsl.compile(bound, X, noise, *options), note

    def fitted_count(self, model: Any) -> int:
        """How many numbers the fit chose."""
        return 0

    @staticmethod
    def figures(model: Any) -> dict[str, float | None]:
        return {"noise": None, "log_likelihood": None}

    @staticmethod
    def predictions(model: Any, X: Any) -> dict[str, np.ndarray]:
        return {"mean": model.predict(X)}

    @staticmethod
    def components(model: Any) -> tuple[str, ...]:
        return tuple(getattr(model, "components_", ()))

    @staticmethod
    def scores(model: Any, X: Any, y: np.ndarray) -> dict[str, float]:
        return {"rmse": float(np.sqrt(np.mean((model.predict(X) - y) ** 2)))}


class GP(Family):
    estimator = "GPRegressor"
    query = "log_likelihood"

    type: Literal["gp"] = "gp"
    noise: float | None = Field(None, ge=0)
    mean: Literal["zero", "constant", "linear"] = "constant"
    transform: Literal["log", "log1p", "sqrt"] | None = None
    optimize: bool = True
    restarts: int | None = Field(None, ge=0, le=1000)

    def fit(self, kernel: Kernel, X: Any, y: np.ndarray, progress: Progress) -> Any:
        return self.build(kernel).fit(X, y, progress=progress)

    def outside(self, y: np.ndarray) -> tuple[np.ndarray, str]:
        rules = {"log": (y <= 0, "above 0"), "log1p": (y <= -1, "above -1"), "sqrt": (y < 0, "0 or more")}
        if self.transform is None:
            return super().outside(y)
        wrong, needed = rules[self.transform]
        return wrong, f'cannot take transform = "{self.transform}", which needs values {needed}'

    def first_noise(self, kernel: Kernel, X: Any) -> tuple[float, str]:
        if self.noise is not None:
            return self.noise, ""
        noise = 0.01 * float(kernel.diag(X).mean())
        return noise, f"The noise is to be learned; this plan takes {noise:.3g}, 1% of the kernel's variance."

    def fitted_count(self, model: Any) -> int:
        own = sum(np.size(value) for value in model.kernel_.params.values())
        trend = (self.mean != "zero") + len(trend_columns(self.mean, model.kernel_))
        return self.optimize * own + (self.noise is None) + trend

    @staticmethod
    def figures(model: Any) -> dict[str, float | None]:
        return {"noise": model.noise_, "log_likelihood": model.log_likelihood_}

    @staticmethod
    def predictions(model: Any, X: Any) -> dict[str, np.ndarray]:
        return dict(model.forecast(X))

    @staticmethod
    def scores(model: Any, X: Any, y: np.ndarray) -> dict[str, float]:
        return dict(model.scores(X, y))


class Ridge(Family):
    estimator = "KernelRidge"

    type: Literal["ridge"] = "ridge"
    alpha: float = Field(1.0, ge=0)

    def first_noise(self, kernel: Kernel, X: Any) -> tuple[float, str]:
        return self.alpha, ""


FAMILIES: dict[str, type[Family]] = {"gp": GP, "ridge": Ridge}


def family_of(model: Any) -> type[Family]:
    for family in FAMILIES.values():
        if type(model).__name__ == family.estimator:
            return family
    raise DataError(f"the command line cannot use a {type(model).__name__}", "Use kerndsl.load in Python.")
