"""A choice of backend for every term: its cost, and the matrix that it lowers to."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kerndsl.backends.base import Choice, Goal, Problem
from kerndsl.backends.cost import FLOPS, Cost, entry_seconds
from kerndsl.codegen import Covariance
from kerndsl.codegen.evaluate import Values
from kerndsl.language import nodes as n
from kerndsl.linalg.dense import DenseSolver, OneTileSolver
from kerndsl.linalg.lowrank import row_tile
from kerndsl.linalg.matrix import Matrix, Solver
from kerndsl.linalg.tiles import Rows
from kerndsl.linalg.woodbury import WoodburySolver

# What it takes to search for an approximation and to check it, however small the problem.
_SEARCH_SECONDS = 0.02
_ONE_TILE_ROWS = 2560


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
    def structured(self) -> Choice | None:
        """The choice that brings its own solver."""
        return next((choice for choice in self.full if choice.backend.solver), None)

    @property
    def names(self) -> set[str]:
        """The backends as users know them: those that pins name, and those that do the work."""
        pinned = {choice.group.pin.backend for choice in self.choices if choice.group.pin}
        return pinned | {choice.backend.public_name() for choice in self.choices}

    @property
    def is_general(self) -> bool:
        """Whether its factorisation has a logdet, and serves other queries than the one it was chosen for."""
        return all(choice.backend.queries is None for choice in self.choices)

    @property
    def prediction_width(self) -> int:
        """The numbers that the posterior variance at one new row takes."""
        return self.width + len(self.problem.points) * (self.method is not WoodburySolver)

    @cached_property
    def rows(self) -> Rows:
        return self.full[0].backend.rows(self.full[0]) if self.full else self.problem.rows

    @property
    def method(self) -> type[Solver]:
        if (own := self.structured) and own.backend.solver:
            return own.backend.solver
        stream = self.streams and not self.full and self.width < len(self.problem.points)
        once = self.goal.query == "predict" and self.problem.rows.size <= _ONE_TILE_ROWS
        return WoodburySolver if stream else OneTileSolver if once else DenseSolver

    def gram(self, values: Values, chosen: set[int] | None = None) -> Covariance | None:
        """The full-rank terms as one kernel; of some of the terms, if any are chosen."""
        nodes = []
        for choice in self.full:
            group, values = (choice.group, values) if chosen is None else choice.group.only(chosen, values)
            nodes.append(group.node)
        return Covariance.of(nodes[0] if len(nodes) == 1 else n.Sum(tuple(nodes)), values) if nodes else None

    def matrix(self, values: Values, diagonal: np.ndarray) -> Matrix:
        bases = tuple(choice.lower(values) for choice in self.low)
        gram = own.lower(values) if (own := self.structured) else self.gram(values)
        return Matrix(self.rows, diagonal, gram, bases)  # type: ignore[arg-type]

    def share(self, choice: Choice) -> float:
        """The seconds that go to evaluating this choice's kernel."""
        rows, columns = self.problem.points.shape
        pairs = rows * (rows / 2 if choice.backend.full_rank else 2 * choice.width)
        return pairs * entry_seconds(choice.group.node, columns)

    @cached_property
    def cost(self) -> Cost:
        rows, columns, rank = self.problem.rows.size, self.problem.points.shape[1], self.width
        own = choice.backend.cost(choice, self.goal, rank) if (choice := self.structured) else None
        pairwise = not own and (
            bool(self.full) or (self.goal.work == "inverse" and issubclass(self.method, DenseSolver))
        )
        whitened = sum(choice.width for choice in self.low if choice.backend.accuracy == "bound")
        # The side of the largest small matrix: the Gram matrix of all the features, where one is formed.
        gram = not pairwise and (self.goal.work == "inverse" or self.goal.query in ("eigh", "hsic"))
        small = min(rank, rows) if gram else whitened
        flops = 2.5 * rows * small * (rank if gram else small) + 4 * small**3
        # Most of the whitening goes where it can be done block by block.
        flops -= sum((rows / 2 + c.width) * c.width**2 * max(0, 1 - 2 / c.backend.blocks) for c in self.low)
        searched = whitened * min(rows, 8192 + 5 * whitened)  # the factor on which pivots are chosen
        # The data, a few vectors, the small matrices, and the tiles in flight.
        numbers = rows * (2 * columns + 8) + 10 * small**2 + searched + 4 * rank * min(rows, row_tile(rank))
        match self.goal.work:
            case "inverse" if pairwise:
                flops += rows**3 / 3 + rows**2 * rank
                numbers += rows * rank + (
                    2 * rows**2 if self.method is OneTileSolver else rows * (rows + 512) / 2
                )
            case "factor" if pairwise:
                flops += 2 * rows**3
                numbers += (6 if self.goal.query in ("factor", "features") else 2) * rows**2
            case "dense":
                flops += 2 * rows**2 * rank
                numbers += rows**2 + rows * rank
        if self.goal.query == "factor":
            numbers += rows * rank
        seconds = flops / FLOPS + sum(map(self.share, self.low if own else self.choices))
        own = own or Cost(0, 0)
        return Cost(seconds + own.seconds + _SEARCH_SECONDS * bool(self.watched), 8 * numbers + own.bytes)
