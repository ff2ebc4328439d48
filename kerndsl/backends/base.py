"""What the planner asks of a backend, and what a backend answers."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from kerndsl.backends.cost import Cost
from kerndsl.codegen import Covariance
from kerndsl.codegen.evaluate import Values
from kerndsl.codegen.frame import OPENING, fill
from kerndsl.language import nodes as n
from kerndsl.language.parameters import Parameters
from kerndsl.linalg.matrix import Solver
from kerndsl.linalg.tiles import Rows


@dataclass(frozen=True)
class Problem:
    """The data and the parameter values that a plan is for.

    `white` is the terms that add to the diagonal. In `findings` backends share what they learn of the data.
    """

    points: np.ndarray
    values: Values
    seed: int
    parameters: Parameters = dataclasses.field(default_factory=dict)
    white: tuple[n.Node, ...] = ()
    findings: dict[Any, Any] = dataclasses.field(default_factory=dict, init=False, repr=False, compare=False)

    @cached_property
    def rows(self) -> Rows:
        return Rows.of(self.points)


@dataclass(frozen=True)
class Term:
    """One additive term of the kernel, with the named components that it belongs to, outermost first."""

    index: int
    node: n.Node
    names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Group:
    """Terms that one backend handles together. A pin's `frame` is what surrounds it in the expression."""

    terms: tuple[Term, ...]
    frame: n.Node = OPENING
    pin: n.Pin | None = None

    @property
    def core(self) -> n.Node:
        return self.terms[0].node if len(self.terms) == 1 else n.Sum(tuple(term.node for term in self.terms))

    @property
    def node(self) -> n.Node:
        return fill(self.frame, self.core)

    @property
    def sized(self) -> bool:
        """Whether the user chose the approximation itself, which then stands in for the kernel."""
        pin = self.pin
        return bool(pin and (pin.size or pin.frequencies or isinstance(pin.landmarks, n.Param)))

    def only(self, chosen: Collection[int], values: Values) -> tuple[Group, Values]:
        """The group with all but the chosen terms scaled to 0. The scales are values, so code is shared."""
        gates = {f"gate {term.index}": np.array(float(term.index in chosen)) for term in self.terms}
        terms = (dataclasses.replace(t, node=n.Scale(t.node, n.Param(f"gate {t.index}"))) for t in self.terms)
        return dataclasses.replace(self, terms=tuple(terms)), {**values, **gates}


@dataclass(frozen=True)
class Goal:
    """What a query needs of the error E = K - K̂: weighted, its trace (or norm) is at most `scale` × tol.

    A query that is checked on its own answer `aims` lower than that, to pass the check at the first try.
    """

    query: str
    work: Literal["inverse", "factor", "dense", "products"]
    weights: np.ndarray
    scale: float
    aim: float
    # Whether the layout must hold when each row's noise moves by itself.
    noise_varies: bool = False


@dataclass(frozen=True)
class Miss:
    """An attempt whose error was `factor` times too large. `residual` is the diagonal of E, if E is PSD."""

    choice: Choice
    factor: float
    residual: np.ndarray | None


@dataclass(frozen=True)
class Request:
    """The terms on which a backend may propose: the level of error, the widest factor worth having, and how
    many (modelled) seconds to search before it must show that it will get there."""

    goal: Goal
    level: float
    max_width: int
    patience: float
    # Whether the user asked for this backend, by a pin or by name, so that it has no rival to give way to.
    asked: bool
    miss: Miss | None = None


class Refusal(Exception):
    """Why a backend cannot serve a request. `within_reach` is the multiple of the level it could meet."""

    def __init__(self, reason: str, within_reach: float | None = None) -> None:
        super().__init__(reason)
        self.reason, self.within_reach = reason, within_reach


@dataclass(frozen=True, eq=False)
class Choice:
    """A backend's proposal. `width` is the padded rank, and `frozen` the NumPy arrays that fix it."""

    backend: Backend
    width: int = 0
    frozen: Any = None

    @property
    def group(self) -> Group:
        return self.backend.group

    def lower(self, values: Values, chosen: Collection[int] | None = None) -> Any:
        """The backend's `Gram` or `Basis` at these values; of some of the terms, if any are chosen."""
        group, values = (self.group, values) if chosen is None else self.group.only(chosen, values)
        return self.backend.lower(group, values, self)

    def covariance(self, values: Values, chosen: Collection[int] | None = None) -> Covariance:
        """The exact kernel that this stands for."""
        group, values = (self.group, values) if chosen is None else self.group.only(chosen, values)
        return Covariance.of(group.node, values)


class Backend(ABC):
    """One algorithm at work on one group. It may keep what it learns between requests."""

    name: ClassVar[str]
    # The name that users know it by, where it is one of several routes that go by that name.
    family: ClassVar[str] = ""
    # The only queries that it answers, if it does not answer all.
    queries: ClassVar[tuple[str, ...] | None] = None
    # For a backend of full rank with a solver of its own. Then `lower` gives a `Gram` with a `times` as well,
    # and no other term can be in full.
    solver: ClassVar[type[Solver] | None] = None
    # Whether it is tried even when another approximation has been found.
    competes: ClassVar[bool] = False
    # Whether it is tried only after rounding has spoiled another backend's answer.
    fallback: ClassVar[bool] = False
    # What `lower` gives: a `Gram` of full rank, or a low-rank `Basis`.
    full_rank: ClassVar[bool] = False
    # How its error is known: there is none, or E is PSD and its trace bounds it, or it is estimated.
    accuracy: ClassVar[Literal["exact", "bound", "estimate"]] = "exact"
    # Whether each term that the planner hands over needs a group of its own.
    term_by_term: ClassVar[bool] = False

    def __init__(self, group: Group, problem: Problem) -> None:
        self.group, self.problem = group, problem

    @classmethod
    def public_name(cls) -> str:
        return cls.family or cls.name

    @staticmethod
    def claim(terms: Sequence[Term], problem: Problem) -> tuple[Term, ...]:
        """The terms that it can take. The others go to low-rank backends; with none, it is not considered."""
        return tuple(terms)

    @classmethod
    def takes_pin(cls, group: Group, problem: Problem) -> bool:
        """Whether it is a better form, for this group, of the other backend that the pin names."""
        return False

    @property
    def blocks(self) -> int:
        """The number of diagonal blocks in its basis's metric."""
        return 1

    def cost(self, choice: Choice, goal: Goal, rank: int) -> Cost | None:
        """With its own `solver`, beside low-rank terms of this rank; or None for that of a dense matrix."""
        return None

    def suffices(self, seconds: float, rival: type[Backend]) -> bool:
        """Whether, as the best so far at this cost, it leaves no reason to try the rival."""
        return False

    def rows(self, choice: Choice) -> Rows:
        """The rows that its answers are for, which may have been moved within their rounding."""
        return self.problem.rows

    @abstractmethod
    def propose(self, request: Request) -> Choice:
        """The cheapest choice that should meet the request, or a `Refusal`."""

    @abstractmethod
    def lower(self, group: Group, values: Values, choice: Choice) -> Any:
        """A pytree whose `Covariance` leaves hold all that it takes from `values`."""

    def describe(self, choice: Choice) -> str:
        """The size that `explain` shows, if it is not the rank."""
        return ""

    def notes(self, choice: Choice) -> list[str]:
        """What else `explain` should say."""
        return []

    def generator(self, *stream: int) -> np.random.Generator:
        """Random numbers that depend on the seed and the group, and on nothing that was asked before."""
        return np.random.default_rng([self.problem.seed, self.group.terms[0].index, *stream])
