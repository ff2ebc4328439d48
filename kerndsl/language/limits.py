"""How large an expression may be. Anything beyond is refused before it costs time or stack."""

from __future__ import annotations

from kerndsl.errors import ParseError, Span
from kerndsl.language.nodes import Syntax, children

MAX_CHARACTERS = 500_000
MAX_TOKENS = 50_000
MAX_DEPTH = 64
MAX_NODES = 10_000
MAX_EXPONENT = 1_000
MAX_GROUP_ORDER = 100_000
MAX_SIZE = 10_000_000  # of a rank, a column position and the like


def too_deep(span: Span | None) -> ParseError:
    return ParseError(
        f"the expression is nested too deeply: the limit is {MAX_DEPTH} levels",
        "Flatten it. A sum or a product of kernels is one level, however long.",
        span,
    )


def too_large(span: Span | None) -> ParseError:
    return ParseError(
        f"the expression is too large: the limit is {MAX_NODES:,} kernels, operations and numbers",
        "A name counts in full wherever it is used. Use fewer terms.",
        span,
    )


class Meter:
    """Measures trees that share subtrees, in time linear in the distinct nodes."""

    def __init__(self) -> None:
        # Each entry keeps its node alive, so that no id is reused.
        self._seen: dict[int, tuple[Syntax, int, int]] = {}
        self._expanded = self._defaults = 0

    def count_expansion(self, formula: Syntax, span: Span) -> None:
        """A named formula is copied at each use, so its uses are limited over all statements together."""
        self._expanded += self.check(formula, span)[0] - 1
        if self._expanded > 2 * MAX_NODES:
            raise too_large(span)

    def count_defaults(self, count: int, span: Span) -> None:
        self._defaults += count
        if self._defaults > MAX_SIZE:
            cause = f"the omitted arguments hold too many numbers: the limit is {MAX_SIZE:,}"
            raise ParseError(cause, "Use smaller sizes.", span)

    def check(self, syntax: Syntax, span: Span | None = None, level: int = 1) -> tuple[int, int]:
        """The tree's size and depth with every name expanded, which must be within the limits."""
        if level > MAX_DEPTH:
            raise too_deep(span)
        if id(syntax) not in self._seen:
            below = [self.check(child, span, level + 1) for child in children(syntax)]
            size, depth = 1 + sum(s for s, _ in below), 1 + max((d for _, d in below), default=0)
            if depth > MAX_DEPTH:
                raise too_deep(span)
            if size > MAX_NODES:
                raise too_large(span)
            self._seen[id(syntax)] = syntax, size, depth
        return self._seen[id(syntax)][1:]
