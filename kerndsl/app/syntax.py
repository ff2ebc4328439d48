"""The colours of kernel text, for the terminal's output and the REPL's input alike."""

from __future__ import annotations

import re
from collections.abc import Iterator

from kerndsl.catalog import CATALOG
from kerndsl.language.constructs import CONSTRUCTS
from kerndsl.language.functions import FUNCTIONS
from kerndsl.language.units import DAYS

CONSTANTS = (*DAYS, "pi", "ard")
_TAKE_KERNELS = (":check", ":explain", ":fit")
_TOKEN = re.compile(
    r"""(?P<comment>\#.*)|(?P<string>"(?:[^"\\]|\\.)*"?|'(?:[^'\\]|\\.)*'?)|(?P<command>^\s*:\w*)"""
    r"|(?P<name>[^\W\d][\w.]*)|(?P<number>(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)|\s+|.",
)
# Names of the terminal's own colours, which suit both dark and light backgrounds.
_COLOURS = {"string": "green", "command": "blue", "number": "magenta", "comment": "bright_black"}


def coloured(line: str) -> Iterator[tuple[str, str]]:
    """The pieces of a line, each after its colour or an empty string."""
    for token in _TOKEN.finditer(line):
        if token[0] in CATALOG:
            yield "cyan", token[0]
        elif token[0] in CONSTRUCTS or token[0] in FUNCTIONS:
            yield "blue", token[0]
        else:
            yield _COLOURS.get("number" if token[0] in CONSTANTS else token.lastgroup or "", ""), token[0]


def unfinished(text: str) -> str:
    """What makes a statement go on: its open brackets and its last operator. Empty if it is whole."""
    if text.lstrip().startswith(":") and not text.lstrip().startswith(_TAKE_KERNELS):
        return ""
    tokens = [t[0] for t in _TOKEN.finditer(text) if t.lastgroup != "comment" and t[0].strip()]
    depth = sum((token in ("(", "[")) - (token in (")", "]")) for token in tokens)
    return "(" * depth + "".join(token for token in tokens[-1:] if token in "+-*/^=")
