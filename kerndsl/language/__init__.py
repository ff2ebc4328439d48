"""Text to a typed tree with its parameter table, and back."""

from kerndsl.language.elaborate import parse
from kerndsl.language.printer import bindings_of, describe, unparse
from kerndsl.language.settle import Expression

__all__ = ["Expression", "bindings_of", "describe", "parse", "unparse"]
