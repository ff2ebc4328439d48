"""The calls of the language, each turned from its argument phrases into a node."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kerndsl.catalog import Argument, Entry
from kerndsl.errors import ParseError
from kerndsl.language import nodes as n
from kerndsl.language.limits import MAX_GROUP_ORDER
from kerndsl.language.parameters import read_only
from kerndsl.language.phrases import Phrase
from kerndsl.language.scope import suggestion
from kerndsl.language.slots import Slot, as_structure, frozen, literal, marked

if TYPE_CHECKING:
    from kerndsl.language.elaborate import Reader

LANDMARK_METHODS = ("rpcholesky", "rls", "rls-accelerated", "uniform", "kmeans")
# Each pin's arguments after the kernel. The first is its size.
PINS: dict[str, tuple[str, ...]] = {
    "exact": (),
    "icd": ("rank",),
    "nystrom": ("rank", "landmarks"),
    "rff": ("features", "frequencies", "phases"),
    "vecchia": ("neighbors",),
    "statespace": (),
    "iterative": (),
}


def signature(
    call: Phrase,
    required: Sequence[str],
    optional: Sequence[str] = (),
    rest: list[Phrase] | None = None,
    aliases: Mapping[str, str] | None = None,
) -> dict[str, Phrase]:
    """The call's arguments by name. Given `rest`, positional ones beyond the required go there."""
    called, names = call.words[0], [*required, *optional]
    takes = f"{called} takes {', '.join(names) or 'no named arguments'}."
    positional = iter(names if rest is None else required)
    given: dict[str, Phrase] = {}
    keywords = False
    for part in call.parts:
        if part.kind == "keyword":
            keywords, name = True, part.words[0]
            name = name if name in names else (aliases or {}).get(name, name)
            if name not in names:
                raise ParseError(
                    f"{called} has no argument '{name}'", suggestion(name, names) + takes, part.span
                )
            if name in given:
                raise ParseError(f"{called} is given '{name}' twice", takes, part.span)
            given[name] = part.parts[0]
        elif keywords:
            raise ParseError("an argument without a name follows one with a name", takes, part.span)
        elif name := next(positional, ""):
            given[name] = part
        elif rest is not None:
            rest.append(part)
        else:
            raise ParseError(f"too many arguments for {called}", takes, part.span)
    for name in required:
        if name not in given:
            raise ParseError(f"{called} needs its argument '{name}'", takes, call.span)
    return given


def base(read: Reader, call: Phrase, entry: Entry) -> n.Base:
    names = [argument.name for argument in entry.arguments]
    aliases = {alias: argument.name for argument in entry.arguments for alias in argument.aliases}
    given = signature(call, (), names, aliases=aliases)
    if entry.ambiguous_alone and len(call.parts) == 1 and call.parts[0].kind != "keyword":
        choices = " or ".join(f"{entry.name}({name}=...)" for name in names[:2])
        raise ParseError(f"one unnamed argument of {entry.name} is ambiguous", f"Write {choices}.", call.span)
    for argument in entry.arguments:
        if argument.name not in given and argument.default is None and not argument.array:
            remedy = f"{entry.name} takes {', '.join(names)}."
            raise ParseError(f"{entry.name} needs its argument '{argument.name}'", remedy, call.span)
    formulas: list[n.Expr] = []
    numbers = {
        a.name: _structure(read, given[a.name], a, entry) if a.name in given else a.default
        for a in entry.arguments
        if a.kind == "structure"
    }
    for argument in entry.arguments:
        phrase = given.get(argument.name)
        if argument.kind == "structure":
            formulas.append(
                n.Number(float(numbers[argument.name] or 0), span=phrase.span if phrase else None)
            )
        elif phrase is None:
            default = read_only(argument.array(**numbers) if argument.array else argument.default)
            read.meter.count_defaults(default.size, call.span)
            formulas.append(literal(default, call.span, omitted=True))
        elif isinstance(formula := read.formula(phrase), Slot) and formula.parameter.ard:
            formulas.append(
                marked(formula, value=read_only(1 if argument.default is None else argument.default))
            )
        else:
            formulas.append(frozen(formula) if argument.kind == "held" else formula)
    return n.Base(entry, tuple(formulas))


def _structure(read: Reader, phrase: Phrase, argument: Argument, entry: Entry) -> float:
    if not argument.domain.contains(value := read.number(phrase)):
        cause = f"the {argument.name} of {entry.name} must lie in {argument.domain}, and is {value:g}"
        raise ParseError(cause, "", phrase.span)
    return value


