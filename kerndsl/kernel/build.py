"""From text and bindings to a `Kernel`, or to the verdict on it."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any

from kerndsl import analysis
from kerndsl.errors import ParseError
from kerndsl.kernel.core import Kernel, common_schema, proved
from kerndsl.language import Expression, parse
from kerndsl.language import nodes as n


def kernel(expression: str | Kernel, /, **bindings: Any) -> Kernel:
    """Parse a kernel and prove it positive semidefinite.

    Bindings give names their values: numbers, arrays, kernels, or JAX functions of one input row.
    """
    if isinstance(expression, Kernel) and not bindings:
        return expression
    if isinstance(expression, str) and all(type(value) in (float, int) for value in bindings.values()):
        return _remembered(expression, **bindings)
    source = _source(expression, bindings)
    seeing_all = set(_outer_components(source.tree))
    return proved(source, common_schema([value for name, value in bindings.items() if name in seeing_all]))


def check(expression: str | Kernel, /, **bindings: Any) -> analysis.Verdict:
    """Whether a kernel is positive semidefinite: proved, refuted with a witness, or unknown."""
    return analysis.check(*_source(expression, bindings))


@functools.lru_cache(maxsize=512)
def _remembered(text: str, /, **bindings: float) -> Kernel:
    return proved(parse(text, bindings))


def _source(expression: str | Kernel, bindings: Mapping[str, Any]) -> Expression:
    if isinstance(expression, str):
        return parse(
            expression, {name: v.source if isinstance(v, Kernel) else v for name, v in bindings.items()}
        )
    if not isinstance(expression, Kernel):
        raise ParseError(
            f"a kernel is text or a Kernel, and this is a {type(expression).__name__}",
            'Write it as an expression, such as "RBF() + Linear()".',
        )
    if bindings:
        raise ParseError(
            "bindings are for text, and this is a Kernel", "Use its with_params to change values."
        )
    return expression.source


def _outer_components(node: n.Syntax) -> Iterator[str]:
    """The names of the components that see the data's own columns."""
    if isinstance(node, n.Named):
        yield node.name
    if not isinstance(node, n.Columns | n.Warp | n.Sphere):
        for child in n.children(node):
            yield from _outer_components(child)
