"""The user's files: local ones only, and outputs that are checked before any long work."""

from __future__ import annotations

import os
import re
import stat
import tempfile
from collections.abc import Collection, Iterable
from pathlib import Path

from kerndsl.errors import DataError
from kerndsl.language.scope import suggestion

# A Path keeps only one of a URL's two slashes. One letter before the colon is a Windows drive.
_URL = re.compile(r"[a-z][a-z0-9+.-]+:/", re.IGNORECASE)
IMAGES = (".png", ".svg", ".pdf")


def local(path: str | Path, folder: Path = Path()) -> Path:
    """The path, taken from `folder` if it is relative."""
    if _URL.match(str(path)):
        raise DataError(f"{path} is a URL, and kerndsl uses local files only", "Download it first.")
    if "\0" in str(path):
        raise DataError(f"{str(path)!r} is not a path")
    return folder / os.path.expanduser(path)


def readable(path: str | Path) -> Path:
    file = local(path)
    if file.is_dir():
        raise DataError(f"{file} is a folder", "Name a file.")
    if not file.exists():
        siblings = [entry.name for entry in file.parent.glob("*")]
        raise DataError(f"there is no file {file}", suggestion(file.name, siblings).strip())
    return file


def writable(path: str | Path, taken: Iterable[Path | None], suffixes: Collection[str] = ()) -> Path:
    """An output that can be written, and is none of the files that the same command reads or writes."""
    file = local(path)
    if any(_same(file, other) for other in taken if other):
        raise DataError(f"writing {file} would overwrite a file that is in use here", "Choose another name.")
    if file.exists() and not file.is_file():
        raise DataError(f"cannot write {file}: it is not a plain file", "Name a file.")
    if suffixes and not file.name.lower().endswith(tuple(suffixes)):
        raise DataError(f"the name {file} tells no known format", f"End it in {', '.join(suffixes)}.")
    if file.exists() and not os.access(file, os.W_OK):
        raise DataError(f"cannot write {file}: it is read-only", "Choose another name.")
    try:
        tempfile.TemporaryFile(dir=file.parent).close()
    except OSError as error:
        remedy = "Choose another folder." if file.parent.is_dir() else f"Create the folder {file.parent}."
        raise DataError(f"cannot write {file}: {error.strerror}", remedy) from None
    return file


def _same(a: Path, b: Path) -> bool:
    return a.samefile(b) if a.exists() and b.exists() else a.resolve() == b.resolve()


def private_folder(variable: str, default: str) -> Path | None:
    """kerndsl's folder in one of the user's XDG folders, or None if it cannot be made the user's alone."""
    base = os.environ.get(variable, "")
    try:
        folder = (Path(base) if os.path.isabs(base) else Path.home() / default) / "kerndsl"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        found = folder.lstat()
        if not stat.S_ISDIR(found.st_mode):
            return None
        # What others could once write to may already hold their files.
        if os.name == "posix" and (found.st_uid != os.getuid() or found.st_mode & 0o022):
            return None
        folder.chmod(0o700)
    except (OSError, RuntimeError):
        return None
    return folder
