"""The kernel itself, evaluated on every pair of rows."""

from __future__ import annotations

from kerndsl.backends.base import Backend, Choice, Group, Request
from kerndsl.codegen import Covariance
from kerndsl.codegen.evaluate import Values


class Exact(Backend):
    name = "exact"
    full_rank = True

    def propose(self, request: Request) -> Choice:
        return Choice(self)

    def describe(self, choice: Choice) -> str:
        return "full rank"

    def lower(self, group: Group, values: Values, choice: Choice) -> Covariance:
        return Covariance.of(group.node, values)
