"""A plan as a tree that reads at a glance."""

from __future__ import annotations

import dataclasses
import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kerndsl.backends.base import Choice, Term
from kerndsl.codegen.frame import OPENING, fill
from kerndsl.language import describe
from kerndsl.language import nodes as n
from kerndsl.language.parameters import Parameters
from kerndsl.planner.runner import Report
from kerndsl.planner.units import show_bytes, show_seconds

_WIDEST_LABEL = 44
_MOST_TERMS = 12


class Explanation(str):
    """Text that shows as it prints, in a REPL or a notebook."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self)}</pre>"


@dataclass(frozen=True)
class _Line:
    label: str
    cells: tuple[str, ...] = ()
    children: Sequence[_Line] = ()


def explain(
    report: Report,
    ranks: Mapping[Choice, int],
    white: Sequence[Term],
    parameters: Parameters,
    notes: Sequence[str],
    tol: float,
) -> Explanation:
    layout = dataclasses.replace(report.decision.layout, goal=report.goal)

    def label(term: Term, frame: n.Node = OPENING) -> str:
        text = term.names[-1] if term.names else describe(fill(frame, term.node), parameters)
        return text if len(text) <= _WIDEST_LABEL else text[: _WIDEST_LABEL - 1] + "…"

    def line(choice: Choice) -> _Line:
        group, alone = choice.group, dataclasses.replace(layout, choices=(choice,)).cost
        size = "features" if choice.backend.accuracy != "bound" else ""
        cells = (
            choice.backend.name + " (pinned)" * bool(group.pin),
            choice.backend.describe(choice)
            or (f"{ranks[choice]:,} features" if size else f"rank {ranks[choice]:,}"),
            _error(choice, report),
            f"{show_seconds(alone.seconds)}, {show_bytes(alone.bytes)}",
        )
        labels = list(dict.fromkeys(label(term, group.frame) for term in group.terms))
        if len(labels) > _MOST_TERMS:
            labels[_MOST_TERMS - 1 :] = [f"and {len(labels) - _MOST_TERMS + 1} more"]
        return _Line(labels[0], cells) if len(labels) == 1 else _Line("sum", cells, list(map(_Line, labels)))

    placed = [(choice.group.terms[0].index, line(choice)) for choice in layout.choices]
    placed += [(term.index, _Line(label(term), ("diagonal", "", "exact"))) for term in white]
    lines = [line for _, line in sorted(placed, key=lambda pair: pair[0])]
    heading = (
        f"{report.goal.query} · {len(layout.problem.points):,} rows · tol {tol:g} · "
        f"about {show_seconds(layout.cost.seconds)}, {show_bytes(layout.cost.bytes)}"
    )
    by_reason: dict[str, list[str]] = {}
    for name, reason in report.decision.runners_up.items():
        by_reason.setdefault(reason, []).append(name)
    lost = " · ".join(f"{', '.join(names)} ({reason})" for reason, names in by_reason.items())
    notes = [*notes, *(note for choice in layout.choices for note in choice.backend.notes(choice))]
    body = _table(_rows(lines[0] if len(lines) == 1 else _Line("sum", (), lines)))
    return Explanation(
        "\n".join([heading, *body, *dict.fromkeys(notes), *([f"not chosen: {lost}"] if lost else [])])
    )


def _error(choice: Choice, report: Report) -> str:
    if choice not in report.errors:
        return "residual ≤ tol" if choice.backend.queries else "exact"
    # The trace of a PSD error is a bound; what is checked on probe rows is an estimate.
    bound = choice.backend.accuracy == "bound" and not report.probed
    return f"error {'≤' if bound else '≈'} {report.errors[choice]:.1e} ({'bound' if bound else 'estimate'})"


def _rows(line: _Line, own: str = "", inherited: str = "") -> list[tuple[str, ...]]:
    rows = [(own + line.label, *line.cells)]
    for index, child in enumerate(line.children, 1):
        last = index == len(line.children)
        rows += _rows(child, inherited + ("└─ " if last else "├─ "), inherited + ("   " if last else "│  "))
    return rows


def _table(rows: list[tuple[str, ...]]) -> list[str]:
    widths = [max((len(row[i]) for row in rows if len(row) > max(i, 1)), default=0) for i in range(5)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
