"""The outcome of the check, as data and as text."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from kerndsl.errors import PSDError
from kerndsl.language import describe
from kerndsl.language import nodes as n
from kerndsl.language.parameters import Parameters

Status = Literal["proved", "refuted", "unknown"]
_LABEL = 56  # characters of an expression shown beside its rule


class Step(NamedTuple):
    """One rule, applied to one node, with the steps that it rests on."""

    rule: str
    node: n.Syntax
    reason: str
    premises: tuple[Step, ...] = ()


class Gap(NamedTuple):
    """A step that could not be proved. `assume_psd` does not cover one that is known to fail."""

    node: n.Syntax
    cause: str
    remedy: str
    assumable: bool = True


@dataclass(frozen=True, eq=False)
class Witness:
    """Points, one a row, at which the kernel fails at its current values.

    Either their Gram matrix has the negative `eigenvalue`, or they are a pair at which the kernel inside an
    `hkd` differs from its value at their `images`; `values` has the two. `columns` has any names of columns.
    """

    points: np.ndarray
    eigenvalue: float | None = None
    images: np.ndarray | None = None
    values: tuple[float, float] | None = None
    columns: tuple[str | None, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return {
            "points": self.points.tolist(),
            "eigenvalue": self.eigenvalue,
            "images": None if self.images is None else self.images.tolist(),
            "values": self.values and list(self.values),
            "columns": list(self.columns),
        }

    def __str__(self) -> str:
        names = ", ".join(name or str(i) for i, name in enumerate(self.columns))
        where = f" (columns {names})" if any(self.columns) else ""
        if self.images is not None and self.values is not None:
            before, after = (f"k({', '.join(map(_point, pair))})" for pair in (self.points, self.images))
            digits = next(d for d in range(4, 18) if len({f"{value:.{d}g}" for value in self.values}) > 1)
            return (
                f"{before} = {self.values[0]:.{digits}g}, but {after} = {self.values[1]:.{digits}g}{where}."
            )
        points = ", ".join(map(_point, self.points))
        if len(self.points) == 1:
            return f"At the point {points}{where} the variance is negative: {self.eigenvalue:.4g}."
        return (
            f"On these {len(self.points)} points{where} the Gram matrix has a negative eigenvalue, "
            f"{self.eigenvalue:.4g}:\n  {points}"
        )

    __repr__ = __str__


def _point(point: np.ndarray) -> str:
    text = ", ".join(f"{value + 0.0:.10g}" for value in point)
    return text if len(point) == 1 else f"({text})"


@dataclass(frozen=True, eq=False)
class Verdict:
    """`proof` is the tree of rules, `gap` the step that fails, and `assumed` what was taken on trust."""

    status: Status
    proof: Step
    parameters: Parameters = field(repr=False)
    gap: Gap | None = None
    witness: Witness | None = None
    assumed: tuple[Gap, ...] = ()

    @property
    def steps(self) -> list[dict[str, Any]]:
        """The chain of rules, each conclusion before its premises, which lie one `depth` further in."""
        return [
            {
                "rule": step.rule,
                "expression": self._text(step.node),
                "reason": step.reason,
                "depth": len(lead) // 3,
            }
            for step, lead in _outline(self.proof)
        ]

    def to_dict(self) -> dict[str, Any]:
        """Plain lists, strings and numbers, ready for JSON."""

        def plain(gap: Gap) -> dict[str, str]:
            return {"expression": self._text(gap.node), "cause": gap.cause, "remedy": gap.remedy}

        return {
            "status": self.status,
            "steps": self.steps,
            "gap": self.gap and plain(self.gap),
            "witness": self.witness and self.witness.to_dict(),
            "assumed": list(map(plain, self.assumed)),
        }

    def error(self) -> PSDError:
        """Why a kernel that is not proved cannot run."""
        assert self.gap is not None
        gap = self.gap
        lines = [] if gap.node.span else [f"In {self._text(gap.node, 2 * _LABEL)}"]
        if self.witness is not None:
            lines += [str(self.witness), gap.remedy]
        elif gap.assumable:
            lines += [
                gap.remedy,
                "No counterexample was found; if you know it to be valid, wrap it in assume_psd(...).",
            ]
        else:
            lines.append(gap.remedy)
        return PSDError(gap.cause, "\n".join(lines), gap.node.span)

    def _text(self, node: n.Syntax, limit: int | None = None) -> str:
        text = describe(node, self.parameters)
        return text if limit is None or len(text) <= limit else text[: limit - 1] + "…"

    def __str__(self) -> str:
        if self.status != "proved":
            return f"{self.status}: {self.error()}"
        rows = [(lead + self._text(step.node, _LABEL), step.reason) for step, lead in _outline(self.proof)]
        column = max(len(label) for label, _ in rows)
        trust = ", given what is assumed" if self.assumed else ""
        lines = [f"proved: positive semidefinite (PSD) at every value of the trainable parameters{trust}"]
        lines += [f"{label:{column}}   {reason}" for label, reason in rows]
        lines += [f"assumed: {self._text(gap.node, _LABEL)}, although {gap.cause}" for gap in self.assumed]
        return "\n".join(lines)

    __repr__ = __str__


def _outline(step: Step, lead: str = "", below: str = "") -> Iterator[tuple[Step, str]]:
    yield step, lead
    for index, premise in enumerate(step.premises, 1):
        branch, trunk = ("└─ ", "   ") if index == len(step.premises) else ("├─ ", "│  ")
        yield from _outline(premise, below + branch, below + trunk)
