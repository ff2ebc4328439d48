"""Where a backend pin may stand: on a whole additive term."""

from __future__ import annotations

from kerndsl.errors import ParseError
from kerndsl.language import nodes as n

_PLACES = {
    n.Product: "a product of kernels",
    n.Power: "a power",
    n.Series: "a power series",
    n.Normalize: "normalize",
    n.Diff: "diff",
    n.Harmonic: "hkd",
    n.Pin: "another pin",
}


def check_placement(node: n.Node, inside: str | None = None) -> None:
    if isinstance(node, n.Pin) and inside:
        raise ParseError(
            f"the pin {node.backend}(...) cannot stand inside {inside}",
            "Put one pin around the whole term. Scales, Rescaling, columns and warps may stay outside it.",
            node.span,
        )
    if not (isinstance(node, n.Product) and sum(not _only_rescales(f) for f in node.factors) <= 1):
        inside = inside or _PLACES.get(type(node))
    for child in n.children(node):
        if isinstance(child, n.Node):
            check_placement(child, inside)


def _only_rescales(node: n.Node) -> bool:
    match node:
        case n.Named() | n.Scale() | n.Columns() | n.Warp() | n.Sphere():
            return _only_rescales(node.inner)
        case n.Product(factors):
            return all(map(_only_rescales, factors))
    return isinstance(node, n.Rescaling)
