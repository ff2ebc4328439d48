"""Names: those that are predefined, bound from Python or defined in the text."""

from __future__ import annotations

import datetime
import difflib
import functools
import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from kerndsl.catalog import CATALOG
from kerndsl.data import as_points
from kerndsl.errors import ParseError, Span
from kerndsl.language import nodes as n
from kerndsl.language.parameters import is_named
from kerndsl.language.settle import Expression
from kerndsl.language.slots import Slot, is_literal, literal, with_slots
from kerndsl.language.units import DAYS

_PREDEFINED: dict[str, n.Expr] = {
    "x": n.Input(),
    "pi": literal(math.pi),
    "ard": literal(1, omitted=True, ard=True),
    **{unit: literal(float(days), exact=days, unit=unit) for unit, days in DAYS.items()},
}


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that names the near miss, if there is one."""
    lowered = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(name[:100].lower(), lowered, 1)
    return f"Did you mean '{lowered[close[0]]}'? " if close else ""


class Scope:
    """The names of one text, with a record of how they have been used."""

    def __init__(self, bindings: Mapping[str, Any], parse: Callable[[str], Expression]) -> None:
        self.bindings, self._parse = bindings, parse
        self._values: dict[str, n.Syntax] = {}
        self._unused: dict[str, Span | None] = dict.fromkeys(bindings)
        self._defined: set[str] = set()
        # Named numbers that serve as structure somewhere, and so cannot be trained elsewhere.
        self.frozen: set[str] = set()
        for name in bindings:
            _check_free(name, None)

    def __contains__(self, name: str) -> bool:
        return name in self._values or name in self.bindings

    def names(self) -> list[str]:
        return [*self._values, *self.bindings]

    def text(self, name: str) -> str | None:
        """The string that is bound to the name, if any."""
        if not isinstance(value := self.bindings.get(name), str):
            return None
        self._unused.pop(name, None)
        return value

    def lookup(self, name: str, span: Span) -> n.Syntax:
        if name in self.bindings and name not in self._values:
            self._values[name] = self._bound(name, span)
        self._unused.pop(name, None)
        if (value := self._values.get(name) or _PREDEFINED.get(name)) is not None:
            return replace(value, span=span)
        if name in CATALOG:
            raise ParseError(f"the kernel {name} needs brackets", f"Write {name}().", span)
        remedy = f"Define it first, as in `{name} = 1.0`, or bind it, as in kernel(text, {name}=1.0)."
        near = suggestion(name, [*self.names(), *_PREDEFINED, *CATALOG])
        raise ParseError(f"unknown name '{name}'", near + remedy, span)

    def define(self, name: str, value: n.Syntax, span: Span) -> None:
        _check_free(name, span)
        if not is_named(name):
            raise ParseError(f"'{name}' cannot be defined", "Choose a name without a dot.", span)
        if name in self._defined or (name in self.bindings and not self._restates(name, value, span)):
            how = "defined twice" if name in self._defined else "both defined here and bound to another value"
            raise ParseError(f"'{name}' is {how}", "Give each name one value.", span)
        self._defined.add(name)
        self._values[name], self._unused[name] = _named(name, value, span), span

    def check_all_used(self) -> None:
        for name, span in self._unused.items():
            how = "defined" if span else "bound"
            raise ParseError(f"'{name}' is {how} but never used", "Use it in the kernel, or remove it.", span)

    def _restates(self, name: str, value: n.Syntax, span: Span) -> bool:
        """Whether the text gives a bound number the same value, as a printed kernel does."""
        bound = self._bound(name, span)
        if not (isinstance(value, Slot) and isinstance(bound, Slot)):
            return False
        return np.array_equal(value.parameter.value.ravel(), bound.parameter.value.ravel())

    def _bound(self, name: str, span: Span) -> n.Syntax:
        value = self.bindings[name]
        if isinstance(value, str):
            value = self._parse(value)
        if isinstance(value, Expression):
            taken = value.names()
            while name in taken:
                name += "_"
            return n.Named(with_slots(value.tree, value.parameters), name)
        if callable(value):
            # Trees key compilation, so a function must be hashable; a partial is, by identity.
            return n.RowFunction(name, value if _hashable(value) else functools.partial(value))
        if isinstance(value, datetime.date | datetime.timedelta | np.datetime64 | np.timedelta64):
            slot = literal(as_points([value], name)[0, 0], span, unit="day")
        else:
            slot = literal(_numbers(name, value, span), span)
        return _named(name, slot, span) if is_named(name) else slot


def _hashable(value: Hashable) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _numbers(name: str, value: Any, span: Span) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        array = np.asarray(None)
    if array.dtype.kind not in "iuf" or array.size == 0 or np.ma.is_masked(value):
        raise ParseError(
            f"'{name}' is bound to a {type(value).__name__} that a kernel cannot use",
            "Bind a real number, an array of them, a date, a kernel or a function of one input row.",
            span,
        )
    return array


def _check_free(name: str, span: Span | None) -> None:
    if name == "noise":
        raise ParseError(
            "the name 'noise' is kept for the noise variance",
            "Pass noise= to the plan or the model, or choose another name.",
            span,
        )
    if name in _PREDEFINED or name in CATALOG:
        raise ParseError(f"the name '{name}' is predefined", "Choose another name.", span)


def _named(name: str, value: n.Syntax, span: Span) -> n.Syntax:
    """A kernel becomes a component and a number a parameter. A formula or a map is only abbreviated."""
    if isinstance(value, n.Node):
        return n.Named(value, name, span=span)
    if isinstance(value, Slot):
        return value if value.name else Slot(value.parameter, name)
    count = 0

    def tie(syntax: Any) -> Any:
        """Name the numbers inside, so that each use of the abbreviation shares them."""
        nonlocal count
        if not isinstance(syntax, Slot):
            return n.map_children(syntax, tie)
        if syntax.name or (is_literal(syntax) and not syntax.parameter.trainable):
            return syntax
        return replace(syntax, name=f"{name}_{(count := count + 1)}")

    return tie(value)
