"""The base kernels, by name."""

from __future__ import annotations

from kerndsl.catalog import finite, periodic, radial
from kerndsl.catalog.entry import NON_NEGATIVE, POSITIVE, REAL, Argument, Domain, Entry

CATALOG: dict[str, Entry] = {
    name: entry
    for module in (radial, periodic, finite)
    for entry in module.ENTRIES
    for name in (entry.name, *entry.aliases)
}

__all__ = ["CATALOG", "NON_NEGATIVE", "POSITIVE", "REAL", "Argument", "Domain", "Entry"]
