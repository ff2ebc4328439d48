"""The values that each parameter may take, worked out from its uses."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kerndsl.catalog import NON_NEGATIVE, POSITIVE, REAL, Domain
from kerndsl.errors import KernelError
from kerndsl.language import nodes as n
from kerndsl.language.arithmetic import apply, value_of
from kerndsl.language.parameters import Parameter, Parameters, values

# Increasing functions, with their inverses and the ends of their ranges.
_INVERSES: dict[str, tuple[Callable[[np.ndarray], np.ndarray], float, float]] = {
    "exp": (np.log, 0, math.inf),
    "expm1": (np.log1p, -1, math.inf),
    "log": (np.exp, -math.inf, math.inf),
    "log1p": (np.expm1, -math.inf, math.inf),
    "sinh": (np.arcsinh, -math.inf, math.inf),
    "arcsinh": (np.sinh, -math.inf, math.inf),
    "tanh": (np.arctanh, -1, 1),
    "arctanh": (np.tanh, -math.inf, math.inf),
    "sigmoid": (lambda p: np.log(p) - np.log1p(-p), 0, 1),
    "softplus": (lambda z: z + np.log(-np.expm1(-z)), 0, math.inf),
}


class Use(NamedTuple):
    """A place where a formula of parameters stands, with the values and numbers of axes that it admits."""

    formula: n.Expr
    what: str
    domain: Domain = REAL
    axes: tuple[int, ...] = (0,)
    # Whether a value outside the domain is left for the checker to refute.
    refutable: bool = False
    shape: tuple[int, ...] | None = None


def uses(tree: n.Node) -> Iterator[Use]:
    for syntax in n.walk(tree):
        match syntax:
            case n.Base(entry, formulas):
                for argument, formula in zip(entry.arguments, formulas, strict=True):
                    shape = np.shape(argument.array(**syntax.structure)) if argument.array else None
                    axes = (0, 1) if argument.per_column else (0,)
                    yield Use(
                        formula, f"the {argument.name} of {entry.name}", argument.domain, axes, shape=shape
                    )
            case n.Scale(_, factor):
                yield Use(factor, "a scale factor", NON_NEGATIVE, refutable=True)
            case n.Series(_, n.Call("^", (base, n.Hole()))):
                yield Use(base, "the base of a power", Domain(1, low_closed=True), refutable=True)
            case n.Series(_, formula):
                for part in _constant_parts(formula):
                    yield Use(part, "a coefficient of a series", NON_NEGATIVE, refutable=True)
                for leaf in n.walk(formula):
                    if isinstance(leaf, n.Input | n.RowFunction):
                        yield Use(leaf, "a coefficient of a series")
            case n.Rescaling() | n.Warp():
                for formula in syntax.formulas if isinstance(syntax, n.Warp) else (syntax.formula,):
                    yield from (Use(part, "a number in a formula of x") for part in _constant_parts(formula))
            case n.Shift(_, period):
                yield Use(period, "the period of shift", POSITIVE)
            case n.Pca(_, n.Expr() as axes_formula, n.Expr() as center):
                yield Use(axes_formula, "the axes of pca", axes=(2,))
                yield Use(center, "the center of pca", axes=(1,))
            case n.Pin(_, _, _, landmarks, frequencies, phases):
                if isinstance(landmarks, n.Param):
                    yield Use(landmarks, "the landmarks", axes=(2,))
                if frequencies:
                    yield Use(frequencies, "the frequencies", axes=(2,))
                if phases:
                    yield Use(phases, "the phases", axes=(1,))


def is_constant(formula: n.Expr) -> bool:
    """Whether it depends on neither the inputs nor a kernel's value."""
    return not any(isinstance(part, n.Input | n.Hole | n.RowFunction) for part in n.walk(formula))


def _constant_parts(formula: n.Expr) -> Iterator[n.Expr]:
    if is_constant(formula):
        yield formula
    elif isinstance(formula, n.Call):
        for operand in formula.operands:
            yield from _constant_parts(operand)


