"""A Gaussian process with its data: the state of a fitted `GPRegressor`, on the transformed scale."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from kerndsl.data import Table
from kerndsl.kernel import Kernel
from kerndsl.models.base import State
from kerndsl.models.planning import plan_and_posterior
from kerndsl.models.transforms import TRANSFORMS, Transform
from kerndsl.models.trend import Trend
from kerndsl.numerics import float64
from kerndsl.planner import Plan, Posterior
from kerndsl.planner.posterior import Marginal
from kerndsl.planner.record import Record, condition, record, reproducible, restore


@dataclass(frozen=True, eq=False)
class Observations:
    """The encoded rows, and y as it was given: (rows,) or (rows, targets)."""

    points: np.ndarray
    y: np.ndarray
    mean: str
    transform: Transform
    trend: Trend

    @staticmethod
    def of(
        points: np.ndarray, y: np.ndarray, mean: str, columns: tuple[int, ...], transform: Transform
    ) -> Observations:
        transform.check(flat := y.reshape(len(y), -1))
        return Observations(
            points, y, mean, transform, Trend.of(mean, columns, points, transform.forward(flat))
        )

    @property
    def columns_of_y(self) -> np.ndarray:
        return self.y.reshape(len(self.y), -1)

    @property
    def regression(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The targets and the design, as a plan takes them."""
        targets = self.transform.forward(self.columns_of_y) - self.trend.offset
        return targets, None if self.mean == "zero" else self.trend.design(self.points)


def encode(k: Kernel, table: Table, X: Any, columns: tuple[int, ...]) -> tuple[Kernel, np.ndarray]:
    """`k.meet(X)`, with these columns read too, for a linear mean."""
    met, points = k.meet(X)
    if met.schema and (unread := sorted(set(columns) - set(met.columns))):
        points[:, unread] = met.schema.encode([table], unread)[1][0][:, unread]
    return met, points


@dataclass(frozen=True, eq=False)
class Conditioned(State):
    """`history` says how the parameters were found and what the plan settled for, for the summary."""

    data: Observations
    posterior: Posterior
    log_likelihood: float
    history: Mapping[str, Any]

    @staticmethod
    def of(
        k: Kernel,
        noise: Any,
        data: Observations,
        options: Mapping[str, Any],
        history: Mapping[str, Any],
        plan: Plan | None = None,
    ) -> Conditioned:
        """On the plan that a fit has left, if there is one."""
        regression = data.regression
        if plan is None:
            plan, posterior, notes = plan_and_posterior(k, data.points, *regression, noise, options)
            history = {**history, "notes": notes}
        else:
            posterior = reproducible(plan, *regression)
        with float64():
            likelihood, rounding = plan.runner.log_likelihood(*plan.with_design(*regression)[:2])
        if options["tol"] is not None:
            plan.unless_rounded(likelihood, rounding)
        elif rounding > plan.tol:
            note = f"Rounding leaves an error of about {rounding * len(data.y):.0e} in the log likelihood."
            history = {**history, "notes": [*history["notes"], note]}
        likelihood += data.transform.log_jacobian(data.columns_of_y)
        return Conditioned(k, plan, options, data, posterior, likelihood, history)

    def record(self) -> Record:
        return {
            "kernel": self.kernel,
            "plan": record(self.plan, self.posterior.system.decision),
            "options": dict(self.options),
            "y": self.data.y,
            "mean": self.data.mean,
            "transform": self.data.transform.name,
            "trend": dataclasses.asdict(self.data.trend),
            "log_likelihood": self.log_likelihood,
            "history": dict(self.history),
        }

    @classmethod
    def restore(cls, record: Record) -> Self:
        plan, decision = restore(record["plan"], "predict", record["options"]["memory"])
        trend = Trend(**{**record["trend"], "columns": tuple(record["trend"]["columns"])})
        data = Observations(plan.points, record["y"], record["mean"], TRANSFORMS[record["transform"]], trend)
        posterior = condition(plan, decision, *data.regression)
        as_saved = {key: record[key] for key in ("kernel", "options", "log_likelihood", "history")}
        return cls(plan=plan, data=data, posterior=posterior, **as_saved)

    @cached_property
    def typical_noise(self) -> float:
        """The noise of a new observation: where each row has its own, their mean."""
        return float(self.plan.noise.mean())

    def select(self, component: str | None) -> tuple[list[int] | None, bool]:
        """A component's terms (None for all), and whether the mean counts in it."""
        if component is None:
            return None, True
        if str(component) == "mean" and "mean" not in self.kernel.components:
            return [], True
        return self.posterior.components.indices(component, ["mean"] * (self.data.mean != "zero")), False

    def at(self, points: np.ndarray, component: str | None = None) -> tuple[Marginal, np.ndarray]:
        """The posterior of a component or of the whole, and the offset to add to its mean."""
        (terms, with_mean), trend = self.select(component), self.data.trend
        return self.posterior.at(points, with_mean * trend.design(points), terms), with_mean * trend.offset