def _fixed(read: Reader, call: Phrase) -> n.Expr:
    formula = read.formula(phrase := signature(call, ["value"])["value"])
    if isinstance(formula, Slot) and formula.parameter.ard:
        raise ParseError("'ard' has no value to fix", "Write a list, as in fixed([1, 2]).", phrase.span)
    return frozen(formula)


def _bounded(read: Reader, call: Phrase) -> n.Expr:
    given = signature(call, ["value", "low", "high"])
    slot, low, high = read.formula(given["value"]), read.number(given["low"]), read.number(given["high"])
    if not isinstance(slot, Slot) or slot.parameter.ard:
        raise ParseError(
            "only a number, a list or a named parameter can be bounded",
            "Write a starting value, or bound the parameters that the formula uses.",
            given["value"].span,
        )
    if slot.parameter.bounds:
        low, high = max(low, slot.parameter.bounds[0]), min(high, slot.parameter.bounds[1])
    if not low < high:
        raise ParseError(
            f"the bounds {low:g} and {high:g} leave no room", "Write the lower first.", call.span
        )
    if not np.all((low <= slot.parameter.value) & (slot.parameter.value <= high)):
        raise ParseError(
            f"the value is outside its bounds, {low:g} and {high:g}",
            "Write bounded(value, low, high) with the value between the two.",
            given["value"].span,
        )
    return marked(slot, bounds=(low, high))


def _rescaling(read: Reader, call: Phrase) -> n.Node:
    return n.Rescaling(as_structure(read.formula(signature(call, ["stdfun"])["stdfun"])))


def _warp(read: Reader, call: Phrase) -> n.Node:
    rest: list[Phrase] = []
    inner = read.kernel(signature(call, ["kernel"], rest=rest)["kernel"])
    if not rest:
        raise ParseError(
            "warp needs a formula for each new column", "Write warp(a, log(x[0]), x[1]).", call.span
        )
    return n.Warp(inner, tuple(as_structure(read.formula(phrase)) for phrase in rest))


def _wrapper(kind: Callable[[n.Node], n.Node]) -> Callable[[Reader, Phrase], n.Node]:
    return lambda read, call: kind(read.kernel(signature(call, ["kernel"])["kernel"]))


def _diff(read: Reader, call: Phrase) -> n.Node:
    given = signature(call, ["kernel"], ["column"])
    return n.Diff(read.kernel(given["kernel"]), read.column(given["column"]) if "column" in given else 0)


def _pin(read: Reader, call: Phrase) -> n.Node:
    backend = call.words[0]
    given = signature(call, ["kernel"], PINS[backend])
    inner, size, options = read.kernel(given.pop("kernel")), None, dict[str, Any]()
    for name, phrase in given.items():
        if name == PINS[backend][0]:
            size = read.integer(phrase, f"the {name}", 1)
        elif name == "landmarks" and (method := read.text(phrase)) is not None:
            if method not in LANDMARK_METHODS:
                choices = f"Choose from {', '.join(LANDMARK_METHODS)}, or bind an array of points."
                remedy = suggestion(method, LANDMARK_METHODS) + choices
                raise ParseError(f"unknown landmark method '{method}'", remedy, phrase.span)
            options[name] = method
        else:
            options[name] = array = read.array(phrase, f"the {name}")
            if name != "phases" and array.parameter.value.ndim == 1:
                options[name] = marked(array, value=array.parameter.value[:, None])
    if "phases" in options and "frequencies" not in options:
        raise ParseError("phases need their frequencies", "Bind frequencies too.", given["phases"].span)
    counts = {name: len(v.parameter.value) for name, v in options.items() if isinstance(v, Slot)}
    if size:
        counts[PINS[backend][0]] = size
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{name} {count}" for name, count in counts.items())
        raise ParseError(f"the sizes in {backend} disagree: {listed}", "Make them equal.", call.span)
    return n.Pin(inner, backend, size, **options)


