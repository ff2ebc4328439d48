"""TOML and YAML files to plain values, and back."""

from __future__ import annotations

import datetime
import json
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from kerndsl.errors import DataError

SUFFIXES = (".toml", ".yaml", ".yml")
MAX_BYTES = 2_000_000


class _Loader(yaml.SafeLoader):
    """YAML 1.2's plain values: 1e-6 is a number, and `no` and 007 are text. A key is given once."""

    yaml_implicit_resolvers: Any = {}  # noqa: RUF012 (PyYAML's own class attribute)

    def compose_node(self, parent: Any, index: Any) -> Any:
        # Aliases let a short file stand for a huge one.
        if self.check_event(yaml.AliasEvent):
            raise yaml.MarkedYAMLError(None, None, "aliases are not allowed", self.peek_event().start_mark)
        return super().compose_node(parent, index)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        mapping, seen = super().construct_mapping(node, deep), set()
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(None, None, f"the key {key.value!r} is repeated", key.start_mark)
            seen.add(key.value)
        return mapping


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> Any:
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.represent_text)
for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9]\d*)",
    "float": r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?",
    "timestamp": r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[-+]\d\d:\d\d)?)?",
}.items():
    for _class in (_Loader, _Dumper):
        _class.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(rf"(?:{_pattern})\Z"), None)


def read_document(file: Path) -> Any:
    if file.suffix.lower() not in SUFFIXES:
        raise DataError(f"{file} is not a spec", f"A spec's name ends in {', '.join(SUFFIXES)}.")
    if file.stat().st_size > MAX_BYTES:
        raise DataError(f"{file} is too large for a spec: the limit is {MAX_BYTES:,} bytes")
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise DataError(f"{file} is not UTF-8 text", "Save it as UTF-8.") from None
    return parse_document(text, "TOML" if file.suffix.lower() == ".toml" else "YAML", str(file))


def parse_document(text: str, language: str, source: str) -> Any:
    try:
        return tomllib.loads(text) if language == "TOML" else yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        problem = f"{error.problem}" + (
            f" (at line {mark.line + 1}, column {mark.column + 1})" if mark else ""
        )
    except (ValueError, yaml.YAMLError) as error:
        problem = str(error).partition("\n")[0]
    except RecursionError:
        problem = "it is nested too deeply"
    raise DataError(f"{source} is not valid {language}", problem[:1].upper() + problem[1:] + ".")


def document_text(values: Mapping[str, Any], suffix: str) -> str:
    """Top-level values and sections of values, as a file with this suffix holds them."""
    if suffix.lower() != ".toml":
        return yaml.dump(dict(values), Dumper=_Dumper, sort_keys=False, allow_unicode=True)
    sections = {key: value for key, value in values.items() if isinstance(value, dict)}
    lines = [_pair(key, value) for key, value in values.items() if key not in sections]
    for name, section in sections.items():
        lines += ["", f"[{name}]", *(_pair(key, value) for key, value in section.items())]
    return "\n".join(lines) + "\n"


def _pair(key: str, value: Any) -> str:
    return f"{key if re.fullmatch('[A-Za-z0-9_-]+', key) else _toml(key)} = {_toml(value)}"


def _toml(value: Any) -> str:
    match value:
        case dict():
            return "{ " + ", ".join(_pair(key, item) for key, item in value.items()) + " }"
        case list():
            return "[" + ", ".join(map(_toml, value)) + "]"
        case datetime.date():
            return value.isoformat()
        case str() if "\n" in value:
            return '"""\n' + "\n".join(_toml(line)[1:-1] for line in value.split("\n")) + '"""'
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
