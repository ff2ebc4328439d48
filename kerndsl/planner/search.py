"""Choosing the cheapest layout that should meet a goal, within the limits on memory and time."""

from __future__ import annotations

import bisect
import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kerndsl.backends import BACKENDS, PUBLIC_NAMES
from kerndsl.backends.base import Backend, Choice, Goal, Group, Miss, Problem, Refusal, Request, Term
from kerndsl.backends.exact import Exact
from kerndsl.backends.features import FEW_FEATURES, Features, count_features
from kerndsl.backends.nystrom import Nystrom
from kerndsl.errors import PlanError
from kerndsl.planner.layout import Layout
from kerndsl.planner.terms import Terms
from kerndsl.planner.units import show_bytes, show_seconds

_SEARCH_SHARE = 0.1  # of the best plan's time, which a search may spend before it must show promise
_LONGEST_SEARCH = 1.5


@dataclass
class Attempts:
    """What has gone wrong so far in answering one query."""

    misses: dict[Backend, Miss] = field(default_factory=dict)
    streams: bool = True
    rounded: bool = False
    # Why a backend with its own solver gave no answer, by name.
    failures: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Decision:
    layout: Layout
    runners_up: Mapping[str, str]


def _is_enough(best: Layout, rival: type[Backend]) -> bool:
    if own := best.structured:
        return own.backend.suffices(best.cost.seconds, rival)
    return bool(best.low) and rival.accuracy != "exact" and not (rival.competes and best.watched)


