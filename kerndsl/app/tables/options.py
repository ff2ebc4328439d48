"""How a table is written, where the file itself cannot tell."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class Section(BaseModel):
    """A part of a spec. Nothing is coerced, so `noise = true` is not taken for 1."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class Reading(Section):
    encoding: str | None = Field(default=None, pattern=r"^[\w .-]+$")
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    date_format: str | None = None
    label_case: Literal["match", "ignore"] | None = None
    missing: list[str | float] = []
    skip_incomplete: bool = False


@dataclass(frozen=True)
class Precedent:
    """How a model's training file was read. It settles what a later file leaves open, and no more."""

    reading: Reading = field(default_factory=Reading)
    separator: str | None = None


def how_to_set(key: str, *values: str) -> str:
    """The way to settle a question, for a remedy."""
    choices = " or ".join(f'"{value}"' for value in values)
    return f"set {key} = {choices} under [data], or pass --{key.replace('_', '-')}"
