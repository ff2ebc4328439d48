"""Sizes and times, as people write and read them."""

from __future__ import annotations

import functools
import math
import numbers
import os
import re
from pathlib import Path

from kerndsl.errors import DataError

_PREFIXES = "kmgtp"
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_ASSUMED_MEMORY = 8e9  # where the system will not say


@functools.cache
def _available() -> float:
    total = (
        os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        if hasattr(os, "sysconf")
        else _ASSUMED_MEMORY
    )
    limits = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if os.access(path, os.R_OK)]
    return min([total, *(int(limit) for limit in limits if limit.isdigit())])


def parse_memory(memory: str | float | None) -> float:
    """Bytes, from a number or text such as "4GB". None is half the machine's, or the container's."""
    size: float = math.nan
    if memory is None:
        size = _available() / 2
    elif isinstance(memory, numbers.Real):
        size = float(memory)
    elif match := re.fullmatch(r"\s*(\d+\.?\d*(?:e\d\d?)?)\s*(?:([kmgtp])(i?))?b?\s*", str(memory).lower()):
        power = _PREFIXES.index(match[2]) + 1 if match[2] else 0
        size = float(match[1]) * (1024 if match[3] else 1000) ** power
    if not size > 0:
        raise DataError(f"memory={memory!r} is not a size", 'Give a number of bytes, or text such as "4GB".')
    return size


def show_bytes(size: float) -> str:
    power = min(len(_PREFIXES), max(1, int(math.log10(max(size, 1) * 1.005) // 3)))
    return f"{size / 1000**power:.3g} {_PREFIXES[power - 1].upper()}B"


def show_seconds(seconds: float) -> str:
    units = ((2 * 86400, 86400, "days"), (7200, 3600, "h"), (120, 60, "min"), (1, 1, "s"), (0, 1e-3, "ms"))
    _, size, name = next(unit for unit in units if seconds >= unit[0])
    return f"{float(f'{seconds / size:.2g}'):,g} {name}"
