"""The rows and the options that every stage of a fit shares."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kerndsl.kernel import Kernel
from kerndsl.planner import Plan

DEFAULT_TOL = 1e-6
_ROUNDING = 1e-14  # residuals below this share of the targets are what subtracting the mean left behind


@dataclass(frozen=True)
class Task:
    """`y` is (rows, targets). `noise` is None where it is to be learned."""

    points: np.ndarray
    y: np.ndarray
    design: np.ndarray | None
    noise: Any
    tol: float | None
    memory: str | float | None
    backend: str
    seed: int

    def plan(self, kernel: Kernel, noise: Any, seconds: float = math.inf) -> Plan:
        tol = DEFAULT_TOL if self.tol is None else self.tol
        return Plan(kernel, self.points, noise, tol, self.memory, self.backend, self.seed, seconds)

    def rows(self, chosen: np.ndarray) -> Task:
        return replace(
            self,
            points=self.points[chosen],
            y=self.y[chosen],
            design=None if self.design is None else self.design[chosen],
            noise=np.ravel(self.noise)[chosen] if np.ndim(self.noise) else self.noise,
        )

    def centered(self) -> Task:
        """Less the least-squares mean. The likelihood is the same, and an offset costs no digits."""
        if self.design is None:
            return self
        y = self.y - self.design @ np.linalg.lstsq(self.design, self.y)[0]
        y -= self.design @ np.linalg.lstsq(self.design, y)[0]
        return replace(self, y=y * (np.abs(y).max(axis=0) > _ROUNDING * np.abs(self.y).max(axis=0)))
