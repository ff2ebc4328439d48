"""The table of base kernels, and how a user adds to it."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import numbers
import re
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from kerndsl.catalog import brownian, damped, finite, labels, local, networks, periodic, radial
from kerndsl.catalog.entry import POSITIVE, REAL, Argument, Entry
from kerndsl.catalog.sanity import verify
from kerndsl.errors import KernelError

FAMILIES = {
    "Functions of distance": radial.ENTRIES,
    "Oscillations": periodic.ENTRIES + damped.ENTRIES,
    "Random walks": brownian.ENTRIES,
    "Varying lengthscales and changepoints": local.ENTRIES,
    "Neural networks": networks.ENTRIES,
    "Finite features and noise": finite.ENTRIES,
    "Categories": labels.ENTRIES,
}

CATALOG: dict[str, Entry] = {
    name: entry for family in FAMILIES.values() for entry in family for name in (entry.name, *entry.aliases)
}

# The language's functions, maps and units are all lower case, so a capital keeps clear of all but this one.
_RESERVED = ("Rescaling",)
_FACTS = [field.name for field in dataclasses.fields(Entry) if field.name not in ("value", "arguments")]


def register(kernel: Entry | Callable[..., Any], /, **facts: Any) -> Entry:
    """Add a base kernel to the language, after a numerical test of its validity and of each fact claimed.

    `kernel` is an `Entry`, or a JAX function `f(x, y, ...)` of two rows. Each further parameter of the
    function is an argument: its default is a number, for a trainable one, or an `Argument`. `facts` are
    fields of `Entry`, such as `name`, `stationary=True` or `max_columns=3`.
    """
    if unknown := sorted(set(facts) - set(_FACTS)):
        raise KernelError(f"`{unknown[0]}` is not a fact of a kernel", f"The facts are {', '.join(_FACTS)}.")
    entry = dataclasses.replace(kernel if isinstance(kernel, Entry) else _of_rows(kernel), **facts)
    plain = {f: getattr(entry, f) for f in ("derivatives", "max_columns") if not callable(getattr(entry, f))}
    entry = dataclasses.replace(entry, **{fact: _always(number) for fact, number in plain.items()})
    _check_names(entry)
    _check_arguments(entry)
    verify(entry)
    CATALOG.update(dict.fromkeys((entry.name, *entry.aliases), entry))
    return entry


def _always(number: float) -> Any:
    return lambda **_: number


def _of_rows(function: Callable[..., Any]) -> Entry:
    try:
        _, _, *parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        raise KernelError(
            f"cannot register {function!r}", "Give an Entry, or a function f(x, y, ...) of two rows."
        ) from None

    def value(x: Array, y: Array, **arguments: Any) -> Array:
        pair = jnp.vectorize(functools.partial(function, **arguments), signature="(d),(d)->()")
        return pair(jnp.moveaxis(x, 0, -1), jnp.moveaxis(y, 0, -1)) * jnp.ones((), x.dtype)

    name = getattr(function, "__name__", "")
    formula = (inspect.getdoc(function) or "a Python function").splitlines()[0]
    return Entry(name, formula, tuple(map(_argument, parameters)), value)


def _argument(parameter: inspect.Parameter) -> Argument:
    name, default = parameter.name, parameter.default
    if isinstance(default, Argument):
        return dataclasses.replace(default, name=name)
    if not isinstance(default, numbers.Real):
        raise KernelError(
            f"the argument `{name}` needs a default",
            f"Write {name}=1.0, or {name}=kd.Argument({name!r}, ...).",
        )
    if name == radial.LENGTHSCALE.name:
        return Argument(name, default=float(default), role="length")
    return Argument(name, POSITIVE if float(default) > 0 else REAL, float(default))


def _check_names(entry: Entry) -> None:
    for name in (entry.name, *entry.aliases):
        if not (isinstance(name, str) and re.fullmatch(r"[A-Z][A-Za-z0-9_]*", name)):
            raise KernelError(
                f"{name!r} cannot name a kernel",
                'Use an identifier that starts with a capital letter, as in name="MyKernel".',
            )
        if name in CATALOG or name in _RESERVED:
            raise KernelError(f"there is already a kernel called {name}", "Choose another, with name=...")


def _check_arguments(entry: Entry) -> None:
    names = [name for argument in entry.arguments for name in (argument.name, *argument.aliases)]
    for name in names:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or names.count(name) > 1:
            raise KernelError(
                f"{name!r} cannot name an argument of {entry.name}", "Give each its own ASCII identifier."
            )
    for argument in entry.arguments:
        if not (argument.array or argument.default is None or argument.domain.contains(argument.default)):
            raise KernelError(
                f"the default of `{argument.name}`, {argument.default:g}, is outside {argument.domain}",
                "Give a default within the argument's domain.",
            )
