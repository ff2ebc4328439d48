"""A spec: a kernel, its data and a model's options, validated."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import ValidationError, field_validator

from kerndsl.app.documents import read_document
from kerndsl.app.families import FAMILIES, Family
from kerndsl.app.holdout import Holdout
from kerndsl.app.paths import local, readable
from kerndsl.app.tables.options import Reading, Section
from kerndsl.errors import DataError, KernelError
from kerndsl.kernel import Kernel, kernel
from kerndsl.language.scope import suggestion

S = TypeVar("S", bound=Section)


class Data(Reading):
    path: str | None = None
    target: str
    inputs: list[str] | None = None
    kinds: dict[str, Literal["number", "date", "text"]] = {}  # noqa: RUF012 (pydantic copies defaults)
    holdout: str | None = None

    @field_validator("inputs", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("holdout")
    @classmethod
    def _is_holdout(cls, value: str | None) -> str | None:
        if value is not None:
            Holdout.parse(value)
        return value


class _Document(Section):
    kernel: str
    data: dict[str, Any]
    model: dict[str, Any] | None = None
    bindings: dict[str, Any] | None = None


@dataclass(frozen=True)
class Spec:
    """`text` and `bindings` are the kernel as written. `data.path` is relative to the working folder."""

    text: str
    bindings: Mapping[str, Any]
    kernel: Kernel
    data: Data
    model: Family


def load_spec(path: str | Path, overrides: Mapping[str, Any] | None = None) -> Spec:
    """Read a TOML or YAML spec. The `overrides` replace keys of its [data]."""
    file = readable(path)
    values = read_document(file)
    with _naming(file):
        if not isinstance(values, dict):
            raise DataError("a spec holds keys and their values", "It needs a kernel, and a [data] section.")
        document = validated(_Document, values)
        data = validated(Data, document.data, "data")
        model = validated_model(document.model or {})
        bindings = document.bindings or {}
        parsed = kernel(document.kernel, **bindings)
        located = {"path": str(local(data.path, file.parent))} if data.path else {}
    data = validated(Data, data.model_dump(exclude_unset=True) | located | dict(overrides or {}))
    return Spec(document.kernel, bindings, parsed, data, model)


@contextmanager
def _naming(file: Path) -> Iterator[None]:
    try:
        yield
    except KernelError as error:
        raise type(error)(f"{file}: {error.cause}", error.remedy, error.span) from None


def validated_model(values: Mapping[str, Any]) -> Family:
    name = values.get("type", "gp")
    if not isinstance(name, str) or name not in FAMILIES:
        remedy = suggestion(str(name), FAMILIES) + f"The types are {', '.join(FAMILIES)}."
        raise DataError(f"model.type cannot be {name!r}", remedy)
    return validated(FAMILIES[name], values, "model")


def validated(section: type[S], values: Mapping[str, Any], name: str = "") -> S:
    try:
        return section.model_validate(values)
    except ValidationError as failure:
        # A misspelt key is also a missing one, and the spelling is the better clue.
        error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
    own = str(error["loc"][0])
    key = f"{name}.{own}" if name else own
    if error["type"] == "extra_forbidden":
        raise DataError(f"unknown key '{key}'", _where_it_belongs(own, section))
    if error["type"] == "missing":
        raise DataError(f"the key '{key}' is missing", f"Add it under [{name}]." if name else "Add it.")
    if isinstance(cause := error.get("ctx", {}).get("error"), KernelError):
        raise DataError(f"{key}: {cause.cause}", cause.remedy)
    choices = str(error.get("ctx", {}).get("expected", "")).split("'")[1::2]
    remedy = suggestion(str(error["input"]), choices) + error["msg"].replace("Input", "It", 1) + "."
    raise DataError(f"{key} cannot be {error['input']!r:.60}", remedy)


def _where_it_belongs(key: str, section: type[Section]) -> str:
    homes: list[tuple[str, type[Section]]] = [("at the top, before any section", _Document)]
    homes += [("under [data]", Data)]
    homes += [(f'under [model], with type = "{name}"', family) for name, family in FAMILIES.items()]
    if home := next((place for place, owner in homes if key in owner.model_fields), None):
        return f"It belongs {home}."
    return suggestion(key, section.model_fields) + f"The keys here are {', '.join(section.model_fields)}."
