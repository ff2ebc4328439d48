"""The base kernels, by name."""

from kerndsl.catalog.entry import NON_NEGATIVE, POSITIVE, REAL, Argument, Domain, Entry
from kerndsl.catalog.registry import CATALOG, register

__all__ = ["CATALOG", "NON_NEGATIVE", "POSITIVE", "REAL", "Argument", "Domain", "Entry", "register"]
