"""A choice of backend for every term: its cost, and the matrix that it lowers to."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kerndsl.backends.base import Choice, Goal, Problem
from kerndsl.backends.cost import FLOPS, entry_seconds
from kerndsl.codegen import Covariance
from kerndsl.codegen.evaluate import Values
from kerndsl.language import nodes as n
from kerndsl.linalg.dense import DenseSolver
from kerndsl.linalg.lowrank import row_tile
from kerndsl.linalg.matrix import Matrix, Solver
from kerndsl.linalg.woodbury import WoodburySolver

# What it takes to search for an approximation and to check it, however small the problem.
_SEARCH_SECONDS = 0.02


@dataclass(frozen=True)
class Cost:
    seconds: float
    bytes: float


@dataclass(frozen=True)
class Layout:
    """`streams` is False where Woodbury's formula cannot be used: with a row that has no noise, for one."""

    problem: Problem
    goal: Goal
    choices: tuple[Choice, ...]
    streams: bool = True

    @cached_property
    def full(self) -> list[Choice]:
        return [choice for choice in self.choices if choice.backend.full_rank]

    @cached_property
    def low(self) -> list[Choice]:
        return [choice for choice in self.choices if not choice.backend.full_rank]

    @property
    def approximate(self) -> list[Choice]:
        return [choice for choice in self.low if choice.backend.accuracy != "exact"]

    @property
    def watched(self) -> list[Choice]:
        """The approximations that the planner sized, and so answers for."""
        return [choice for choice in self.approximate if not choice.group.sized]

    @cached_property
    def width(self) -> int:
        return sum(choice.width for choice in self.low)

    @property
    def method(self) -> type[Solver]:
        stream = self.streams and not self.full and self.width < len(self.problem.points)
        return WoodburySolver if stream else DenseSolver

    def gram(self, values: Values, chosen: set[int] | None = None) -> Covariance | None:
        """The full-rank terms as one kernel; of some of the terms, if any are chosen."""
        nodes = []
        for choice in self.full:
            group, values = (choice.group, values) if chosen is None else choice.group.only(chosen, values)
            nodes.append(group.node)
        return Covariance.of(nodes[0] if len(nodes) == 1 else n.Sum(tuple(nodes)), values) if nodes else None

    def matrix(self, values: Values, diagonal: np.ndarray) -> Matrix:
        bases = tuple(choice.lower(values) for choice in self.low)
        return Matrix(self.problem.rows, diagonal, self.gram(values), bases)  # type: ignore[arg-type]

    def share(self, choice: Choice) -> float:
        """The seconds that go to evaluating this choice's kernel."""
        rows, columns = self.problem.points.shape
        pairs = rows * (rows / 2 if choice.backend.full_rank else 2 * choice.width)
        return pairs * entry_seconds(choice.group.node, columns)

    @cached_property
    def cost(self) -> Cost:
        rows, columns, rank = self.problem.rows.size, self.problem.points.shape[1], self.width
        pairwise = bool(self.full) or (self.goal.work == "inverse" and self.method is DenseSolver)
        whitened = sum(choice.width for choice in self.low if choice.backend.accuracy == "bound")
        # The side of the largest small matrix: the Gram matrix of all the features, where one is formed.
        gram = not pairwise and (self.goal.work == "inverse" or self.goal.query in ("eigh", "hsic"))
        small = min(rank, rows) if gram else whitened
        flops = 2.5 * rows * small * (rank if gram else small) + 4 * small**3
        # The data, a few vectors, the small matrices, and the tiles in flight.
        numbers = rows * (2 * columns + 8) + 10 * small**2 + 4 * rank * min(rows, row_tile(rank))
        match self.goal.work:
            case "inverse" if pairwise:
                flops += rows**3 / 3 + rows**2 * rank
                numbers += rows * (rows + min(rows, 512)) / 2 + rows * rank
            case "factor" if pairwise:
                flops += 2 * rows**3
                numbers += (6 if self.goal.query in ("factor", "features") else 2) * rows**2
            case "dense":
                flops += 2 * rows**2 * rank
                numbers += rows**2 + rows * rank
        if self.goal.query == "factor":
            numbers += rows * rank
        return Cost(
            flops / FLOPS + sum(map(self.share, self.choices)) + _SEARCH_SECONDS * bool(self.watched),
            8 * numbers,
        )
