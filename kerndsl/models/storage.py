"""The model file: a ZIP archive of JSON and plain arrays. Opening one runs no code from it."""

from __future__ import annotations

import importlib
import json
import os
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

import kerndsl
from kerndsl.analysis import require_psd
from kerndsl.catalog.registry import CATALOG, FAMILIES
from kerndsl.data import Schema
from kerndsl.errors import DataError, KernelError, PlanError
from kerndsl.kernel import Kernel
from kerndsl.language import nodes as n
from kerndsl.language import parse
from kerndsl.models.files import atomic_write

FORMAT, VERSION = "kerndsl model", 1
# The estimators that a file may name, with their modules.
ESTIMATORS = {
    "GPRegressor": "kerndsl.models.gp",
    "KernelRidge": "kerndsl.models.ridge",
    "KernelFeatures": "kerndsl.models.transformers",
    "KernelPCA": "kerndsl.models.transformers",
}
_BUILT_IN = {entry.name for family in FAMILIES.values() for entry in family}

Path = str | os.PathLike[str]


class _Refused(DataError):
    """A file that is whole, but cannot be opened here."""


def save(path: Path, estimator: str, content: Mapping[str, Any], metadata: Mapping[str, Any]) -> None:
    """`content` is dicts and lists of numbers, text, arrays and kernels."""
    arrays: dict[str, np.ndarray] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, Kernel):
            return {"$kernel": _describe(value)}
        if isinstance(value, np.generic):
            return value.item()
        if not hasattr(value, "__array__") or (array := np.asarray(value)).dtype.kind not in "biuf":
            raise DataError(
                f"a {type(value).__name__} cannot be saved", "Set the parameters to plain values."
            )
        arrays[name := f"arrays/{len(arrays)}.npy"] = array
        return {"$array": name}

    header = {"format": FORMAT, "version": VERSION, "written_by": kerndsl.__version__, "estimator": estimator}
    texts = {
        "header.json": json.dumps(header, indent=1),
        "model.json": json.dumps(content, default=plain, indent=1),
        "metadata.json": _metadata_text(metadata),
    }
    with atomic_write(_checked(path)) as file, zipfile.ZipFile(file, "w") as archive:
        for name, text in texts.items():
            archive.writestr(zipfile.ZipInfo(name), text)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def load(path: Path) -> Any:
    """The fitted estimator that `save` wrote to this file."""
    with open(_checked(path), "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _read(archive, os.fspath(path))
        except _Refused as error:
            raise DataError(error.cause, error.remedy) from None
        except PlanError:
            raise
        except Exception as error:  # bytes that are not ours can fail anywhere, in any way
            reason = error.cause if isinstance(error, KernelError) else f"{type(error).__name__}: {error}"
            raise DataError(
                f"{os.fspath(path)} is damaged, or is not a kerndsl model ({reason[:200]})",
                "Restore it from a copy, or fit and save the model again.",
            ) from error


def _checked(path: Path) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise DataError(f"the path is a {type(path).__name__}", 'Give a file name, such as "model.kdsl".')
    return path


def _metadata_text(metadata: Mapping[str, Any]) -> str:
    remedy = "Give a dict with text for keys, of text, finite numbers, booleans, None, lists and such dicts."
    if not isinstance(metadata, dict):
        raise DataError(f"metadata is a {type(metadata).__name__}", remedy)
    try:
        return json.dumps(metadata, indent=1, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise DataError(f"metadata cannot be written as JSON: {error}", remedy) from None


def _read(archive: zipfile.ZipFile, path: str) -> Any:
    def opened(name: str) -> Any:
        if (
            archive.getinfo(name).compress_type != zipfile.ZIP_STORED
        ):  # so a small file cannot fill the memory
            raise ValueError(f"{name} is compressed")
        return archive.open(name)

    def revive(plain: dict[str, Any]) -> Any:
        if "$array" in plain:
            with opened(plain["$array"]) as member:
                array = np.lib.format.read_array(member, allow_pickle=False)
                if member.read(1):  # the checksum is compared only at the end
                    raise ValueError(f"{plain['$array']} is longer than its array")
            return array
        return _revive_kernel(plain["$kernel"], path) if "$kernel" in plain else plain

    header = json.load(opened("header.json"))
    if header["format"] != FORMAT or header["version"] < 1:
        raise ValueError("the header is not a model's")
    if header["version"] > VERSION or header["estimator"] not in ESTIMATORS:
        raise _Refused(
            f"{path} was written by a newer kerndsl: it holds a {header['estimator']} in version "
            f"{header['version']} of the format, and this release reads up to version {VERSION}",
            f"Upgrade to kerndsl {header['written_by']} or later.",
        )
    kind = getattr(importlib.import_module(ESTIMATORS[header["estimator"]]), header["estimator"])
    return kind._restore(
        json.load(opened("model.json"), object_hook=revive), json.load(opened("metadata.json"))
    )


def _describe(k: Kernel) -> dict[str, Any]:
    if function := next((part for part in n.walk(k.tree) if isinstance(part, n.RowFunction)), None):
        raise DataError(
            f"the kernel uses the Python function {function.name}, and a model file holds no code",
            "Write the function as a formula of x, such as Rescaling(1 / (1 + x^2)), or pickle the model.",
        )
    text, bindings = str(k), k.bindings
    _kernel_of(text, bindings, k.schema)  # if it cannot be read back, fail while the model is at hand
    return {
        "text": text,
        "bindings": bindings,
        "schema": k.schema and k.schema.to_dict(),
        "registered": registered(k),
    }


def _revive_kernel(plain: Mapping[str, Any], path: str) -> Kernel:
    if missing := [name for name in plain["registered"] if name not in CATALOG]:
        raise _Refused(
            f"{path} uses a kernel that is not registered here: {', '.join(missing)}",
            "Call kd.register with the same definition as when it was saved, and then load it.",
        )
    return _kernel_of(plain["text"], plain["bindings"], plain["schema"] and Schema.from_dict(plain["schema"]))


def _kernel_of(text: str, bindings: Mapping[str, Any], schema: Schema | None) -> Kernel:
    """Proved for the columns that it was bound to."""
    k = Kernel(parse(text, bindings), schema)
    require_psd(k.tree, k.parameters, len(schema.kinds) if schema else None)
    return k


def registered(k: Kernel) -> list[str]:
    """The base kernels in it that a user has added to the language."""
    return sorted({part.entry.name for part in n.walk(k.tree) if isinstance(part, n.Base)} - _BUILT_IN)


def require_same_kernel(k: Kernel, saved: np.ndarray, found: np.ndarray) -> None:
    """A name may have been registered for another function than the one that was fitted."""
    if np.abs(found - saved).max() > 1e-9 * np.abs(saved).max():
        raise _Refused(
            f"{', '.join(registered(k))} is registered with other values than when this model was saved",
            "Register the same definition as then.",
        )
