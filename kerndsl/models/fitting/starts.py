"""Where a fit starts, and how far each parameter may go."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from functools import cached_property
from typing import Any

import numpy as np

from kerndsl.catalog import POSITIVE
from kerndsl.language import nodes as n
from kerndsl.language.parameters import values
from kerndsl.models.fitting import scales
from kerndsl.models.fitting.periodogram import find_periods
from kerndsl.models.fitting.space import Axis, Space, confined
from kerndsl.models.fitting.survey import Cloud, Site, Survey
from kerndsl.models.fitting.task import Task

Table = dict[str, Any]

# As multiples of the targets' variance. A long lengthscale can make up for a large scale, hence the headroom.
_LEAST_VARIANCE, _MOST_VARIANCE = 1e-10, 1e7
_SHORTEST, _LONGEST = 1e-2, 1e5  # a length, in gaps between values and in spans
_SHAPE_RANGE, _UNKNOWN_RANGE = 1e5, 1e12  # a factor either way from the start
_SINUSOIDS = ("Cosine", "SHO", "SpectralMixture")  # kernels with a period and no overtones
_SPARE_PERIODS = 2


def _has_role(base: n.Base, role: str) -> bool:
    return any(argument.role == role for argument in base.entry.arguments)


class Starts:
    """Numbered guesses at the trainable parameters and the noise. Guess 0 is the likeliest.

    Written numbers stay as they are; the guesses differ in what was omitted.
    """

    def __init__(self, survey: Survey, task: Task, variance: float) -> None:
        self.survey, self.kernel, self.task, self.variance = survey, survey.kernel, task, variance
        self._parameters = self.kernel.parameters
        self._trainable = [key for key, p in self._parameters.items() if p.trainable]
        self._open = {
            key for key in self._trainable if self._parameters[key].omitted or self._parameters[key].ard
        }
        self._sites = [site for key, site in survey.sites.items() if key in self._trainable]
        self._terms = list(scales.terms(self.kernel.tree))
        self._roughness = survey.roughness(task.y, np.random.default_rng(task.seed)) / variance
        self._units: dict[str, float] = {}
        first = self._guess(0, self._open)
        self.space = self._space(first)
        self._first = first

    def __getitem__(self, index: int) -> np.ndarray:
        if index == 0:
            return self.space.locate(self._first)
        return self.space.locate(self._guess(index, self._open | self._misplaced))

    @cached_property
    def choices(self) -> int:
        """How many omitted parameters can lead to different optima."""
        roles = ("length", "period", "location")
        return sum(len(self._with_role(role, self._open)) for role in roles) + bool(self._misplaced)

    @property
    def seeks_position(self) -> bool:
        """Whether a period or a location is omitted, which has many optima even by itself."""
        return bool(self._with_role("period", self._open) or self._with_role("location", self._open))

    def shaken(self, index: int) -> np.ndarray:
        """A guess with every size but the periods multiplied by a random factor, written or not."""
        table = self.space.params(self[index])
        rng = np.random.default_rng([self.task.seed, index, 1])
        for key, value in table.items():
            site = self.survey.sites.get(key)
            if self._axes[key].logarithmic and not (site and site.argument.role == "period"):
                table[key] = value * np.exp(rng.normal(size=value.shape))
        return self.space.locate(table)

    def steadied(self, z: np.ndarray, factor: float) -> np.ndarray:
        """A better conditioned point: with shorter lengths and more noise."""
        table = self.space.params(z)
        for site in self._sites:
            if site.argument.role == "length" or site.argument.name == "lengthscale":
                table[site.key] = table[site.key] / factor
        return self.space.locate(table | {"noise": factor**4 * table.get("noise", 0)})

    @cached_property
    def _misplaced(self) -> set[str]:
        """Written lengths and scales at which the likelihood is too flat for a step to lead away."""
        found = set()
        for site in self._with_role("length", set(self._trainable) - self._open):
            value, (gap, span) = self._parameters[site.key].value, self._extent(site)
            if np.any((value < gap / 3) | (value > 30 * span)):
                found.add(site.key)
        written = {key for key in self._units if key not in self._open}
        largest = max((float(self._first[key]) / unit for key, unit in self._units.items()), default=1)
        return found | written if found or not 1e-3 < largest < 1e4 else found

    def _with_role(self, role: str, keys: set[str]) -> list[Site]:
        return [site for site in self._sites if site.argument.role == role and site.key in keys]

    def _is_list(self, site: Site) -> bool:
        return self._parameters[site.key].value.shape == site.cloud.spans.shape

    def _extent(self, site: Site) -> tuple[Any, Any]:
        """The gap between values and their span: one a column if the parameter is a list."""
        cloud = site.cloud
        if self._is_list(site) or not cloud.spans.any():
            spans = np.where(cloud.spans > 0, cloud.spans, 1)
            return (cloud.gaps, spans) if self._is_list(site) else (1.0, 1.0)
        return cloud.gaps[cloud.spans > 0].min(), cloud.spans.max()

    # Guesses

    def _guess(self, index: int, keys: set[str]) -> Table:
        rng = np.random.default_rng([self.task.seed, index])
        table: Table = values(self._parameters) | self._periods(index)
        shortness = self._lengths(index, keys, rng, table)
        # Gates on the same column most often mark one changepoint, so they start together.
        quantile = (0.5 + 0.618 * index) % 1 * 0.8 + 0.1
        for site in self._with_role("location", keys):
            table[site.key] = np.quantile(site.cloud.points, quantile)
        for site in self._with_role("shape", keys):
            if site.base.entry.dot_product:
                table[site.key] = self._squared_norm(site, table)
            elif site.argument.name == "weight_variance":
                table[site.key] = 1 / self._squared_norm(site, table)
        noise = float(np.clip(0.5 * self._roughness, 1e-4, 0.3))
        self._amplitudes(keys, shortness, noise, table)
        guess = {
            key: np.broadcast_to(table[key], self._parameters[key].value.shape) for key in self._trainable
        }
        return guess | ({"noise": np.array(noise * self.variance)} if self.task.noise is None else {})

    def _squared_norm(self, site: Site, table: Table) -> float:
        centers = (other for other in self.survey.sites.values() if other.base is site.base)
        center = next((table[other.key] for other in centers if other.argument.role == "location"), 0)
        return float(np.mean(np.sum((site.cloud.points - center) ** 2, axis=1))) or 1.0

    def _lengths(
        self, index: int, keys: set[str], rng: np.random.Generator, table: Table
    ) -> dict[str, float]:
        """Set the lengths, and return each as a share of the median distance.

        Those that see the same points are spread from there down to a few times the spacing of the rows.
        """
        ladders: dict[Cloud, list[Site]] = defaultdict(list)
        shares = {}
        for site in self._with_role("length", keys):
            if _has_role(site.base, "location"):
                shares[site.key] = 0.1
            elif self._is_envelope(site):
                shares[site.key] = (3.0, 1.0, 0.3)[index % 3]
            else:
                ladders[site.cloud].append(site)
        for cloud, sites in ladders.items():
            depth = math.log(min(0.5, 3 * cloud.fineness))
            rungs = np.arange(len(sites)) / max(1, len(sites) - 1)
            if index:
                lone = len(ladders) == 1 == len(sites)
                rungs = np.array([0.618 * index % 1]) if lone else np.sort(rng.uniform(size=len(sites)))
            shares |= {site.key: math.exp(depth * rung) for site, rung in zip(sites, rungs, strict=True)}
        for key, share in shares.items():
            site = self.survey.sites[key]
            table[key] = share * (site.cloud.medians if self._is_list(site) else site.cloud.median)
        return shares

    def _is_envelope(self, site: Site) -> bool:
        """Whether the length only lets an oscillation drift, and so should span many cycles."""
        swings = {
            base for base, cloud in self.survey.bases if cloud is site.cloud and _has_role(base, "period")
        }
        products = (node for node in n.walk(self.kernel.tree) if isinstance(node, n.Product))
        pairs = (pair for product in products for pair in itertools.permutations(product.factors, 2))
        return site.base in swings or any(site.base in n.walk(a) and swings & {*n.walk(b)} for a, b in pairs)

    def _amplitudes(self, keys: set[str], shortness: dict[str, float], noise: float, table: Table) -> None:
        """Share out the targets' variance, with less for a term of shorter range."""
        sized = []
        for term in self._terms:
            if own := scales.amplitudes(term, self.kernel):
                table |= {key: table[key] if table[key] > 0 else np.array(1.0) for key in own}
                size = scales.mean_variance(term, table, self.task.points) or 1.0
                parts = list(n.walk(term))
                share = min([1.0, *(shortness.get(p.key, 1.0) for p in parts if isinstance(p, n.Param))])
                white = any(isinstance(p, n.Base) and p.entry.reads == "rows" for p in parts)
                share = noise if white else max(share, noise) if len(self._terms) > 1 else 1.0
                sized += [(key, float(table[key]) * self.variance / size, share) for key in own]
        for key, unit, share in sized:
            self._units.setdefault(key, unit)
            if key in keys or not self._parameters[key].value:
                table[key] = unit * share / len(self._terms)

    def _periods(self, index: int) -> Table:
        """Like kernels take successive peaks. Later guesses replace the last with a spare, or double it."""
        found: Table = {}
        for sites, peaks in self._peaks:
            chosen, spare = list(peaks[: len(sites)]), peaks[len(sites) :]
            options = [chosen[-1], chosen[-1], spare[0], 2 * chosen[-1], chosen[-1], *spare[1:]]
            chosen[-1] = options[index % len(options)]
            found |= {site.key: period for site, period in zip(sites, chosen, strict=True)}
        return found

    @cached_property
    def _peaks(self) -> list[tuple[list[Site], np.ndarray]]:
        groups: dict[tuple[Cloud, bool, bool], list[Site]] = defaultdict(list)
        for site in self._with_role("period", self._open):
            groups[site.cloud, site.base.entry.name not in _SINUSOIDS, self._is_list(site)].append(site)
        found = []
        for (cloud, harmonic, each), sites in groups.items():
            known = [
                self._parameters[site.key].value
                for site in self.survey.sites.values()
                if site.argument.role == "period" and site.cloud is cloud and site.key not in self._open
            ]
            count, columns = len(sites) + _SPARE_PERIODS, []
            for i, column in enumerate(cloud.points.T):
                taken = [period.flat[i % period.size] for period in known]
                peaks = find_periods(column, self.task.y, count, taken, harmonic)
                rest = [(cloud.spans[i] or 1) / (j + 2) for j in range(count - len(peaks))]
                columns.append((peaks[0].share if peaks else 0, [peak.period for peak in peaks] + rest))
            found.append(
                (sites, np.transpose([c[1] for c in columns]) if each else np.array(max(columns)[1]))
            )
        return found

    # Limits

    def _space(self, first: Table) -> Space:
        self._axes: dict[str, Axis] = {}
        origin = {}
        for key, start in first.items():
            parameter = self._parameters.get(key)
            domain, axis = parameter.domain if parameter else POSITIVE, self._axis(key, start)
            self._axes[key] = axis = confined(axis, domain, start, bool(parameter and parameter.bounds))
            origin[key] = np.clip(start, axis.low, axis.high)
        scaling = scales.overall_amplitudes(self.kernel)
        uniform = scaling and (self.task.noise is None or not np.any(self.task.noise))
        return Space(origin, self._axes, scaling | {"noise"} if uniform else ())

    def _axis(self, key: str, start: np.ndarray) -> Axis:
        if key == "noise" or key in self._units:
            unit = self._units.get(key, self.variance)
            return Axis(_LEAST_VARIANCE * unit, _MOST_VARIANCE * unit)
        site = self.survey.sites.get(key)
        role = site.argument.role if site else None
        if site and role in ("length", "period", "location"):
            gap, span = self._extent(site)
            if role == "length":
                return Axis(_SHORTEST * gap, _LONGEST * span)
            if role == "period":
                # A unit step slips the phase across the data by a quarter of a turn.
                return Axis(gap, _LONGEST * span, np.minimum(0.25, 0.25 * start / span))
            return Axis(site.cloud.points.min(), site.cloud.points.min() + span, 0.1 * span, False)
        if self._parameters[key].domain.low >= 0 and np.all(start > 0):
            reach = _SHAPE_RANGE if role == "shape" else _UNKNOWN_RANGE
            return Axis(start / reach, start * reach)
        unit = self._linear_unit(start) if site is None else np.abs(start).max() or 1.0
        return Axis(start - _SHAPE_RANGE * unit, start + _SHAPE_RANGE * unit, unit, False)

    def _linear_unit(self, start: np.ndarray) -> float:
        """For a number in a formula: its size; or less, if it may be a position within a column."""
        size, points = float(np.abs(start).max()) or 1.0, self.task.points
        low, high = points.min(axis=0), points.max(axis=0)
        holding = (low <= start.min()) & (start.max() <= high) & (low < high)
        return min([size, *(high - low)[holding]])