def check_values(tree: n.Node, parameters: Parameters, error: type[KernelError]) -> None:
    """Refuse a value of the wrong shape or outside its domain."""
    table = values(parameters)
    for use in uses(tree):
        span = use.formula.span
        if not is_constant(use.formula):
            raise error(
                f"{use.what} cannot depend on x",
                "Use Rescaling(...) to vary a kernel's size with the inputs, or warp(...) to move them.",
                span,
            )
        if isinstance(use.formula, n.Param) and parameters[use.formula.key].ard and 1 not in use.axes:
            raise error(f"{use.what} cannot be 'ard'", "It is one number for all columns.", span)
        try:
            value = value_of(use.formula, table)
        except ValueError:
            raise error(f"the lists in {use.what} do not match in shape", "", span) from None
        if use.shape not in (None, value.shape):
            raise error(f"{use.what} must have shape {use.shape}, and has shape {value.shape}", "", span)
        if use.shape is None and value.ndim not in use.axes:
            wanted = " or ".join(("a number", "a list", "a matrix")[axes] for axes in use.axes)
            raise error(f"{use.what} must be {wanted}, not an array of shape {value.shape}", "", span)
        inside = (REAL if use.refutable else use.domain).contains(value)
        if not inside.all():
            raise error(f"{use.what} must lie in {use.domain}, and is {value[~inside].flat[0]:g}", "", span)


def with_domains(tree: n.Node, parameters: Parameters) -> dict[str, Parameter]:
    """The table with each domain the intersection of the parameter's bounds and its uses' domains."""
    table = values(parameters)
    domains = {key: _between(*p.bounds) if p.bounds else REAL for key, p in parameters.items()}
    for use in uses(tree):
        for key, domain in _narrow(use.formula, use.domain, table):
            if domain.contains(table[key]).all():
                domains[key] &= domain
    return {key: replace(parameter, domain=domains[key]) for key, parameter in parameters.items()}


def _between(low: float, high: float, low_closed: bool = True, high_closed: bool = True) -> Domain:
    return Domain(low, high, low_closed and math.isfinite(low), high_closed and math.isfinite(high))


def _image(domain: Domain, ends: np.ndarray) -> Domain:
    """The interval between the images of the domain's ends under a monotone map."""
    if np.isnan(ends).any():
        return REAL
    (low, low_closed), (high, high_closed) = sorted(
        zip(ends.tolist(), (domain.low_closed, domain.high_closed), strict=True)
    )
    return _between(low + 0.0, high + 0.0, low_closed, high_closed)


def _narrow(formula: n.Expr, target: Domain, table: Mapping[str, np.ndarray]) -> Iterator[tuple[str, Domain]]:
    """Domains for the formula's parameters that keep its value in the target, as far as intervals can."""
    ends, positive = np.array([target.low, target.high], dtype=float), target & POSITIVE
    match formula:
        case n.Param(key):
            yield key, target
        case n.Call("list", items):
            for item in items:
                yield from _narrow(item, target, table)
        case n.Call("neg", (inner,)):
            yield from _narrow(inner, _image(target, -ends), table)
        case n.Call("+", (n.Number(c), inner)) | n.Call("+", (inner, n.Number(c))):
            yield from _narrow(inner, _image(target, ends - c), table)
        case n.Call("-", (inner, n.Number(c))):
            yield from _narrow(inner, _image(target, ends + c), table)
        case n.Call("-", (n.Number(c), inner)):
            yield from _narrow(inner, _image(target, c - ends), table)
        case n.Call("*", (n.Number(c), inner)) | n.Call("*", (inner, n.Number(c))) if c:
            yield from _narrow(inner, _image(target, apply("/", ends, c)), table)
        case n.Call("/", (inner, n.Number(c))):
            yield from _narrow(inner, _image(target, apply("*", ends, c)), table)
        case n.Call("/", (n.Number(c), inner)):
            yield from _narrow(inner, _image(positive, apply("/", c, [positive.low, positive.high])), table)
        case n.Call("^", (inner, n.Number(c))) if c:
            yield from _narrow(
                inner, _image(positive, apply("^", [positive.low, positive.high], 1 / c)), table
            )
        case n.Call("sqrt", (inner,)):
            yield from _narrow(n.Call("^", (inner, n.Number(0.5))), target, table)
        case n.Call(name, (inner,)) if name in _INVERSES:
            inverse, low, high = _INVERSES[name]
            reached = target & Domain(low, high)
            with np.errstate(all="ignore"):
                preimage = inverse(np.array([reached.low, reached.high], dtype=float))
            yield from _narrow(inner, _image(reached, preimage), table)
        case n.Call("+" | "*" | "/" as name, (left, right)):
            # Sums, products and quotients of positive numbers are positive.
            if target.low >= 0:
                yield from _narrow(left, POSITIVE, table)
            if target.low >= 0 or name == "/":
                yield from _narrow(right, POSITIVE, table)
