"""The REPL, fed from a pipe."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from kerndsl.app import console
from kerndsl.app.repl.commands import execute
from kerndsl.app.repl.session import Session
from kerndsl.app.syntax import unfinished
from kerndsl.errors import DataError


def play(session: Session, stream: BinaryIO) -> bool:
    """Run a script to its end, and tell whether every line worked."""
    worked = True
    try:
        for number, text in entries(io.TextIOWrapper(stream, encoding="utf-8-sig")):
            if not execute(session, text):
                console.say(f"  (at line {number} of the script)", stderr=True)
                worked = False
            if session.finished:
                break
    except UnicodeError:
        raise DataError("the script is not UTF-8 text", "Save it as UTF-8.") from None
    return worked


def entries(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Whole statements and commands, each with its first line's number."""
    start, pending, still_open = 1, list[str](), ""
    for number, line in enumerate(lines, 1):
        # A bracket left open must not swallow the commands after it.
        if pending and line.lstrip().startswith(":"):
            yield start, "".join(pending)
            pending, still_open = [], ""
        start = start if pending else number
        pending.append(line)
        if not (still_open := unfinished(still_open + line)):
            yield start, "".join(pending)
            pending = []
    if pending:
        yield start, "".join(pending)
