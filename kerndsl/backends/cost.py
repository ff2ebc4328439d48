"""The constants of the cost model. They are fixed, not timed live, so the same call gives the same plan."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

from kerndsl.codegen import maps
from kerndsl.language import nodes as n

FLOPS = 1.2e11  # of a matrix product
AFFORDABLE = 1e12 / FLOPS  # seconds that one evaluation may take when the user has not asked for more
BANDWIDTH = 2e10  # bytes a second, of a product with a vector
DISPATCH = 8e-5  # seconds for one small compiled call and the Python around it


@dataclass(frozen=True)
class Cost:
    seconds: float
    bytes: float


@functools.lru_cache(maxsize=1024)
def entry_seconds(node: n.Syntax, columns: int) -> float:
    """The time to evaluate the kernel on one pair of points."""
    match node:
        case n.Base(entry):
            return (0.4 + 0.05 * min(columns, 16 + columns / 4)) * 1e-9 if entry.reads == "numbers" else 1e-10
        case n.Columns(inner, selection):
            return entry_seconds(inner, len(selection))
        case n.Diff(inner):
            return 3 * entry_seconds(inner, columns)
        case n.Harmonic(inner, cyclic, part) if part is not None:
            return math.prod(maps.orders(cyclic)) * entry_seconds(inner, columns)
    return 5e-11 + sum(
        entry_seconds(child, columns) for child in n.children(node) if isinstance(child, n.Node)
    )
