"""Names that persist between statements. They are kept as text, so a redefinition reaches all that use it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

from kerndsl.errors import ParseError
from kerndsl.language import nodes as n
from kerndsl.language.elaborate import Reader
from kerndsl.language.phrases import Phrase, statements


def text_of(phrase: Phrase) -> str:
    return phrase.span.text[phrase.span.start : phrase.span.end]


def _mentions(phrase: Phrase | None) -> Iterator[Phrase]:
    """The names that may stand for values. One in square brackets after a kernel or x is a column."""
    if phrase is not None:
        if phrase.kind == "name":
            yield phrase
        for part in phrase.parts[:1] if phrase.kind == "select" else phrase.parts:
            yield from _mentions(part)


def _uses(text: str) -> list[str]:
    return list(dict.fromkeys(name.words[0] for name in _mentions(statements(text)[-1])))


@dataclass(frozen=True)
class Definitions:
    texts: Mapping[str, str] = field(default_factory=dict)
    # A loaded spec's [bindings].
    bindings: Mapping[str, Any] = field(default_factory=dict)

    def names(self) -> list[str]:
        return [*self.bindings, *self.texts]

    def define(self, definition: Phrase) -> Definitions:
        """With one more name, or a new meaning for one. In `k = k + a`, the second `k` is the old one."""
        name, body = definition.words[0], definition.parts[0]
        text = text_of(body)
        for use in reversed([use for use in _mentions(body) if use.words[0] == name and name in self.texts]):
            start, end = use.span.start - body.span.start, use.span.end - body.span.start
            text = f"{text[:start]}({self.texts[name]}){text[end:]}"
        bindings = {key: value for key, value in self.bindings.items() if key != name}
        return replace(self, texts={**self.texts, name: text}, bindings=bindings)

    def needed(self, expression: str) -> list[str]:
        """The names that an expression rests on, each after those that it uses."""
        graph: dict[str, list[str]] = {}
        pending = _uses(expression)
        while pending:
            if (name := pending.pop(0)) not in graph and (name in self.texts or name in self.bindings):
                uses = _uses(self.texts[name]) if name in self.texts else []
                graph[name] = [use for use in uses if use != name]
                pending += graph[name]
        try:
            return [name for name in TopologicalSorter(graph).static_order() if name in graph]
        except CycleError as error:
            cycle = " → ".join(reversed(error.args[1]))
            raise ParseError(f"these names would define each other: {cycle}", "Choose a new name.") from None

    def program(self, expression: str) -> tuple[str, dict[str, Any]]:
        """Text that stands alone, with the bindings that it uses."""
        needed = self.needed(expression)
        lines = [f"{name} = {self.texts[name]}" for name in needed if name in self.texts]
        # A line that starts with a sign would continue the one before.
        last = f"({expression})" if lines and expression[0] in "+-" else expression
        return "\n".join([*lines, last]), {
            name: self.bindings[name] for name in needed if name in self.bindings
        }

    def is_kernel(self, name: str) -> bool:
        """Whether a name is a kernel's, and not a number's or a formula's. A faulty definition raises."""
        text, bindings = self.program(name)
        *definitions, last = statements(text)
        read = Reader(bindings)
        for definition in definitions:
            read.define(definition)
        return isinstance(read.value(last), n.Node)