def _hkd(read: Reader, call: Phrase) -> n.Node:
    rest: list[Phrase] = []
    given = signature(call, ["kernel"], ["part"], rest)
    inner, maps = read.kernel(given["kernel"]), tuple(map(read.cyclic_map, rest))
    if not maps:
        raise ParseError("hkd needs a cyclic map", "Write hkd(a, negate()), for example.", call.span)
    orders = [order for cyclic in maps for order in n.orders(cyclic)]
    if math.prod(orders) > MAX_GROUP_ORDER:
        raise ParseError(
            f"the maps make too large a group: the limit is {MAX_GROUP_ORDER:,} elements",
            "Use fewer maps, or lower orders.",
            call.span,
        )
    if "part" not in given:
        return n.Harmonic(inner, maps)
    phrases = read.items(given["part"])
    if len(phrases) != len(orders):
        raise ParseError(
            f"part has {len(phrases)} entries, and needs {len(orders)}",
            "Give a list with one index a map; pca(J) counts as J maps.",
            given["part"].span,
        )
    part = (read.integer(p, "the part", 0, order // 2) for p, order in zip(phrases, orders, strict=True))
    return n.Harmonic(inner, maps, tuple(part))


def _distinct(columns: Sequence[n.Column], call: Phrase) -> tuple[Any, ...]:
    if len(set(columns)) < len(columns):
        raise ParseError(f"{call.words[0]} names a column twice", "Name each once.", call.span)
    return tuple(columns)


def _negate(read: Reader, call: Phrase) -> n.CyclicMap:
    signature(call, ())
    return n.Reflect()


def _reflect(read: Reader, call: Phrase) -> n.CyclicMap:
    rest: list[Phrase] = []
    signature(call, (), rest=rest)
    if not rest:
        raise ParseError(
            "reflect needs the columns to negate", "Write reflect(0), or negate() for all.", call.span
        )
    return n.Reflect(_distinct([read.column(item) for phrase in rest for item in read.items(phrase)], call))


def _rotate(read: Reader, call: Phrase) -> n.CyclicMap:
    given = signature(call, ["order"], ["plane"])
    plane = [read.column(item) for item in read.items(given["plane"])] if "plane" in given else [0, 1]
    if len(plane) != 2:
        raise ParseError("a plane is two columns", "Write plane=[0, 1].", given["plane"].span)
    return n.Rotate(read.integer(given["order"], "the order", 1, MAX_GROUP_ORDER), _distinct(plane, call))


def _shift(read: Reader, call: Phrase) -> n.CyclicMap:
    given = signature(call, ["order", "period"], ["column"])
    order = read.integer(given["order"], "the order", 1, MAX_GROUP_ORDER)
    column = read.column(given["column"]) if "column" in given else 0
    return n.Shift(order, as_structure(read.formula(given["period"])), column)


def _permute(read: Reader, call: Phrase) -> n.CyclicMap:
    phrase = signature(call, ["columns"])["columns"]
    columns = [read.integer(item, "a column position", 0) for item in read.items(phrase)]
    if sorted(columns) != list(range(len(columns))):
        remedy = f"List each of 0 to {len(columns) - 1} once."
        raise ParseError("this is not a permutation of the columns", remedy, phrase.span)
    return n.Permute(tuple(columns))


def _pca(read: Reader, call: Phrase) -> n.CyclicMap:
    given = signature(call, ["count"], ["axes", "center"])
    count = read.integer(given["count"], "the number of reflections", 1, MAX_GROUP_ORDER.bit_length() - 1)
    if len(given) == 1:
        return n.Pca(count)
    given = signature(call, ["count", "axes", "center"])
    axes = read.array(given["axes"], "the axes")
    matrix = axes.parameter.value
    if matrix.ndim != 2 or not np.allclose(matrix @ matrix.T, np.eye(len(matrix)), rtol=0, atol=1e-10):
        remedy = "Leave them out, and they are taken from the data."
        raise ParseError("the axes of pca must be orthonormal rows", remedy, given["axes"].span)
    return n.Pca(count, axes, read.array(given["center"], "the center"))


CONSTRUCTS: dict[str, Callable[[Reader, Phrase], n.Syntax]] = {
    "fixed": _fixed,
    "bounded": _bounded,
    "Rescaling": _rescaling,
    "warp": _warp,
    "sphere": _wrapper(n.Sphere),
    "normalize": _wrapper(n.Normalize),
    "assume_psd": _wrapper(n.AssumePSD),
    "diff": _diff,
    "hkd": _hkd,
    "negate": _negate,
    "reflect": _reflect,
    "rotate": _rotate,
    "shift": _shift,
    "permute": _permute,
    "pca": _pca,
    **dict.fromkeys(PINS, _pin),
}
