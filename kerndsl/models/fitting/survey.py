"""What the data say about each parameter of a kernel, before any likelihood is computed."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kerndsl.catalog import Argument
from kerndsl.kernel import Kernel, lengthscales
from kerndsl.language import describe
from kerndsl.language import nodes as n
from kerndsl.language.arithmetic import value_of
from kerndsl.language.parameters import values
from kerndsl.models.fitting.periodogram import typical_gap

_TREE_ROWS, _QUERIES = 20_000, 512


@dataclass(frozen=True, eq=False)
class Cloud:
    """The points that some base kernels see. Measures are one a column."""

    points: np.ndarray

    @cached_property
    def spans(self) -> np.ndarray:
        return np.ptp(self.points, axis=0)

    @cached_property
    def gaps(self) -> np.ndarray:
        return np.array([typical_gap(column) for column in self.points.T])

    @cached_property
    def medians(self) -> np.ndarray:
        return lengthscales(self.points, True)

    @cached_property
    def median(self) -> np.ndarray:
        return lengthscales(self.points, False)

    @cached_property
    def fineness(self) -> float:
        """The distance between neighbours, as a share of the median distance."""
        if np.count_nonzero(self.spans) == 1:
            return min(1.0, float(self.gaps[np.argmax(self.spans)] / self.median))
        return min(1.0, 2 * len(self.points) ** (-1 / max(1, int(np.count_nonzero(self.spans)))))

    @cached_property
    def standardized(self) -> np.ndarray:
        return (self.points - self.points[0]) / self.medians


@dataclass(frozen=True)
class Site:
    """A parameter that stands alone as an argument of a base kernel."""

    key: str
    argument: Argument
    base: n.Base
    cloud: Cloud


class Survey:
    """A kernel's base kernels with the points that they see, and the place of each parameter's first use."""

    def __init__(self, kernel: Kernel, points: np.ndarray) -> None:
        self.kernel, self.points = kernel, points
        self.clouds: list[Cloud] = []
        self.bases = [
            (view.node, self._cloud(view.points)) for view in kernel.views(points) if _reads(view.node)
        ]
        self.sites: dict[str, Site] = {}
        for site in self._sites():
            self.sites.setdefault(site.key, site)

    def _cloud(self, points: np.ndarray) -> Cloud:
        if not (same := [cloud for cloud in self.clouds if np.array_equal(cloud.points, points)]):
            self.clouds.append(Cloud(points))
        return same[0] if same else self.clouds[-1]

    def _sites(self) -> Iterator[Site]:
        for base, cloud in self.bases:
            for argument, formula in zip(base.entry.arguments, base.arguments, strict=True):
                if isinstance(formula, n.Param):
                    yield Site(formula.key, argument, base, cloud)

    def centers(self) -> dict[str, np.ndarray]:
        """The mean for each omitted center; but not under `hkd`, whose maps turn about the origin."""
        split = (node for node in n.walk(self.kernel.tree) if isinstance(node, n.Harmonic))
        pinned = {part.key for node in split for part in n.walk(node) if isinstance(part, n.Param)}
        found: dict[str, np.ndarray] = {}
        for site in self._sites():
            held = site.argument.role == "location" and site.argument.kind == "held"
            if held and self.kernel.parameters[site.key].omitted and site.key not in pinned:
                mean = site.cloud.points.mean(axis=0)
                # A component that is used on selections of different widths can only have one number.
                alike = len(mean) > 1 and np.shape(found.get(site.key, mean)) == mean.shape
                found[site.key] = mean if alike else mean.mean()
        return found

    def roughness(self, y: np.ndarray, rng: np.random.Generator) -> float:
        """Half the mean squared difference between nearest neighbours: the noise, or more."""
        from scipy.spatial import KDTree

        if len(y) < 2:
            return math.inf
        rows, found = rng.permutation(len(y))[:_TREE_ROWS], [math.inf]
        for cloud in self.clouds:
            points = cloud.standardized[rows]
            pairs = KDTree(points).query(points[:_QUERIES], 2)[1]
            found.append(0.5 * np.mean((y[rows[pairs[:, 0]]] - y[rows[pairs[:, 1]]]) ** 2))
        return float(min(found))

    def warn_of_constants(self) -> None:
        for base, cloud in self.bases if len(self.points) > 1 else ():
            if not cloud.spans.any():
                reason = "its inputs are the same in every row. Select other columns"
            elif self._in_step(base, cloud):
                reason = "the rows lie whole periods apart. Check the period and its unit"
            else:
                continue
            text = describe(base, self.kernel.parameters)
            warnings.warn(f"{text} is constant on this data: {reason}, or leave it out.", stacklevel=4)

    def _in_step(self, base: n.Base, cloud: Cloud) -> bool:
        """Whether the kernel repeats exactly, and every row has the same phase in its written period."""
        if base.entry.name not in ("Periodic", "Cosine"):
            return False
        period, parameters = base.arguments[-1], self.kernel.parameters
        if isinstance(period, n.Param) and parameters[period.key].omitted | parameters[period.key].ard:
            return False
        turns = (cloud.points - cloud.points[0]) / value_of(period, values(parameters))
        return bool(np.abs(turns - np.rint(turns)).max() < 1e-6)


def _reads(base: n.Base) -> bool:
    return base.entry.reads in ("numbers", "labels")