@dataclass
class Planner:
    """`backend` is "auto" or a name; `seconds` is the most that a query may take, in the cost model."""

    problem: Problem
    terms: Terms
    backend: str
    tol: float
    memory: float
    seconds: float = math.inf
    _backends: dict[tuple[Any, ...], Backend] = field(default_factory=dict)
    _sized: dict[Backend, Choice] = field(default_factory=dict)
    _claims: dict[tuple[Any, ...], tuple[Term, ...]] = field(default_factory=dict)

    def choose(self, goal: Goal, attempts: Attempts, only: Sequence[str] | None = None) -> Decision:
        """Try each backend on the free terms, beside the pinned ones. `only` limits which are tried."""
        best: Layout | None = None
        losers: dict[str, Layout | Refusal] = {}
        winner = ""
        for name in self._candidates(goal, only, attempts.rounded):
            try:
                if name in attempts.failures:
                    raise Refusal(attempts.failures[name])
                if best and _is_enough(best, BACKENDS[name]):
                    raise Refusal(f"not tried, since {winner} is enough")
                layout = self._layout(name, goal, attempts, best.cost.seconds if best else self.seconds)
            except Refusal as refusal:
                # Its traceback would keep the plan and its data alive until the next garbage collection.
                losers[name] = refusal.with_traceback(None)
                continue
            if best and best.cost.seconds <= layout.cost.seconds:
                losers[name] = layout
                continue
            if best:
                losers[winner] = best
            best, winner = layout, name
        if best is None:
            raise self._failure(goal, losers)
        reasons = {
            name: lost.reason if isinstance(lost, Refusal) else f"takes {show_seconds(lost.cost.seconds)}"
            for name, lost in losers.items()
        }
        return Decision(best, reasons)

    def _candidates(self, goal: Goal, only: Sequence[str] | None, fallback: bool) -> list[str]:
        if not self.terms.free:
            return [Exact.name]  # any will do, with nothing to take
        names = [
            name
            for name, kind in BACKENDS.items()
            if self.backend in ("auto", kind.public_name())
            and kind.fallback == fallback
            and goal.query in (kind.queries or [goal.query])
            and self._claimed(kind)
        ]
        if not names:
            raise PlanError(
                f"the {self.backend} backend can take no term of this kernel", 'Use backend="auto".'
            )
        allowed = [name for name in names if only is None or name in only]
        return allowed if allowed or self.backend == "auto" else names

    def _claimed(self, kind: type[Backend]) -> tuple[Term, ...]:
        key = (kind.claim, *(term.index for term in self.terms.free))
        if key not in self._claims:
            self._claims[key] = kind.claim(self.terms.free, self.problem)
        return self._claims[key]

    def _backend(self, name: str, group: Group) -> Backend:
        if name not in BACKENDS:
            span = group.pin.span if group.pin else None
            raise PlanError(
                f"there is no {name} backend", f"The backends are {', '.join(PUBLIC_NAMES)}.", span
            )
        key = (name, bool(group.pin), *(term.index for term in group.terms))
        if key not in self._backends:
            better = (kind for kind in BACKENDS.values() if group.pin and kind.takes_pin(group, self.problem))
            self._backends[key] = next(better, BACKENDS[name])(group, self.problem)
        return self._backends[key]

    def _assign(self, name: str) -> list[Backend]:
        """The backends for the pinned groups, and for the free terms if `name` is to take them."""
        free, kind = self.terms.free, BACKENDS[name]
        backends = [self._backend(group.pin.backend, group) for group in self.terms.pinned if group.pin]
        if len(claimed := self._claimed(kind)) < len(free):
            taken = {term.index for term in claimed}
            rest = [term for term in free if term.index not in taken]
            exact = {term.index: count_features(term.node, self.problem) <= FEW_FEATURES for term in rest}
            for other in (Features, Nystrom):
                if terms := tuple(term for term in rest if exact[term.index] == (other is Features)):
                    backends.append(self._backend(other.name, Group(terms)))
            return [*backends, self._backend(name, Group(claimed))]
        if (
            kind.claim is Backend.claim
            and not kind.full_rank
            and (self.backend == "auto" or kind.accuracy != "bound")
        ):
            few = math.inf if kind is Features else FEW_FEATURES
            finite = tuple(term for term in free if count_features(term.node, self.problem) <= few)
            if self.backend == name and kind is not Features and len(finite) == len(free):
                finite = ()
            backends += [self._backend(Features.name, Group(finite))] if finite else []
            free = tuple(term for term in free if term not in finite)
        if not free and self.terms.free and kind is not Features:
            raise Refusal("the features are exact")
        groups = [(term,) for term in free] if kind.term_by_term else [free]
        return backends + [self._backend(name, Group(terms)) for terms in groups if terms]

    def _layout(self, name: str, goal: Goal, attempts: Attempts, ceiling: float) -> Layout:
        backends = self._assign(name)
        if any(b.solver for b in backends) and sum(b.full_rank for b in backends) > 1:
            raise Refusal("another term is pinned in full")
        approximate = [b for b in backends if b.accuracy != "exact" and not b.group.sized]
        noiseless = goal.work == "inverse" and math.isinf(goal.weights.max())
        if approximate and noiseless:
            raise Refusal("an approximation needs noise on every row")
        layout = Layout(self.problem, goal, (), attempts.streams and not noiseless)
        level = self.tol * goal.scale * goal.aim / max(1, len(approximate))
        patience = min(_SEARCH_SHARE * ceiling, _LONGEST_SEARCH)
        for backend in sorted(backends, key=approximate.__contains__):
            widest = self._widest(layout, backend, ceiling) if backend in approximate else 2**62
            if widest < 1:
                raise Refusal("no faster at this size" if ceiling < self.seconds else "has no room")
            asked = bool(backend.group.pin) or self.backend == BACKENDS[name].public_name()
            request = Request(goal, level, widest, patience, asked, attempts.misses.get(backend))
            layout = dataclasses.replace(layout, choices=(*layout.choices, self._propose(backend, request)))
        if layout.cost.bytes > self.memory:
            raise Refusal(f"needs {show_bytes(layout.cost.bytes)}")
        if layout.cost.seconds > self.seconds:
            raise Refusal(f"takes {show_seconds(layout.cost.seconds)}")
        return layout

    def _propose(self, backend: Backend, request: Request) -> Choice:
        group = backend.group
        try:
            if not group.sized:
                return backend.propose(request)
            if backend not in self._sized:
                widest = self._widest(Layout(self.problem, request.goal, ()), backend, math.inf)
                self._sized[backend] = backend.propose(dataclasses.replace(request, max_width=widest))
            return self._sized[backend]
        except Refusal as refusal:
            if not group.pin:
                raise
            # A pin that cannot serve fails alike whatever takes the other terms.
            cause = f"the pin {group.pin.backend}(...) cannot answer {request.goal.query}: {refusal.reason}"
            raise PlanError(cause, self._remedy([refusal], "Remove the pin"), group.pin.span) from None

    def _widest(self, layout: Layout, backend: Backend, ceiling: float) -> int:
        """The largest width at which this backend, added to the layout, stays within the limits."""

        def too_costly(width: int) -> bool:
            cost = dataclasses.replace(layout, choices=(*layout.choices, Choice(backend, width))).cost
            return cost.seconds > ceiling or cost.bytes > self.memory

        if too_costly(1):
            return 0
        return bisect.bisect_left(range(1, 2**22), True, key=too_costly)

    def _failure(self, goal: Goal, losers: Mapping[str, Layout | Refusal]) -> PlanError:
        refusals = {name: lost for name, lost in losers.items() if isinstance(lost, Refusal)}
        names = list(refusals) if self.terms.free else ["the pins"]
        lines = [f"{name}: {refusal.reason}" for name, refusal in zip(names, refusals.values(), strict=True)]
        other = "Pin a size, as in nystrom(k, rank=1000)" if self.backend == "auto" else 'Use backend="auto"'
        return PlanError(
            f"nothing answers {goal.query} on {len(self.problem.points):,} rows "
            f"to tol={self.tol:g} within {show_bytes(self.memory)}",
            "\n".join([*lines, self._remedy(list(refusals.values()), other)]),
        )

    def _remedy(self, refusals: list[Refusal], other: str) -> str:
        reach = min((refusal.within_reach for refusal in refusals if refusal.within_reach), default=None)
        looser = f"About tol={2 * reach * self.tol:.0e} is within reach. " if reach else ""
        return f"{looser}{other}, loosen tol, or allow more memory."
