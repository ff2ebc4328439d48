"""`kerndsl repl`: definitions, expressions and commands, from a terminal or a script."""

from __future__ import annotations

import sys

from kerndsl.app.repl.session import Session


def run() -> int:
    """The exit status: for a script, 1 if any line failed."""
    session = Session()
    if sys.stdin.isatty():
        from kerndsl.app.repl.terminal import converse

        converse(session)
        return 0
    from kerndsl.app.repl.script import play

    return int(not play(session, sys.stdin.buffer))
