"""Keeping BLAS's threads out of XLA's way."""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_SMALL_RANK = 512
# The limit is the whole process's, so only one thread at a time may set it and put it back.
_LIMITED = threading.Lock()


@functools.cache
def _controller() -> Any:
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def quiet_blas(rank: int) -> Iterator[None]:
    """One BLAS thread, for work on a small rank. Woken threads spin for longer than that work takes."""
    if rank > _SMALL_RANK or not _LIMITED.acquire(blocking=False):
        yield
        return
    try:
        with _controller().limit(limits=1, user_api="blas"):
            yield
    finally:
        _LIMITED.release()
