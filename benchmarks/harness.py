"""Timing one contender in a process of its own, and comparing the results."""

from __future__ import annotations

import multiprocessing
import os
import resource
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

OURS = "kerndsl"
# Imports and data go in the setup, which returns the work to time. That returns an answer to compare.
Setup = Callable[[Path | None], Callable[[], Any]]
_WARM_SECONDS = 3.0
_MOST_REPEATS = 200


@dataclass(frozen=True)
class Case:
    """`judge(ours, theirs)` says whether our answer is as good, and how the two compare.

    `target` is the least ratio of the fastest peer's time to ours, and `memory_target` that of its peak
    memory. A `cold` case runs once, and is judged on that first call.
    """

    name: str
    work: str
    contenders: Mapping[str, Setup]
    judge: Callable[[Any, Any], tuple[bool, str]]
    target: float = 2.0
    memory_target: float | None = None
    cold: bool = False
    needs_data: bool = False


@dataclass(frozen=True)
class Timing:
    first: float
    warm: float
    peak_bytes: int
    answer: Any


def agree(tolerance: float) -> Callable[[Any, Any], tuple[bool, str]]:
    """A judge of arrays that should be equal."""

    def judge(ours: Any, theirs: Any) -> tuple[bool, str]:
        difference = np.max(np.abs(np.subtract(ours, theirs))) / np.max(np.abs(theirs))
        return bool(difference <= tolerance), f"differs by {difference:.0e}"

    return judge


def no_worse(measure: str, slack: float) -> Callable[[float, float], tuple[bool, str]]:
    """A judge of errors, where ours may be larger by the factor `slack` that chance accounts for."""
    return lambda ours, theirs: (ours <= slack * theirs, f"{measure} {theirs:.4g}, ours {ours:.4g}")


def read_table(data: Path | None, name: str) -> Any:
    """One of the public tables, as a data frame."""
    import pandas as pd

    assert data is not None
    return pd.read_csv(next(data.glob(f"{name}.csv*")))


def use_native_blas() -> None:
    """Let new processes pick BLAS kernels for this processor, which the peers' speed depends on."""
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    answer = work()
    return time.perf_counter() - start, answer


def peak_memory() -> int:
    """In bytes. On Linux `ru_maxrss` would start from the parent's."""
    if sys.platform == "linux":
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _measure(name: str, contender: str, data: Path | None) -> Timing:
    from benchmarks.cases import CASES

    work = CASES[name].contenders[contender](data)
    first, answer = timed(work)
    repeats: list[float] = []
    while not CASES[name].cold and (
        len(repeats) < (3 if first < 4 else 2)
        or (sum(repeats) < _WARM_SECONDS and len(repeats) < _MOST_REPEATS)
    ):
        repeats.append(timed(work)[0])
    return Timing(first, float(np.median(repeats or [first])), peak_memory(), answer)


def measure(case: Case, contender: str, data: Path | None) -> Timing:
    """A fresh process, so that the first call compiles and the peak memory is the contender's own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure, case.name, contender, data).result()
