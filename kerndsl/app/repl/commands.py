"""The REPL's commands. A new one is a function under `@command`, whose docstring is its help."""

from __future__ import annotations

import itertools
import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import kerndsl
from kerndsl.app import console, documents, fitting
from kerndsl.app.families import FAMILIES
from kerndsl.app.paths import IMAGES, local, writable
from kerndsl.app.repl.definitions import Definitions, text_of
from kerndsl.app.repl.session import Session
from kerndsl.app.spec import Data, load_spec, validated, validated_model
from kerndsl.app.tables.sheet import read_sheet
from kerndsl.data.schema import listing
from kerndsl.errors import DataError
from kerndsl.language.phrases import statements
from kerndsl.language.scope import suggestion
from kerndsl.models.files import atomic_write

Action = Callable[[Session, str], None]


class Command(NamedTuple):
    usage: str
    action: Action


COMMANDS: dict[str, Command] = {}
MODEL_KEYS = tuple(dict.fromkeys(key for family in FAMILIES.values() for key in family.model_fields))
KEYS = (*(key for key in Data.model_fields if key != "path"), *MODEL_KEYS)
PLOTS = ("fit", "kernel", "samples")


def command(usage: str) -> Callable[[Action], Action]:
    def register(action: Action) -> Action:
        COMMANDS[usage.split()[0]] = Command(usage, action)
        return action

    return register


def execute(session: Session, text: str) -> bool:
    """Run a statement or a command, and tell whether it worked. No failure ends the session."""
    try:
        if text.lstrip().startswith(":"):
            name, argument = [*text.split(maxsplit=1), ""][:2]
            if name not in COMMANDS:
                raise DataError(f"there is no command {name}", suggestion(name, COMMANDS) + "See :help.")
            session.end_statement()
            COMMANDS[name].action(session, argument.strip())
        elif any(line.strip() and not line.lstrip().startswith("#") for line in text.splitlines()):
            session.enter(text)
    except BrokenPipeError:
        raise
    except Exception as error:
        console.complain(error)
        return False
    return True


def _words(argument: str) -> list[str]:
    lexer = shlex.shlex(argument, posix=True)
    # A backslash is part of a Windows path.
    lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
    try:
        return list(itertools.takewhile(lambda word: word != "#", lexer))
    except ValueError:
        raise DataError("a quote is never closed", "Put a name with spaces between two quotes.") from None


@command(":load FILE [TARGET]")
def _load(session: Session, argument: str) -> None:
    """Load a table, whose target is by default its last column; or a spec with its kernel."""
    words = _words(argument)
    if not 1 <= len(words) <= 2:
        raise DataError("name a file, and perhaps its target", 'As in :load "my data.csv" price')
    file, chosen = local(words[0]), dict(zip(["target"], words[1:], strict=False))
    if file.suffix.lower() not in documents.SUFFIXES:
        # What named the last table's columns does not carry over; how tables are written does.
        stale = ("target", "inputs", "kinds") if "path" in session.data else ()
        kept = {key: value for key, value in session.data.items() if key not in stale}
        _use_table(session, kept | chosen | {"path": str(file)})
        return
    spec = load_spec(file, chosen)
    data = spec.data.model_dump(exclude_unset=True)
    if spec.data.path:
        _use_table(session, data)
    else:
        session.data = data
    definitions = Definitions(
        {name: text for name, text in session.definitions.texts.items() if name not in spec.bindings},
        {**session.definitions.bindings, **spec.bindings},
    )
    for phrase in statements(spec.text):
        is_definition = phrase.kind == "definition"
        definitions = definitions.define(phrase) if is_definition else definitions
        session.current = phrase.words[0] if is_definition else text_of(phrase)
    session.definitions, session.model = definitions, spec.model.model_dump(exclude_unset=True)
    session.sources.append(file)
    console.say(console.code(session.program("")[0]))


def _use_table(session: Session, data: dict[str, Any]) -> None:
    sheet = read_sheet(data["path"], [data["target"]] if "target" in data else [], data.get("encoding"))
    target = sheet.names[sheet.find(data["target"]) if "target" in data else -1]
    session.data, session.columns = data | {"target": target}, sheet.names
    session.sources.append(sheet.path)
    rows = console.counted(len(sheet), "row")
    console.say(f"{sheet.path}: {rows} of {listing(sheet.names)}; the target is {target!r}")


@command(":set [KEY [VALUE]]")
def _set(session: Session, argument: str) -> None:
    """Set a key of a spec's [data] or [model]; without a value, unset it. Alone, show the keys."""
    if not argument:
        settings = {"data": session.data, "model": session.model}
        console.say(documents.document_text(settings, ".toml").strip())
        return
    key, text = re.findall(r"([^\s=]*)\s*=?\s*(.*)", argument)[0]
    if key not in KEYS:
        raise DataError(
            f"there is no key {key!r}", suggestion(key, KEYS) + f"The keys are {', '.join(KEYS)}."
        )
    section = {k: v for k, v in (session.model if key in MODEL_KEYS else session.data).items() if k != key}
    if text:
        section[key] = _value(key, text.strip())
    if key == "type":
        # The last type's own options would not suit the new one.
        kept = type(validated_model({key: section.get(key, "gp")})).model_fields
        section = {name: value for name, value in section.items() if name in kept}
    if key in MODEL_KEYS:
        validated_model(section)
        session.model = section
        return
    validated(Data, {"target": ""} | section, "data")
    if key == "target" and "path" in section:
        _use_table(session, section)
    else:
        session.data = section


def _value(key: str, text: str) -> Any:
    """A value as YAML writes it, where a list needs no brackets and a format no quotes."""
    if key in ("target", "decimal", "date_format") and text[0] not in "'\"":
        return text
    listed = key in ("inputs", "missing") and not text.startswith("[")
    return documents.parse_document(f"[{text}]" if listed else text, "YAML", repr(text))


