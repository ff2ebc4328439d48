"""Identities that bring a kernel into a form for which more backends apply.

They read the tree alone, and each new argument is a formula of the old ones, so values, gradients and the
table of parameters stay as they are. A rewrite never reaches across a name or a pin.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from kerndsl.analysis.facts import argument, builtin_name
from kerndsl.catalog import CATALOG
from kerndsl.language import nodes as n

Note = Callable[[str], None]

_HALF_INTEGER = {0.5: "Matern12", 1.5: "Matern32", 2.5: "Matern52"}


def _op(name: str, *operands: n.Expr | float) -> n.Expr:
    return n.Call(name, tuple(v if isinstance(v, n.Expr) else n.Number(float(v)) for v in operands))


def _name(node: n.Node) -> str | None:
    return builtin_name(node.entry) if isinstance(node, n.Base) else None


def _with(base: n.Base, **changes: n.Expr) -> n.Base:
    pairs = zip(base.entry.arguments, base.arguments, strict=True)
    return replace(base, arguments=tuple(changes.get(spec.name, old) for spec, old in pairs))


def _base_power(base: n.Base, p: float) -> n.Base | None:
    """The base kernel that is this one to the power p > 0."""
    match _name(base):
        case "RBF" | "Periodic":
            return _with(base, lengthscale=_op("*", argument(base, "lengthscale"), p**-0.5))
        case "Matern12":
            return _with(base, lengthscale=_op("/", argument(base, "lengthscale"), p))
        case "RationalQuadratic":
            lengthscale = _op("*", argument(base, "lengthscale"), p**-0.5)
            return _with(base, lengthscale=lengthscale, alpha=_op("*", argument(base, "alpha"), p))
        case "Constant":
            return _with(base, value=_op("^", argument(base, "value"), p))
        case "White" | "Categorical":
            return base
    return None


def _power(node: n.Node, p: float, note: Note) -> n.Node | None:
    """The proved kernel `node` to the power p > 0, if some part of it takes the power in."""
    match node:
        case n.Base(entry) if (raised := _base_power(node, p)) is not None:
            note(f"{entry.name}^{p:g} is one {entry.name}")
            return raised
        case n.Scale(inner, factor) if (inside := _power(inner, p, note)) is not None:
            return replace(node, inner=inside, factor=_op("^", factor, p))
        case n.Columns(inner) | n.Warp(inner) | n.Sphere(inner) if (
            inside := _power(inner, p, note)
        ) is not None:
            return replace(node, inner=inside)
        case n.Rescaling(formula) if float(p).is_integer():
            note("a power of a Rescaling is one Rescaling")
            return replace(node, formula=_op("^", formula, p))
        case n.Rescaling(n.Call("exp", (exponent,))):
            note("a power of a Rescaling is one Rescaling")
            return replace(node, formula=_op("exp", _op("*", p, exponent)))
        case n.Power(inner, q) if q > 0:
            return _power(inner, p * q, note)
        case n.Product(factors):
            powers = [_power(factor, p, note) for factor in factors]
            if any(powers):
                parts = (new or n.Power(old, p) for new, old in zip(powers, factors, strict=True))
                return replace(node, factors=tuple(parts))
    return None


def _rbf_within(node: n.Node) -> tuple[Any, n.Base, list[n.Expr]] | None:
    """For an RBF under scales and selections: the selections, the RBF and the scales."""
    match node:
        case n.Base() if _name(node) == "RBF":
            return (), node, []
        case n.Scale(inner, factor) if found := _rbf_within(inner):
            return found[0], found[1], [factor, *found[2]]
        case n.Columns(inner, selection) if found := _rbf_within(inner):
            return (selection, *found[0]), found[1], found[2]
    return None


def _merge_rbfs(product: n.Product, note: Note) -> n.Node:
    """Precisions add: RBF(a) RBF(b) = RBF((a⁻² + b⁻²)^-½)."""
    groups: dict[Any, list[tuple[int, n.Base, list[n.Expr]]]] = {}
    for index, factor in enumerate(product.factors):
        if found := _rbf_within(factor):
            groups.setdefault(found[0], []).append((index, *found[1:]))
    factors = dict(enumerate(product.factors))
    for selections, members in groups.items():
        if len(members) > 1:
            note(f"a product of {len(members)} RBFs on the same columns is one RBF")
            precision = _total("+", [_op("^", argument(base, "lengthscale"), -2) for _, base, _ in members])
            merged: n.Node = _with(members[0][1], lengthscale=_op("^", precision, -0.5))
            merged = functools.reduce(n.Columns, reversed(selections), merged)
            if scales := [scale for _, _, own in members for scale in own]:
                merged = n.Scale(merged, _total("*", scales))
            for index, _, _ in members[1:]:
                del factors[index]
            factors[members[0][0]] = merged
    kept = tuple(factors.values())
    return kept[0] if len(kept) == 1 else replace(product, factors=kept)


def _total(name: str, operands: list[n.Expr]) -> n.Expr:
    """A balanced tree of one operator, which stays shallow for a long product."""
    half = len(operands) // 2
    return _op(name, _total(name, operands[:half]), _total(name, operands[half:])) if half else operands[0]


def _simplify(syntax: Any, note: Note) -> Any:
    # The identities for powers need each factor to be valid by itself, which an assumption does not say.
    if not isinstance(syntax, n.Node) or isinstance(syntax, n.AssumePSD):
        return syntax
    node = n.map_children(syntax, lambda child: _simplify(child, note))
    match node:
        case n.Base() if _name(node) == "Matern" and (name := _HALF_INTEGER.get(node.structure["nu"])):
            note(f"Matern with nu = {node.structure['nu']:g} is {name}")
            return replace(node, entry=CATALOG[name], arguments=(argument(node, "lengthscale"),))
        case n.Power(inner, 1):
            note("a power of 1 is dropped")
            return inner
        case n.Power(inner, p) if p > 0 and (raised := _power(inner, p, note)) is not None:
            return raised
        case n.Product(factors):
            nested = (factor.factors if isinstance(factor, n.Product) else (factor,) for factor in factors)
            return _merge_rbfs(replace(node, factors=tuple(part for parts in nested for part in parts)), note)
    return node


@functools.lru_cache(maxsize=4096)
def _rewritten(tree: n.Node) -> tuple[n.Node, tuple[str, ...]]:
    notes: dict[str, None] = {}
    return _simplify(tree, notes.setdefault), tuple(notes)


def rewrite(tree: n.Node) -> tuple[n.Node, tuple[str, ...]]:
    """An equal kernel that is easier to plan (or `tree` itself), and a note on each identity used."""
    simpler, notes = _rewritten(tree)
    return simpler if notes else tree, notes
