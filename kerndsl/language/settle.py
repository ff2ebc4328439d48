"""From a tree of slots to a tree of keys and its parameter table."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator
from dataclasses import replace
from types import MappingProxyType
from typing import Any, NamedTuple

from kerndsl.errors import ParseError, Span
from kerndsl.language import nodes as n
from kerndsl.language.algebra import terms_of
from kerndsl.language.domains import check_values, with_domains
from kerndsl.language.limits import MAX_NODES, Meter, too_large
from kerndsl.language.parameters import Parameter, Parameters, is_named
from kerndsl.language.placement import check_placement
from kerndsl.language.slots import Slot, with_slots

_PIN_ARRAYS = ("landmarks", "frequencies", "phases")


class Expression(NamedTuple):
    """A kernel's tree with its parameter table."""

    tree: n.Node
    parameters: Parameters

    def names(self) -> set[str]:
        """The names of its parameters, components and functions."""
        named = {s.name for s in n.walk(self.tree) if isinstance(s, n.Named | n.RowFunction)}
        return named | set(filter(is_named, self.parameters))


def settle(tree: n.Node, frozen: Collection[str] = ()) -> Expression:
    """Give every slot its key, tie those of one name, work out their domains and check them."""
    Meter().check(tree, tree.span)
    keys = _Keys()
    tree = keys.node(tree)[0]
    check_placement(tree)
    # The period of a shift is part of the group, unless a kernel shares it.
    held = {*frozen, *(keys.periods - keys.arguments)}
    table = {key: replace(p, trainable=False) if key in held else p for key, p in keys.table.items()}
    table = with_domains(tree, table)
    check_values(tree, table, ParseError)
    return Expression(tree, MappingProxyType(table))


def append_terms(left: Expression, size: int, right: Expression) -> tuple[Expression, int]:
    """left + right and its size, without visiting `left`, for a right side that has no names."""
    keys = _Keys()
    keys.owners.update(key.rpartition(".")[0] for key in left.parameters)
    added = keys.node(with_slots(*right))[0]
    first, second = terms_of(left.tree), terms_of(added)
    meter = Meter()
    if len(first) == 1:
        size = 1 + meter.check(left.tree, level=2)[0]
    size += sum(meter.check(term, level=2)[0] for term in second)
    if size > MAX_NODES:
        raise too_large(None)
    return Expression(n.Sum(first + second), MappingProxyType({**left.parameters, **keys.table})), size


def _numbered(stem: str, start: int = 1) -> Iterator[tuple[int, str]]:
    return ((i, stem if i == 1 else f"{stem}_{i}") for i in itertools.count(start))


def _conflict(name: str, span: Span | None) -> ParseError:
    return ParseError(
        f"the name '{name}' has two different values",
        "Equal names are tied, so give them the same value, or rename one.",
        span,
    )


