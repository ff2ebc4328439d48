"""The kernel itself, evaluated on every pair of rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kerndsl.backends.base import Backend, Choice, Group, Problem, Request, Term
from kerndsl.backends.features import FEW_FEATURES, count_features
from kerndsl.codegen import Covariance
from kerndsl.codegen.evaluate import Values
from kerndsl.linalg.dense import DenseStructure
from kerndsl.linalg.structured import StructuredSolver


class Exact(Backend):
    name = "exact"
    full_rank = True

    def propose(self, request: Request) -> Choice:
        return Choice(self)

    def describe(self, choice: Choice) -> str:
        return "full rank"

    def lower(self, group: Group, values: Values, choice: Choice) -> Covariance:
        return Covariance.of(group.node, values)


class ExactApart(Exact):
    """The same, with the terms that have a few exact features kept out of the matrix.

    `Linear` on years or timestamps is so large that, added in, it rounds the other terms and the noise away.
    """

    name, family = "exact-apart", "exact"
    solver = StructuredSolver
    fallback = True

    @staticmethod
    def claim(terms: Sequence[Term], problem: Problem) -> tuple[Term, ...]:
        claimed = tuple(term for term in terms if count_features(term.node, problem) > FEW_FEATURES)
        return claimed if len(claimed) < len(terms) else ()

    def lower(self, group: Group, values: Values, choice: Choice) -> Any:
        return DenseStructure(super().lower(group, values, choice), self.problem.rows)
