"""Text to untyped phrases, by the Lark grammar."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kerndsl.errors import ParseError, Span
from kerndsl.language.limits import MAX_CHARACTERS, MAX_DEPTH, MAX_TOKENS, too_deep

if TYPE_CHECKING:
    from lark import Lark, Token

_OPERATORS = frozenset({"PLUS_MINUS", "TIMES_DIVIDE", "POWER"})
_CLOSERS = {"(": ")", "[": "]"}
# Text may nest a little deeper than the tree that it makes, as in `fixed([-2 * year])`.
_MAX_TEXT_DEPTH = MAX_DEPTH + 8


@dataclass(frozen=True, slots=True)
class Phrase:
    """One use of a grammar rule: its name, its tokens' text and the phrases within it."""

    kind: str
    words: tuple[str, ...]
    parts: tuple[Any, ...]
    span: Span


@functools.lru_cache(maxsize=256)
def statements(text: str) -> tuple[Phrase, ...]:
    """The text's statements, of which there is at least one."""
    from lark import UnexpectedCharacters, UnexpectedToken

    if len(text) > MAX_CHARACTERS:
        raise ParseError(
            f"the expression is too long: {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}",
            "Pass large arrays as bindings.",
        )
    try:
        tokens = list(_join_lines(_limited(_lark().lex(text), text), text))
    except UnexpectedCharacters as error:
        at = error.pos_in_stream or 0
        remedy = "Close the quotes on the same line." if text[at] in "'\"" else "The operators are + - * / ^."
        raise ParseError(f"unexpected character {text[at]!r}", remedy, Span(text, at, at + 1)) from None
    if not tokens:
        raise ParseError("the expression is empty", "Write a kernel, such as RBF().")
    parser = _lark().parse_interactive()
    try:
        for token in tokens:
            parser.feed_token(token)
        tree = parser.feed_eof(tokens[-1])
    except UnexpectedToken as error:
        raise _unexpected(error.token, error.expected, text) from None
    return tuple(_phrase(statement, text, 1) for statement in tree.children)


def unquote(string: str) -> str:
    return re.sub(r"\\(.)", lambda match: "\n" if match[1] == "n" else match[1], string[1:-1])


def quote(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", "\\n") + '"'


@functools.cache
def _lark() -> Lark:
    from lark import Lark

    package = Path(__file__).resolve().parent.parent
    # A wheel holds the grammar inside the package, and a checkout beside it.
    inside, beside = (folder / "grammar" / "kernel.lark" for folder in (package, package.parent))
    grammar = (inside if inside.exists() else beside).read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr", lexer="basic", maybe_placeholders=True)


def _span(token: Any, text: str) -> Span:
    return Span(text, token.start_pos, token.end_pos)


def _limited(tokens: Iterable[Token], text: str) -> Iterator[Token]:
    for count, token in enumerate(tokens):
        if count == MAX_TOKENS:
            raise ParseError(
                f"the expression is too long: the limit is {MAX_TOKENS:,} names, numbers and signs",
                "Pass large arrays as bindings.",
                _span(token, text),
            )
        yield token


def _join_lines(tokens: Iterable[Token], text: str) -> Iterator[Token]:
    """Keep only the separators that end a statement, and match the brackets."""
    opened: list[Token] = []
    previous = separator = None
    for token in tokens:
        if token.type == "_END":
            continues = opened or (previous and (previous.type in _OPERATORS or previous.type == "EQUALS"))
            if previous and (token == ";" or not (continues or separator)):
                separator = token
            continue
        if separator and (separator == ";" or token.type not in _OPERATORS):
            yield separator
        if token in _CLOSERS:
            opened.append(token)
            if len(opened) > _MAX_TEXT_DEPTH:
                raise too_deep(_span(token, text))
        elif token in _CLOSERS.values() and (not opened or _CLOSERS[opened.pop()] != token):
            raise ParseError(f"this '{token}' closes nothing", "Check the brackets.", _span(token, text))
        previous, separator = token, None
        yield token
    if opened:
        last = opened[-1]
        raise ParseError(f"this '{last}' is never closed", f"Add a '{_CLOSERS[last]}'.", _span(last, text))


def _unexpected(token: Token, expected: set[str], text: str) -> ParseError:
    if token.type == "$END":
        cause = "the expression ends too early"
    else:
        cause = "the statement ends too early" if token.type == "_END" else f"unexpected '{token}'"
    if "NUMBER" in expected:
        remedy = "A kernel, a number or a name is missing here."
    elif token.type == "COMMA":
        remedy = "Write a list in square brackets, and join kernels with + or *."
    elif token.type == "EQUALS":
        remedy = "Only a name can be given a value."
    else:
        remedy = "An operator such as * or +, or a comma, is missing before it."
    return ParseError(cause, remedy, _span(token, text))


def _phrase(tree: Any, text: str, level: int) -> Phrase:
    words, spans, parts = [], [], list[Any]()
    for child in tree.children:
        if isinstance(child, str):
            words.append(str(child))
            spans.append(_span(child, text))
        elif child is None:
            parts.append(None)
        elif level > _MAX_TEXT_DEPTH:
            token = next(token for token in tree.children if isinstance(token, str))
            raise too_deep(_span(token, text))
        else:
            parts.append(_phrase(child, text, level + (tree.data not in ("group", "keyword"))))
            spans.append(parts[-1].span)
    span = Span(text, spans[0].start, spans[-1].end)
    if tree.data == "group":
        inner = parts[0]
        return Phrase(inner.kind, inner.words, inner.parts, span)
    return Phrase(str(tree.data), tuple(words), tuple(parts), span)