class _Keys:
    """Keys such as `trend.RBF_2.lengthscale`: the component, the owner and the argument.

    They depend on the tree alone, so they survive printing; terms added on the right leave them as they are.
    """

    def __init__(self) -> None:
        self.table: dict[str, Parameter] = {}
        self.owners: set[str] = set()
        self.periods: set[str] = set()
        self.arguments: set[str] = set()
        self._meanings: dict[str, Any] = {}
        self._numbers: dict[str, int] = {}
        self._prefix = ""

    def node(self, node: n.Node) -> tuple[n.Node, str]:
        """The node with keys, and the owner after which a scale in front of it is named."""
        match node:
            case n.Base(entry, arguments):
                owner = self._owner(entry.name)
                pairs = zip(entry.arguments, arguments, strict=True)
                keyed = tuple(self._formula(value, owner, a.name, a.kind == "held") for a, value in pairs)
                return replace(node, arguments=keyed), owner
            case n.Sum(parts) | n.Product(parts):
                nodes, owners = zip(*map(self.node, parts), strict=True)
                return type(node)(nodes, span=node.span), owners[0]
            case n.Rescaling(formula):
                owner = self._owner("Rescaling")
                return replace(node, formula=self._formula(formula, owner, "value")), owner
            case n.Named():
                return self._component(node), self._prefix + node.name
        assert isinstance(node, n.Wrapper), node
        inner, owner = self.node(node.inner)
        changes: dict[str, Any] = {}
        match node:
            case n.Scale(_, factor):
                changes["factor"] = self._formula(factor, owner, "scale")
            case n.Series(_, formula):
                changes["formula"] = self._formula(formula, owner, "coefficient")
            case n.Warp(_, formulas):
                changes["formulas"] = tuple(self._formula(formula, owner, "warp") for formula in formulas)
            case n.Harmonic(_, maps):
                changes["maps"] = tuple(map(self._map, maps))
            case n.Pin():
                pin = self._owner(node.backend)
                arrays = {name: getattr(node, name) for name in _PIN_ARRAYS}
                changes = {
                    k: self._formula(v, pin, k, True) for k, v in arrays.items() if isinstance(v, Slot)
                }
        return replace(node, inner=inner, **changes), owner

    def _map(self, cyclic: n.CyclicMap) -> n.CyclicMap:
        match cyclic:
            case n.Shift(_, period):
                self.periods.update(s.name for s in n.walk(period) if isinstance(s, Slot))
                elsewhere = set(self.arguments)
                period = self._formula(period, self._owner("shift"), "period")
                self.arguments = elsewhere
                return replace(cyclic, period=period)
            case n.Pca(_, n.Expr() as axes, n.Expr() as center):
                owner = self._owner("pca")
                axes = self._formula(axes, owner, "axes", True)
                return replace(cyclic, axes=axes, center=self._formula(center, owner, "center", True))
        return cyclic

    def _component(self, node: n.Named) -> n.Named:
        """A component's keys do not depend on where it stands, so all its uses share them."""
        outer = self.table, self.owners, self._numbers, self._prefix
        self.table, self.owners, self._numbers, self._prefix = {}, set(), {}, node.name + "."
        keyed, own = replace(node, inner=self.node(node.inner)[0]), self.table
        self.table, self.owners, self._numbers, self._prefix = outer
        self._claim(node.name, keyed, node.span)
        for key, parameter in own.items():
            self._tie(key, parameter, key if is_named(key) else key.partition(".")[0], node.span)
        return keyed

    def _formula(self, formula: n.Expr, owner: str, role: str, held: bool = False) -> n.Expr:
        if isinstance(formula, n.RowFunction):
            self._claim(formula.name, formula, formula.span)
        if not isinstance(formula, Slot):
            return n.map_children(formula, lambda child: self._formula(child, owner, role, held))
        parameter = replace(formula.parameter, trainable=False) if held else formula.parameter
        if key := formula.name:
            self._claim(key, Parameter, formula.span)
            self.arguments.add(key)
        else:
            key = next(key for _, key in _numbered(f"{owner}.{role}") if key not in self.table)
            self.owners.add(owner)
        self._tie(key, parameter, key, formula.span)
        return n.Param(key, span=formula.span)

    def _owner(self, name: str) -> str:
        stem = self._prefix + name
        candidates = _numbered(stem, self._numbers.get(stem, 1))
        self._numbers[stem], owner = next(pair for pair in candidates if pair[1] not in self.owners)
        return owner

    def _claim(self, name: str, meaning: Any, span: Span | None) -> None:
        if self._meanings.setdefault(name, meaning) != meaning:
            raise _conflict(name, span)

    def _tie(self, key: str, new: Parameter, name: str, span: Span | None) -> None:
        """One use that is fixed or bounded makes the parameter so."""
        old = self.table.setdefault(key, new)
        if old is new:
            return
        if not old.same_value(new) or old.omitted != new.omitted:
            raise _conflict(name, span)
        bounds = [p.bounds for p in (old, new) if p.bounds]
        narrowest = (max(low for low, _ in bounds), min(high for _, high in bounds)) if bounds else None
        self.table[key] = replace(old, trainable=old.trainable and new.trainable, bounds=narrowest)
