"""The top-level terms of a kernel, and the parameters that set their sizes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kerndsl.codegen import Covariance
from kerndsl.kernel import Kernel, dense
from kerndsl.language import nodes as n
from kerndsl.language.arithmetic import value_of
from kerndsl.language.settle import settle
from kerndsl.language.slots import literal, with_slots

# Wrappers that distribute over a sum.
_LINEAR = n.Named | n.Columns | n.Warp | n.Sphere | n.Pin | n.Harmonic | n.Diff


def _variances(base: n.Base) -> list[n.Expr]:
    pairs = zip(base.entry.arguments, base.arguments, strict=True)
    return [formula for argument, formula in pairs if argument.role == "variance"]


def has_scale(node: n.Node) -> bool:
    match node:
        case n.Scale():
            return True
        case n.Base():
            return bool(_variances(node))
        case n.Sum(terms):
            return all(map(has_scale, terms))
        case n.Product(factors):
            return any(map(has_scale, factors))
        case n.Wrapper(inner) if not isinstance(node, n.Series | n.Normalize):
            return has_scale(inner)
    return False


def with_scales(kernel: Kernel) -> Kernel:
    """The kernel with a scale, marked as omitted, on each top-level term that has none."""
    tree = with_slots(*kernel.source)
    uses = Counter(part.name for part in n.walk(tree) if isinstance(part, n.Named))

    def opens(node: n.Node) -> bool:
        """Whether the scale belongs further in. A component with several uses must stay the same in all."""
        if isinstance(node, n.Named):
            return uses[node.name] == 1
        return isinstance(node, n.Sum) or (isinstance(node, _LINEAR) and opens(node.inner))

    def visit(node: n.Node) -> n.Node:
        if has_scale(node):
            return node
        if not opens(node):
            return n.Scale(node, literal(1.0, omitted=True), span=node.span)
        return n.map_children(node, lambda child: visit(child) if isinstance(child, n.Node) else child)

    return kernel if has_scale(tree) else Kernel(settle(visit(tree)), kernel.schema)


def terms(node: n.Node) -> Iterator[n.Node]:
    """The top-level terms, each inside the wrappers that stand around it."""
    match node:
        case n.Sum(parts):
            for part in parts:
                yield from terms(part)
        case n.Wrapper(inner) if isinstance(node, _LINEAR):
            yield from (replace(node, inner=term) for term in terms(inner))
        case _:
            yield node


def amplitudes(node: n.Node, kernel: Kernel) -> list[str] | None:
    """Trainable parameters such that multiplying them all by c multiplies the node by c, if there are any."""

    def own(formulas: list[n.Expr]) -> list[str]:
        return [f.key for f in formulas if isinstance(f, n.Param) and kernel.parameters[f.key].trainable]

    match node:
        case n.Base():
            return own(_variances(node)) or None
        case n.Scale(inner, factor):
            return own([factor]) or amplitudes(inner, kernel)
        case n.Sum(parts):
            found = [amplitudes(part, kernel) for part in parts]
            return [key for keys in found for key in keys or ()] if all(found) else None
        case n.Product(factors):
            return next(filter(None, (amplitudes(factor, kernel) for factor in factors)), None)
        case n.Wrapper(inner) if isinstance(node, _LINEAR | n.AssumePSD):
            return amplitudes(inner, kernel)
    return None


def overall_amplitudes(kernel: Kernel) -> set[str]:
    """The amplitudes of the whole kernel; none, if one of them has some other use too."""
    found = Counter(amplitudes(kernel.tree, kernel))
    uses = Counter(part.key for part in n.walk(kernel.tree) if isinstance(part, n.Param))
    return set(found) if all(uses[key] == count for key, count in found.items()) else set()


def mean_variance(term: n.Node, table: dict[str, np.ndarray], points: np.ndarray) -> float:
    """The mean of k(x, x). Most kernels have it in closed form, which saves a compilation."""

    def constant(node: n.Node) -> float:
        match node:
            case n.Base(entry) if entry.constant_variance:
                return float(next((value_of(f, table) for f in _variances(node)), entry.variance))
            case n.Scale(inner, factor):
                return float(value_of(factor, table)) * constant(inner)
            case n.Sum(parts):
                return sum(map(constant, parts))
            case n.Product(factors):
                return math.prod(map(constant, factors))
            case n.Named() | n.Columns() | n.Warp() | n.Sphere() | n.Pin() | n.Harmonic(part=None):
                return constant(node.inner)
        return math.nan

    if math.isfinite(known := constant(term)):
        return known
    return float(dense.diagonal(Covariance.of(term, table), points[:: -(-len(points) // 256)]).mean())
