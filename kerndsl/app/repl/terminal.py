"""The REPL at a terminal: completion, colours and history."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.lexers import Lexer

import kerndsl
from kerndsl.app import console
from kerndsl.app.paths import private_folder
from kerndsl.app.repl.commands import COMMANDS, KEYS, PLOTS, execute
from kerndsl.app.repl.script import entries
from kerndsl.app.repl.session import Session
from kerndsl.app.syntax import CONSTANTS, coloured, unfinished
from kerndsl.catalog import CATALOG
from kerndsl.language.constructs import CONSTRUCTS
from kerndsl.language.functions import FUNCTIONS
from kerndsl.language.phrases import quote


class _Colours(Lexer):
    def lex_document(self, document: Document) -> Callable[[int], StyleAndTextTuples]:
        return lambda number: [
            (colour and f"ansi{colour.replace('_', '')}", part)
            for colour, part in coloured(document.lines[number])
        ]


class Names(Completer):
    def __init__(self, session: Session) -> None:
        self.session = session

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        before = document.text_before_cursor.lstrip()
        if path := re.fullmatch(r":(?:load|save)\s+(\S*)", before):
            yield from PathCompleter(expanduser=True).get_completions(Document(path[1]), complete_event)
            return
        word = re.findall(r"^:\w*$|\w*$", before)[0]
        for name, about in self._candidates(before.removesuffix(word) if word else before, word).items():
            if name.lstrip('"').lower().startswith(word.lower()):
                yield Completion(name, -len(word), display_meta=about)

    def _candidates(self, before: str, word: str) -> dict[str, str]:
        """What may stand here, each with a few words about it."""
        if word.startswith(":"):
            return {name: command.action.__doc__ or "" for name, command in COMMANDS.items()}
        if before.split() == [":set"]:
            return dict.fromkeys(KEYS, "")
        if before.startswith((":set", ":load")) or re.search(r"[\w)\]]\[[^\]]*$", before):
            columns = [name for name in self.session.columns if name.isprintable()]
            return {name if name.isidentifier() else quote(name): "column" for name in columns}
        return {
            **dict.fromkeys(PLOTS if before.split() == [":plot"] else (), ""),
            **dict.fromkeys(self.session.definitions.names(), "defined here"),
            **{name: f"({', '.join(a.name for a in entry.arguments)})" for name, entry in CATALOG.items()},
            **dict.fromkeys([*CONSTRUCTS, *FUNCTIONS, *CONSTANTS], ""),
        }


def _history() -> History:
    folder = private_folder("XDG_STATE_HOME", ".local/state")
    return FileHistory(folder / "history") if folder else InMemoryHistory()


def _keys() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter")
    def _(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        # An empty line ends a statement whatever is open, so that its error can be shown.
        if unfinished(buffer.text) and buffer.document.lines[-1].strip():
            buffer.newline(copy_margin=False)
        else:
            buffer.validate_and_handle()

    return keys


def converse(session: Session) -> None:
    prompt: PromptSession[str] = PromptSession(
        [("bold", "kd> ")],
        lexer=_Colours(),
        completer=Names(session),
        complete_while_typing=False,
        history=_history(),
        key_bindings=_keys(),
        multiline=True,
        prompt_continuation="... ",
    )
    console.say(f"kerndsl {kerndsl.__version__}. Tab completes, :help lists the commands, and Ctrl-D leaves.")
    while not session.finished:
        try:
            # Pasted text may hold several statements and commands.
            for _, text in entries(prompt.prompt().splitlines(keepends=True)):
                execute(session, text)
        except KeyboardInterrupt:
            console.say("Interrupted.", stderr=True)
        except EOFError:
            return