@command(":list")
def _list(session: Session, argument: str) -> None:
    """Show the definitions, and the kernel that commands use."""
    definitions = {**session.definitions.bindings, **session.definitions.texts}
    lines = [f"{name} = {text}" for name, text in definitions.items()] + [
        session.current or "# no kernel yet"
    ]
    console.say(console.code("\n".join(lines)))


@command(":check [EXPR]")
def _check(session: Session, argument: str) -> None:
    """Show the proof that a kernel is valid, or why there is none."""
    text, bindings = session.program(argument)
    console.show_verdict(kerndsl.check(text, **bindings))


@command(":explain [EXPR]")
def _explain(session: Session, argument: str) -> None:
    """Show the plan for the loaded data."""
    spec = session.spec(argument)
    fitting.show_plan(fitting.explain(spec, fitting.prepare(spec)[0])["plan"])


@command(":fit [EXPR]")
def _fit(session: Session, argument: str) -> None:
    """Fit a kernel to the loaded data."""
    spec = session.spec(argument)
    training, held = fitting.prepare(spec)
    fitting.show_data(training, held)
    result = fitting.fit(spec, training, held)
    session.fits.append(result)
    session.current = session.expression(argument)
    result.show()


@command(":compare")
def _compare(session: Session, argument: str) -> None:
    """List the fits so far, side by side."""
    from kerndsl.app.repl.comparison import compare

    _chosen_fit(session, "")
    compare(session.fits)


def _chosen_fit(session: Session, number: str) -> fitting.Fit:
    if not session.fits:
        raise DataError("nothing has been fitted yet", "Use :fit first.")
    if number and number not in map(str, range(1, len(session.fits) + 1)):
        raise DataError(f"there is no fit {number}", f"They are numbered from 1 to {len(session.fits)}.")
    return session.fits[int(number or 0) - 1]


@command(":plot [fit [N] | kernel [EXPR] | samples [EXPR]] [FILE]")
def _plot(session: Session, argument: str) -> None:
    """Draw a fit, a kernel or its samples as PNG, SVG or PDF."""
    from kerndsl.app.plots import fit, prior

    subject, path = _split_image(argument)
    what, rest = [*subject.split(maxsplit=1), "", ""][:2]
    if what not in PLOTS:
        what, rest = "fit" if subject.isdecimal() or (session.fits and not subject) else "kernel", subject
    fresh = (name for i in itertools.count(1) if not os.path.lexists(name := f"{what}-{i}.png"))
    file = writable(path or next(fresh), session.sources, IMAGES)
    if what == "fit":
        chosen = _chosen_fit(session, rest)
        fit.plot_fit(file, chosen.model, chosen.spec.data.target, chosen.held)
    else:
        text, bindings = session.program(rest)
        X = fitting.prepare(session.spec(rest))[0].X if "path" in session.data else None
        draw = prior.plot_kernel if what == "kernel" else prior.plot_samples
        draw(file, kerndsl.kernel(text, **bindings), X)
    console.say(f"Wrote {file}")


def _split_image(argument: str) -> tuple[str, str]:
    """The argument without the name of an image at its end, and that name."""
    if not argument.rstrip("'\"").lower().endswith(IMAGES):
        return argument, ""
    quoted = argument[-1] in "'\""
    rest, _, name = argument[:-1].rpartition(argument[-1]) if quoted else argument.rpartition(" ")
    return rest.strip(), name


@command(":save FILE")
def _save(session: Session, argument: str) -> None:
    """Save the state as a TOML or YAML spec, or the last fit as a .kdsl model."""
    if len(words := _words(argument)) != 1:
        raise DataError("name one file", "As in :save model.toml")
    file = writable(words[0], session.sources, (*documents.SUFFIXES, ".kdsl"))
    if file.suffix.lower() == ".kdsl":
        _chosen_fit(session, "").save(file)
    else:
        text = documents.document_text(_as_spec(session, file.parent), file.suffix)
        with atomic_write(file) as stream:
            stream.write(text.encode())
    console.say(f"Wrote {file}")


def _as_spec(session: Session, folder: Path) -> dict[str, Any]:
    spec = session.spec("")
    # A spec refuses unused definitions, so they are kept as comments.
    needed = session.definitions.needed(session.expression(""))
    unused = [f"{name} = {text}" for name, text in session.definitions.texts.items() if name not in needed]
    lines = [*(f"# {line}" for definition in unused for line in definition.split("\n")), spec.text]
    table = Path(session.data["path"]).resolve()
    # A table in the same tree is likely to move with the spec.
    near = table.parts[:2] == folder.resolve().parts[:2]
    path = Path(os.path.relpath(table, folder.resolve())) if near else table
    sections = {
        "data": {"path": path.as_posix()} | spec.data.model_dump(exclude={"path"}, exclude_defaults=True),
        "model": spec.model.model_dump(exclude_unset=True, exclude_none=True),
        "bindings": dict(spec.bindings),
    }
    text = "\n".join(lines)
    return {"kernel": text + "\n" * ("\n" in text)} | {name: keys for name, keys in sections.items() if keys}


@command(":help")
def _help(session: Session, argument: str) -> None:
    """Show this."""
    console.say("Enter a kernel, such as RBF() + Linear(), or a definition, such as trend = RBF(10 * year).")
    console.say("A command without EXPR takes the last kernel entered.\n")
    for usage, action in COMMANDS.values():
        console.say(console.styled(usage, "bold"))
        console.say(f"    {action.__doc__}")


@command(":quit")
def _quit(session: Session, argument: str) -> None:
    """Leave, as Ctrl-D does."""
    session.finished = True
