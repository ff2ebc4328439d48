"""Everything that reaches the terminal. Results go to standard output, and all else to standard error."""

from __future__ import annotations

import json
import math
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from kerndsl.analysis import Verdict
from kerndsl.app import cache
from kerndsl.app.syntax import coloured
from kerndsl.errors import KernelError

# What goes wrong through no fault of the program's.
MISTAKES = (KernelError, OSError, MemoryError)
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_LOG_SECONDS = 10  # between lines of progress, where there is no terminal to draw a bar on


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def harmless(text: str) -> str:
    """Text from a file, with anything that a terminal would obey spelled out."""
    return _CONTROLS.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def styled(text: str, style: str = "") -> Text:
    return Text(harmless(text), style)


def code(text: str) -> Text:
    """Kernel text in colour."""
    lines = harmless(text).split("\n")
    return Text("\n").join(Text.assemble(*((part, hue) for hue, part in coloured(line))) for line in lines)


def _console(stderr: bool) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def say(text: str | Text = "", stderr: bool = False) -> None:
    _console(stderr).print(styled(text) if isinstance(text, str) else text)


def section(title: str, body: str | Text) -> None:
    lines = (styled(body) if isinstance(body, str) else body).split()
    say(Text("\n").join([styled(title, "bold"), *(Text("  ") + line for line in lines), Text()]))


def aligned(rows: Sequence[Sequence[str | Text]], right: Sequence[int] = ()) -> Text:
    """Rows as columns of text. No cell is ever cut or wrapped."""
    cells = [[styled(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    widths = [max(cell_len(cell.plain) for cell in column) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        for index, (cell, width) in enumerate(zip(row, widths, strict=True)):
            cell.align("right" if index in right else "left", width)
        lines.append(line := Text("  ").join(row))
        line.rstrip()
    return Text("\n").join(lines)


def say_table(text: str) -> None:
    """A table for another program is UTF-8 and whole, whatever the locale."""
    if sys.stdout.isatty():
        sys.stdout.write(harmless(text))
    else:
        sys.stdout.buffer.write(text.encode())
    sys.stdout.flush()


def say_json(result: Mapping[str, Any]) -> None:
    sys.stdout.write(json.dumps(_plain(result), allow_nan=False) + "\n")


def _plain(value: Any) -> Any:
    match value:
        case Mapping():
            return {key: _plain(item) for key, item in value.items()}
        case list() | tuple():
            return list(map(_plain, value))
        case np.ndarray() | np.generic():
            return _plain(value.tolist())
        case float() if not math.isfinite(value):
            return None
    return value


def warn(message: str) -> None:
    say(Text.assemble(("warning: ", "bold yellow"), styled(message)), stderr=True)


def message_of(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return "there is not enough memory\n  Use fewer rows, or set a smaller memory under [model]."
    return str(error) if isinstance(error, MISTAKES) else f"{type(error).__name__}: {error}"


def complain(error: BaseException) -> None:
    say(Text.assemble(("error: ", "bold red"), styled(message_of(error))), stderr=True)


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Show Python's warnings as one line each, without the source that raised them."""

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if not cache.absorbs(str(message)):
            warn(str(message))

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield


@contextmanager
def progress(title: str, total: int | None = None) -> Iterator[Callable[[str, int], None]]:
    """A bar that vanishes when the work ends. The function takes a status and the amount done."""
    console = _console(stderr=True)
    if not console.is_interactive:
        last = time.monotonic()

        def log(status: str, done: int) -> None:
            nonlocal last
            if time.monotonic() - last > _LOG_SECONDS:
                last = time.monotonic()
                say(f"{title}: {status}", stderr=True)

        yield log
        return

    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn(title), BarColumn(16), TimeElapsedColumn(), TextColumn("{task.description}")
    with Progress(
        *columns, console=console, transient=True, refresh_per_second=5, redirect_stdout=False
    ) as bar:
        task = bar.add_task("", total=total)
        yield lambda status, done: bar.update(task, description=status, completed=done)


def show_verdict(verdict: Verdict) -> None:
    text = styled(str(verdict))
    colour = {"proved": "green", "refuted": "red", "unknown": "yellow"}[verdict.status]
    text.stylize(f"bold {colour}", 0, len(verdict.status))
    say(text)
