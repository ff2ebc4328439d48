"""The terms of a kernel's sum by name: the user's own names, or ones made from what a term holds."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from kerndsl.analysis import check
from kerndsl.codegen.frame import fill
from kerndsl.errors import DataError
from kerndsl.kernel import Kernel
from kerndsl.language import nodes as n
from kerndsl.language.scope import suggestion
from kerndsl.planner.terms import Terms, is_white

_WRAPPERS = {n.Warp: "warp", n.Sphere: "sphere", n.Normalize: "normalize", n.Diff: "diff", n.Series: "series"}


class _Part(NamedTuple):
    """The least that has a posterior of its own, with all that surrounds it in the expression."""

    indices: tuple[int, ...]
    node: n.Node
    names: tuple[str, ...]


def _parts(terms: Terms) -> list[_Part]:
    parts = [_Part((term.index,), term.node, term.names) for term in (*terms.free, *terms.white)]
    for group in terms.pinned:
        if group.pin and group.pin.frequencies:  # the terms share each feature, so they cannot be told apart
            shared = tuple(name for name in group.terms[0].names if all(name in t.names for t in group.terms))
            parts.append(_Part(tuple(term.index for term in group.terms), group.node, shared))
        else:
            parts += [_Part((term.index,), fill(group.frame, term.node), term.names) for term in group.terms]
    return sorted(parts, key=lambda part: part.indices)


def label(node: n.Node, columns: Sequence[str] | None) -> str:
    """A term without its numbers, so that its name does not depend on a fit: `RBF[date]*Periodic[date]`."""

    def factor(part: n.Node) -> str:
        text = label(part, columns)
        return f"({text})" if "+" in text else text

    match node:
        case n.Base(entry):
            return entry.name
        case n.Named(_, name):
            return name
        case n.Sum(terms):
            return "+".join(label(term, columns) for term in terms)
        case n.Product(factors):
            return "*".join(map(factor, factors))
        case n.Columns(inner, selection):
            chosen = [columns[i] if columns and isinstance(i, int) else str(i) for i in selection]
            text = label(inner, chosen)
            return f"{f'({text})' if '+' in text or '*' in text else text}[{','.join(chosen)}]"
        case n.Power(inner, exponent):
            return f"{factor(inner)}^{exponent:g}"
        case n.Wrapper(inner) if type(node) in _WRAPPERS:
            seen = None if isinstance(node, n.Warp | n.Sphere) else columns
            return f"{_WRAPPERS[type(node)]}({label(inner, seen)})"
        case n.Wrapper(inner):
            return label(inner, columns)
    return type(node).__name__


class Components:
    """`top` maps the top-level components, which sum to the process, to their terms. `White` is not one."""

    def __init__(self, kernel: Kernel, terms: Terms) -> None:
        self._kernel, self._parts = kernel, _parts(terms)
        self._named: dict[str, list[int]] = {}
        for part in self._parts:
            for name in part.names:
                self._named.setdefault(name, []).extend(part.indices)
        self.top: dict[str, list[int]] = {}
        depth, columns = self._shared_depth(), kernel.schema.names if kernel.schema else None
        for part in self._parts:
            if is_white(part.node):
                continue
            name = part.names[depth] if len(part.names) > depth else self._unused(label(part.node, columns))
            self.top.setdefault(name, []).extend(part.indices)

    def _shared_depth(self) -> int:
        """How many names stand for a whole sum of named terms, as `k` does in `k = trend + seasonal`."""
        names, depth = [part.names for part in self._parts], 0
        while len({own[depth : depth + 1] for own in names}) == 1 < len({own[depth:] for own in names}):
            depth += 1
        return depth

    def _unused(self, stem: str) -> str:
        candidates = itertools.chain([stem], (f"{stem}_{i}" for i in itertools.count(2)))
        return next(name for name in candidates if name not in self.top and name not in self._named)

    def indices(self, component: str, others: Sequence[str] = ()) -> list[int]:
        """The terms of a component at any depth. `others` are names that the caller would have taken too."""
        known = self._named | self.top
        if isinstance(component, str) and component in known:
            return known[component]
        names = [*self.top, *(name for name in self._named if name not in self.top), *others]
        if isinstance(component, str) and component in self._kernel.components:
            cause = f"{component!r} is not a term of the kernel's sum, so it has no posterior of its own"
            raise DataError(cause, f"The components are {', '.join(names)}.")
        remedy = suggestion(str(component), names) + f"The components are {', '.join(names)}."
        raise DataError(f"the kernel has no component {component!r}", remedy)

    def require_smooth(self, column: int, width: int, indices: Sequence[int] | None = None) -> None:
        """Raise unless these terms, or all, have a mean-square derivative along the column."""
        for part in self._parts:
            if is_white(part.node) or (indices is not None and part.indices[0] not in indices):
                continue
            if check(n.Diff(part.node, column), self._kernel.parameters, width).status != "proved":
                raise DataError(
                    f"the term {label(part.node, None)} is not proved to have a derivative along this column",
                    "Use a smoother kernel, such as Matern52 or RBF, or ask for a smooth component.",
                )
