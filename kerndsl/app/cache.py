"""The command line's store of compiled code. It is run when loaded, so only its owner may write to it."""

from __future__ import annotations

import atexit
import contextlib
from pathlib import Path

import jax

from kerndsl.app.paths import private_folder

MAX_BYTES = 256_000_000


def enable() -> None:
    if jax.config.values["jax_compilation_cache_dir"] or not (
        folder := private_folder("XDG_CACHE_HOME", ".cache")
    ):
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    # A fit compiles many small functions, each of them below JAX's own threshold of a second.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    atexit.register(prune, folder, MAX_BYTES)


def prune(folder: Path, limit: int) -> None:
    """Remove the entries that have gone unused for longest, until the rest fit the limit."""
    # Another run may be pruning too.
    with contextlib.suppress(OSError):
        entries = [(entry.stat(), entry) for entry in folder.glob("*-cache")]
        total = 0
        for found, entry in sorted(entries, key=lambda pair: -max(pair[0].st_atime, pair[0].st_mtime)):
            if (total := total + found.st_size) > limit:
                entry.unlink(missing_ok=True)


def absorbs(warning: str) -> bool:
    """Whether a warning is about this cache. JAX never replaces a damaged entry, so then it is emptied."""
    if "persistent compilation cache" not in warning:
        return False
    if "reading" in warning and (folder := private_folder("XDG_CACHE_HOME", ".cache")):
        prune(folder, 0)
    return True
