"""What the REPL remembers, and how a statement changes it."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import kerndsl
from kerndsl.app import console
from kerndsl.app.repl.definitions import Definitions, text_of
from kerndsl.errors import DataError, ParseError
from kerndsl.language.phrases import statements

if TYPE_CHECKING:
    from kerndsl.app.fitting import Fit
    from kerndsl.app.spec import Spec


@dataclass
class Session:
    definitions: Definitions = field(default_factory=Definitions)
    # The last kernel that was entered, which commands use unless they are given another.
    current: str | None = None
    # The keys of a spec's [data] and [model].
    data: dict[str, Any] = field(default_factory=dict)
    model: dict[str, Any] = field(default_factory=dict)
    columns: tuple[str, ...] = ()
    fits: list[Fit] = field(default_factory=list)
    # The files that were loaded, which no output may replace.
    sources: list[Path] = field(default_factory=list)
    finished: bool = False
    # The last statements with the definitions before them, for a line that continues them.
    _last: tuple[str, Definitions] | None = None

    def enter(self, text: str) -> None:
        """Take in definitions and expressions: all of them, or after an error none."""
        before = self.definitions
        if text.lstrip()[0] in "+-*/^" and self._last:
            text, before = f"{self._last[0]}\n{text}", self._last[1]
        self._last = None
        definitions, current, shown = before, self.current, None
        for phrase in statements(text):
            if phrase.kind == "definition":
                definitions, name = definitions.define(phrase), phrase.words[0]
                if definitions.is_kernel(name):
                    current = name
                    self._warn_unless_proved(definitions, name)
            elif phrase.kind == "name" and not definitions.is_kernel(name := phrase.words[0]):
                shown = f"{name} = {definitions.texts.get(name, definitions.bindings.get(name, name))}"
            else:
                program, bindings = definitions.program(current := text_of(phrase))
                shown = f"{kerndsl.kernel(program, **bindings):.6}"
        self.definitions, self.current, self._last = definitions, current, (text, before)
        if shown:
            console.say(console.code(shown))

    @staticmethod
    def _warn_unless_proved(definitions: Definitions, name: str) -> None:
        """It is kept all the same: it may yet stand inside a valid kernel, or under assume_psd."""
        text, bindings = definitions.program(name)
        if (verdict := kerndsl.check(text, **bindings)).status != "proved":
            console.warn(f"{name} is not a proved kernel; {verdict}")

    def end_statement(self) -> None:
        self._last = None

    def expression(self, given: str) -> str:
        """A command's argument, or without one the current kernel."""
        if not given and self.current is None:
            raise DataError("there is no kernel yet", "Enter one, such as RBF() + Linear().")
        first, *more = statements(given or self.current or "")
        if more or first.kind == "definition":
            raise ParseError("a command takes one expression", "Enter definitions on their own.", first.span)
        return text_of(first)

    def program(self, given: str) -> tuple[str, dict[str, Any]]:
        return self.definitions.program(self.expression(given))

    def spec(self, given: str) -> Spec:
        from kerndsl.app.spec import Data, Spec, validated, validated_model

        text, bindings = self.program(given)
        kernel = kerndsl.kernel(text, **bindings)
        if "path" not in self.data:
            raise DataError("no data are loaded", "Use :load FILE TARGET first.")
        return Spec(text, bindings, kernel, validated(Data, self.data), validated_model(self.model))
