"""A kernel as a sum of terms, each of which is PSD and can have its own backend."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass

from kerndsl.backends.base import Group, Term
from kerndsl.codegen.frame import OPENING, peel
from kerndsl.language import nodes as n


@dataclass(frozen=True)
class Terms:
    """The terms that the planner is free to place, the pinned groups, and the terms that are only `White`."""

    free: tuple[Term, ...]
    pinned: tuple[Group, ...]
    white: tuple[Term, ...]

    @property
    def all(self) -> list[Term]:
        return [*self.free, *self.white, *(term for group in self.pinned for term in group.terms)]

    @property
    def with_white(self) -> tuple[n.Node, ...]:
        """The terms that add to the diagonal."""
        nodes = [term.node for term in (*self.free, *self.white)] + [group.node for group in self.pinned]
        return tuple(filter(n.has_white, nodes))


@functools.lru_cache(maxsize=1024)
def is_white(node: n.Node) -> bool:
    """Whether the kernel is 0 between any two different rows, so that it only adds to the diagonal."""
    match node:
        case n.Base(entry):
            return entry.reads == "rows"
        case n.Sum(terms):
            return all(map(is_white, terms))
        case n.Product(factors):
            return any(map(is_white, factors))
        case n.Power(inner, exponent):
            return exponent > 0 and is_white(inner)
        case n.Wrapper(inner) if not isinstance(node, n.Series):
            return is_white(inner)
    return False


def _has_arrays(pin: n.Pin) -> bool:
    return isinstance(pin.landmarks, n.Param) or pin.frequencies is not None


@functools.lru_cache(maxsize=256)
def split(tree: n.Node) -> Terms:
    """Distribute scales, rescalings and input maps over sums."""
    index, pinned = itertools.count(), list[Group]()

    def visit(node: n.Node, framed: Callable[[n.Node], n.Node], names: tuple[str, ...]) -> list[Term]:
        match node:
            case n.Sum(terms):
                return [found for term in terms for found in visit(term, framed, names)]
            case n.Named(inner, name):
                return visit(inner, framed, (*names, name))
            case n.Pin(inner) if not _has_arrays(node) and (layer := peel(inner)):
                # With no arrays that refer to its inputs, a pin can move inside a frame.
                return visit(layer[0](dataclasses.replace(node, inner=layer[1])), framed, names)
            case n.Pin(n.Named(inner, name)):
                return visit(dataclasses.replace(node, inner=inner), framed, (*names, name))
            case n.Pin(inner):
                if own := visit(inner, lambda core: core, names):
                    pinned.append(Group(tuple(own), framed(OPENING), node))
                return []
        if layer := peel(node):
            return visit(layer[1], lambda core: framed(layer[0](core)), names)
        return [Term(next(index), framed(node), names)]

    loose = visit(tree, lambda core: core, ())
    free = tuple(term for term in loose if not is_white(term.node))
    if not (free or pinned):
        return Terms(tuple(loose), (), ())
    return Terms(free, tuple(pinned), tuple(term for term in loose if is_white(term.node)))
