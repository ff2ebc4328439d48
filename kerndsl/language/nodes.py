"""The typed syntax tree.

A tree holds structure only. Every number that may change is a `Param`, whose value lives in a table beside
the tree, so equal trees share compiled code. Spans take no part in equality.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from kerndsl.catalog import Entry
from kerndsl.errors import Span

# A position within the enclosing selection. Names and slices last only until the kernel meets its data.
Column = int | str


@dataclass(frozen=True)
class Syntax:
    span: Span | None = field(default=None, compare=False, repr=False, kw_only=True)


# Numbers and formulas


@dataclass(frozen=True)
class Expr(Syntax):
    """Something with a numeric value."""


@dataclass(frozen=True)
class Number(Expr):
    """A literal that is structure, such as a degree or a constant in an `x` formula."""

    value: float


@dataclass(frozen=True)
class Duration(Number):
    """A structure literal that was written with a time unit to some power. Its value is in days."""

    unit: str
    power: float = 1


@dataclass(frozen=True)
class Param(Expr):
    """A number or array in the parameter table, trainable or not."""

    key: str


@dataclass(frozen=True)
class Input(Expr):
    """`x[column]`, or a bare `x`."""

    column: Column | None = None


@dataclass(frozen=True)
class Hole(Expr):
    """The kernel's value, in the formula of a `Series`."""


@dataclass(frozen=True)
class Call(Expr):
    """An operator (`+ - * / ^`, `neg`), `list`, or a function of `kerndsl.language.functions`."""

    name: str
    operands: tuple[Expr, ...]


@dataclass(frozen=True)
class RowFunction(Expr):
    """A bound Python function of one input row."""

    name: str
    function: Callable[..., Any]


# Cyclic maps


@dataclass(frozen=True)
class CyclicMap(Syntax):
    """A map of the inputs that, repeated, comes back to where it began."""


@dataclass(frozen=True)
class Reflect(CyclicMap):
    """Change the sign of these columns; `negate()` has none and changes them all."""

    columns: tuple[Column, ...] = ()


@dataclass(frozen=True)
class Rotate(CyclicMap):
    order: int
    plane: tuple[Column, Column] = (0, 1)


@dataclass(frozen=True)
class Shift(CyclicMap):
    """Add period / order to a column."""

    order: int
    period: Expr
    column: Column = 0


@dataclass(frozen=True)
class Permute(CyclicMap):
    """Column i of the image is column `columns[i]`."""

    columns: tuple[Column, ...]


@dataclass(frozen=True)
class Pca(CyclicMap):
    """`count` reflections about `center`; the j-th negates rows j, j + count, ... of `axes`."""

    count: int
    axes: Expr | None = None
    center: Expr | None = None


def orders(cyclic: CyclicMap) -> list[int]:
    """The order of each of the map's generators; `pca(J)` has J of them."""
    match cyclic:
        case Rotate(order) | Shift(order):
            return [order]
        case Pca(count):
            return [2] * count
        case Permute(columns):
            return [math.lcm(*_cycle_lengths(columns))]
    return [2]


def _cycle_lengths(columns: Sequence[Any]) -> list[int]:
    following, lengths = dict(enumerate(columns)), []
    while following:
        length, position = 0, next(iter(following))
        while position in following:
            length, position = length + 1, following.pop(position)
        lengths.append(length)
    return lengths


# Kernels


@dataclass(frozen=True)
class Node(Syntax):
    """A kernel."""


@dataclass(frozen=True)
class Base(Node):
    """A catalog entry with all its arguments, in the entry's order. Structure arguments are `Number`s."""

    entry: Entry
    arguments: tuple[Expr, ...]

    @property
    def structure(self) -> dict[str, float]:
        pairs = zip(self.entry.arguments, self.arguments, strict=True)
        return {
            a.name: value.value for a, value in pairs if a.kind == "structure" and isinstance(value, Number)
        }


@dataclass(frozen=True)
class Sum(Node):
    terms: tuple[Node, ...]


@dataclass(frozen=True)
class Product(Node):
    factors: tuple[Node, ...]


@dataclass(frozen=True)
class Rescaling(Node):
    """h(x) h(x')."""

    formula: Expr


@dataclass(frozen=True)
class Wrapper(Node):
    """A kernel made from one other."""

    inner: Node


@dataclass(frozen=True)
class Scale(Wrapper):
    factor: Expr


@dataclass(frozen=True)
class Power(Wrapper):
    exponent: float


@dataclass(frozen=True)
class Series(Wrapper):
    """A function of the kernel's value, which stands in `formula` as `Hole`."""

    formula: Expr


@dataclass(frozen=True)
class ColumnRange:
    start: int | None
    stop: int | None
    step: int | None = None


@dataclass(frozen=True)
class Columns(Wrapper):
    selection: tuple[Column | ColumnRange, ...]


@dataclass(frozen=True)
class Warp(Wrapper):
    """The inner kernel of new columns. A `RowFunction` may give several."""

    formulas: tuple[Expr, ...]


@dataclass(frozen=True)
class Sphere(Wrapper):
    """The inner kernel of longitude and latitude, in degrees, taken to the unit sphere."""


@dataclass(frozen=True)
class Normalize(Wrapper):
    """k(x, x') / √(k(x, x) k(x', x'))."""


@dataclass(frozen=True)
class Diff(Wrapper):
    """∂²k / ∂x[column] ∂x'[column]."""

    column: Column


@dataclass(frozen=True)
class Harmonic(Wrapper):
    """A split by commuting cyclic maps: the inner kernel itself, or the part with one index a map."""

    maps: tuple[CyclicMap, ...]
    part: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Pin(Wrapper):
    """The user's choice of backend. `size` is its rank, features or neighbors; arrays are `Param`s."""

    backend: str
    size: int | None = None
    landmarks: str | Param | None = None
    frequencies: Param | None = None
    phases: Param | None = None


@dataclass(frozen=True)
class Named(Wrapper):
    """A named component."""

    name: str


@dataclass(frozen=True)
class AssumePSD(Wrapper):
    """A kernel that the user vouches for."""


S = TypeVar("S", bound=Syntax)


@functools.cache
def _field_names(kind: type) -> tuple[str, ...]:
    return tuple(f.name for f in dataclasses.fields(kind) if f.compare)


def _parts(syntax: Syntax) -> list[tuple[str, Any]]:
    return [(name, getattr(syntax, name)) for name in _field_names(cast(type, type(syntax)))]


def children(syntax: Syntax) -> Iterator[Syntax]:
    for _, part in _parts(syntax):
        yield from (
            item for item in (part if isinstance(part, tuple) else (part,)) if isinstance(item, Syntax)
        )


def walk(syntax: Syntax) -> Iterator[Syntax]:
    """The tree's nodes, formulas and maps, parents first."""
    pending = [syntax]
    while pending:
        yield (current := pending.pop())
        pending.extend(reversed(list(children(current))))


def has_white(syntax: Syntax) -> bool:
    """Whether `White` occurs anywhere in the tree."""
    return any(isinstance(part, Base) and part.entry.reads == "rows" for part in walk(syntax))


def map_children(syntax: S, change: Callable[[Any], Any]) -> S:
    """A copy with `change` applied to each direct child."""

    def visit(part: Any) -> Any:
        if isinstance(part, tuple):
            return tuple(map(visit, part))
        return change(part) if isinstance(part, Syntax) else part

    return dataclasses.replace(syntax, **{name: visit(part) for name, part in _parts(syntax)})
