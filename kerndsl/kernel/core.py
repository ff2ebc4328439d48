"""The `Kernel` class."""

from __future__ import annotations

import copyreg
import dataclasses
import functools
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from kerndsl.analysis import check_data, require_psd
from kerndsl.catalog import CATALOG, Entry
from kerndsl.codegen import Covariance
from kerndsl.data import Schema, Table
from kerndsl.errors import DataError
from kerndsl.kernel import dense
from kerndsl.kernel.resolve import Resolution, resolve
from kerndsl.kernel.updates import updated
from kerndsl.kernel.views import View, check_levels, omitted_lengthscales, views, with_principal_axes
from kerndsl.language import Expression, algebra, bindings_of, parse, unparse
from kerndsl.language import nodes as n
from kerndsl.language.domains import check_values
from kerndsl.language.latex import to_latex
from kerndsl.language.limits import Meter
from kerndsl.language.parameters import Parameters, read_only, values
from kerndsl.language.settle import append_terms, settle
from kerndsl.language.slots import literal, with_slots

_REMEMBERED_SCHEMAS = 16


class _Structure:
    """A tree with what has been worked out from it, shared by kernels that differ only in values."""

    def __init__(self, tree: n.Node) -> None:
        self.tree = tree
        self._resolutions: dict[Any, Resolution] = {}

    @functools.cached_property
    def size(self) -> int:
        return Meter().check(self.tree)[0]

    @functools.cached_property
    def has_formulas(self) -> bool:
        return any(isinstance(part, n.Call) for part in n.walk(self.tree))

    def resolved(self, parameters: Parameters, schema: Schema) -> Resolution:
        key = schema.names, schema.kinds
        if (resolution := self._resolutions.get(key)) is None:
            if len(self._resolutions) == _REMEMBERED_SCHEMAS:
                self._resolutions.clear()
            resolution = self._resolutions[key] = resolve(self.tree, parameters, *key)
        return resolution


class Kernel:
    """A kernel that is proved positive semidefinite, with its parameter values. It never changes.

    Make one with `kerndsl.kernel`. Once it has met data it has a `schema`, and matches later frames by name.
    """

    # So that `np.float64(2) * k` comes here, and is not taken for an array operation.
    __array_ufunc__ = None

    def __init__(
        self, source: Expression, schema: Schema | None = None, structure: _Structure | None = None
    ) -> None:
        self._structure, self._schema = structure or _Structure(source.tree), schema
        self._resolution = self._structure.resolved(source.parameters, schema) if schema else None
        table = source.parameters
        if self._resolution and self._resolution.ard:
            table = _with_ard_shapes(table, {key: (width,) for key, width in self._resolution.ard.items()})
        self._parameters: Parameters = (
            table if isinstance(table, MappingProxyType) else MappingProxyType(table)
        )

    @property
    def tree(self) -> n.Node:
        """The syntax tree. Once the kernel has met data, every column in it is a position."""
        return self._resolution.tree if self._resolution else self._structure.tree

    @property
    def parameters(self) -> Parameters:
        """The whole table, fixed values too."""
        return self._parameters

    @property
    def schema(self) -> Schema | None:
        return self._schema

    @property
    def source(self) -> Expression:
        """The tree as it was written, with column names and an `ard` that fits any width, and its table."""
        table = self._parameters
        if self._resolution and self._resolution.ard:
            table = _with_ard_shapes(table, dict.fromkeys(self._resolution.ard, ()))
        return Expression(self._structure.tree, table)

    @property
    def params(self) -> dict[str, Any]:
        """The trainable parameters in natural units, as floats and arrays."""
        trainable = ((key, p.value) for key, p in self._parameters.items() if p.trainable)
        return {key: value.copy() if value.ndim else float(value) for key, value in trainable}

    @property
    def components(self) -> dict[str, n.Node]:
        """The named components, each as its `Named` node."""
        return {node.name: node for node in n.walk(self.tree) if isinstance(node, n.Named)}

    @property
    def bindings(self) -> dict[str, Any]:
        """The functions and large arrays that `str` prints by name: `kernel(str(k), **k.bindings) == k`."""
        return bindings_of(self._structure.tree, self._parameters)

    @property
    def columns(self) -> tuple[int, ...]:
        """The positions of the data's columns that a kernel which has met them reads."""
        return self._met().used

    def with_params(self, params: Mapping[str, Any] | None = None, /, **more: Any) -> Kernel:
        """A copy with these values. A fixed parameter may be set too, and stays fixed."""
        if not isinstance(params, Mapping | None):
            raise DataError("with_params takes a dict", 'Write k.with_params({"ell": 0.7}).')
        changes, old, structure = {**(params or {}), **more}, self._parameters, self._structure
        table = updated(old, changes)
        reshaped = any(old[key].ard or table[key].value.shape != old[key].value.shape for key in changes)
        if reshaped or structure.has_formulas:
            check_values(structure.tree, table, DataError)
        result = Kernel(Expression(structure.tree, table), self._schema, None if reshaped else structure)
        # The proof covers every trainable value, but only these shapes and these fixed values.
        if reshaped or not all(old[key].trainable for key in changes):
            require_psd(result.tree, result.parameters, len(self._schema.kinds) if self._schema else None)
        return result

    def with_schema(self, schema: Schema | None) -> Kernel:
        """A copy that expects these columns, or any."""
        return Kernel(self.source, schema, self._structure)

    # Data

    def meet(self, X: Any) -> tuple[Kernel, np.ndarray]:
        """The kernel resolved for this data, and a private (rows, columns) float64 copy of the data."""
        met, (points,) = self.meet_all([X])
        return met, points

    def meet_all(
        self, samples: Sequence[Any], names: Sequence[str] = ("X", "Y")
    ) -> tuple[Kernel, list[np.ndarray]]:
        """`meet` for several samples of the same columns, which share label codes and `pca` axes."""
        tables = [
            Table(sample, names[i] if i < len(names) else f"sample {i}") for i, sample in enumerate(samples)
        ]
        schema = self._schema or Schema.of(next((table for table in tables if table.names), tables[0]))
        resolution = self._resolution or self._structure.resolved(self._parameters, schema)
        if self._schema is None and len(resolution.used) == len(schema.kinds):
            # Every column counts, so one that only a later sample has must not be passed over.
            for table in tables:
                table.require_width(len(schema.kinds))
        schema, arrays = schema.encode(tables, resolution.used, resolution.labels)
        met = self if schema is self._schema else self.with_schema(schema)
        if resolution.needs_axes:
            met = Kernel(with_principal_axes(self.source, met.tree, np.concatenate(arrays)), schema)
        for points in arrays:
            check_data(met.tree, met.parameters, points)
            if resolution.has_levels and self._schema is None:
                check_levels(met.tree, met.parameters, points)
        return met, arrays

    def points(self, X: Any, name: str = "X") -> np.ndarray:
        """New rows, encoded as the data that the kernel has met. Unseen labels get codes of their own."""
        self._met()
        return self.meet_all([X], [name])[1][0]

    def views(self, points: np.ndarray) -> Iterator[View]:
        """Each base kernel of a kernel that has met data, with these points as it sees them."""
        return views(self._met().tree, self._parameters, points)

    def bind(self, X: Any, *more: Any) -> Kernel:
        """The kernel resolved for these pooled samples, with omitted lengthscales taken from them."""
        return self.bind_all([X, *more])[0]

    def bind_all(
        self, samples: Sequence[Any], names: Sequence[str] = ("X", "Y")
    ) -> tuple[Kernel, list[np.ndarray]]:
        """`bind`, with the points that `meet_all` gives."""
        met, arrays = self.meet_all(samples, names)
        found = omitted_lengthscales(met.tree, met.parameters, np.concatenate(arrays))
        return (met.with_params(found) if found else met), arrays

    def __call__(self, X: Any, Y: Any = None) -> np.ndarray:
        """The matrix of values. `White` counts in k(X) only, even if Y is X."""
        met, arrays = self.meet_all([X] if Y is None else [X, Y])
        return dense.gram(Covariance.of(met.tree, values(met.parameters)), *arrays)

    def diag(self, X: Any) -> np.ndarray:
        """The diagonal of k(X)."""
        met, points = self.meet(X)
        return dense.diagonal(Covariance.of(met.tree, values(met.parameters)), points)

    def _met(self) -> Resolution:
        if self._resolution is None:
            raise DataError("this kernel has not met any data", "Call its bind(X) first.")
        return self._resolution

    # Algebra

    def __add__(self, other: Any) -> Kernel:
        if not isinstance(other, Kernel) or other.source.names():
            return self._combine(_binary(algebra.add, "+"), other, closed=True)
        # A long sum is built a term at a time, so this must not visit the terms that are there.
        total, size = append_terms(self.source, self._structure.size, other.source)
        structure = _Structure(total.tree)
        structure.size = size
        return Kernel(total, common_schema([self, other]), structure)

    def __radd__(self, other: Any) -> Kernel:
        # `sum` starts from 0.
        if isinstance(other, int) and other == 0:
            return self
        return self._combine(_binary(algebra.add, "+"), other, closed=True, swapped=True)

    def __sub__(self, other: Any) -> Kernel:
        return self._combine(_binary(algebra.add, "-"), other)

    def __rsub__(self, other: Any) -> Kernel:
        return self._combine(_binary(algebra.add, "-"), other, swapped=True)

    def __mul__(self, other: Any) -> Kernel:
        return self._combine(_binary(algebra.multiply, "*"), other, closed=True)

    def __rmul__(self, other: Any) -> Kernel:
        return self._combine(_binary(algebra.multiply, "*"), other, closed=True, swapped=True)

    def __truediv__(self, other: Any) -> Kernel:
        return self._combine(_binary(algebra.multiply, "/"), other)

    def __pow__(self, exponent: Any) -> Kernel:
        if not _is_number(exponent):
            return NotImplemented
        return self._combine(lambda a, p: algebra.power(a, float(p.parameter.value), None), exponent)

    def __rpow__(self, base: Any) -> Kernel:
        if not _is_number(base):
            return NotImplemented
        return self._combine(lambda a, c: algebra.exponential(c, a, None), base)

    def __getitem__(self, columns: Any) -> Kernel:
        """The kernel of some columns, as `a[0, 2]`, `a[1:4]` or `a["name"]` in the language."""
        selection = tuple(map(_column, columns if isinstance(columns, tuple | list) else [columns]))
        if not selection:
            raise DataError("no column is selected", "Give at least one.")
        return Kernel(settle(n.Columns(with_slots(*self.source), selection)))

    # Indexing selects columns, and must not make a kernel look like an endless sequence.
    __iter__ = None

    def _combine(
        self, operation: Callable[[Any, Any], Any], other: Any, closed: bool = False, swapped: bool = False
    ) -> Kernel:
        """`closed` says that the operation keeps two proved kernels proved."""
        if isinstance(other, str):
            other = proved(parse(other))
        if not (isinstance(other, Kernel) or _is_number(other)):
            return NotImplemented
        operands = [
            with_slots(*self.source),
            with_slots(*other.source) if isinstance(other, Kernel) else literal(other),
        ]
        source = settle(operation(*(operands[::-1] if swapped else operands)))
        schema = common_schema([self, other])
        return Kernel(source, schema) if closed and isinstance(other, Kernel) else proved(source, schema)

    # As a value

    def __eq__(self, other: object) -> bool:
        """Whether the two are written alike, with the same values."""
        if not isinstance(other, Kernel):
            return NotImplemented
        mine, theirs = self._parameters, other._parameters
        alike = self._structure.tree == other._structure.tree and mine.keys() == theirs.keys()
        return alike and all(parameter.same(theirs[key]) for key, parameter in mine.items())

    def __hash__(self) -> int:
        return hash(self._structure.tree)

    def __str__(self) -> str:
        return unparse(self._structure.tree, self._parameters)

    def __format__(self, spec: str) -> str:
        """`f"{k:.4}"` shows four digits."""
        digits = spec.removeprefix(".").removesuffix("g")
        if spec.startswith(".") and digits.isdecimal():
            return unparse(self._structure.tree, self._parameters, int(digits))
        return format(str(self), spec)

    def __repr__(self) -> str:
        text = "; ".join(str(self).split("\n"))
        return f"kernel({text!r})"

    def _repr_latex_(self) -> str:
        return to_latex(self._structure.tree, self._parameters)

    def __deepcopy__(self, memo: Any) -> Kernel:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        tree, parameters = self.source
        return _restored, (tree, dict(parameters), self._schema)


def proved(source: Expression, schema: Schema | None = None) -> Kernel:
    require_psd(*source)
    return Kernel(source, schema)


def common_schema(operands: Sequence[Any]) -> Schema | None:
    """The columns that the bound kernels among the operands expect, which must be the same."""
    schemas = [k.schema for k in operands if isinstance(k, Kernel) and k.schema]
    if not schemas:
        return None
    columns = zip(*(schema.categories for schema in schemas), strict=False)
    categories = tuple(max(known, key=len) for known in columns)
    for schema in schemas:
        codes_agree = all(a == b[: len(a)] for a, b in zip(schema.categories, categories, strict=False))
        if (schema.names, schema.kinds) != (schemas[0].names, schemas[0].kinds) or not codes_agree:
            raise DataError(
                "these kernels are bound to different columns or labels",
                "Combine them first and bind the result, or bind both to the same data.",
            )
    return dataclasses.replace(schemas[0], categories=categories)


def _with_ard_shapes(parameters: Parameters, shapes: Mapping[str, tuple[int, ...]]) -> Parameters:
    table = dict(parameters)
    for key, shape in shapes.items():
        table[key] = dataclasses.replace(
            table[key], value=read_only(np.full(shape, table[key].value.flat[0]))
        )
    return table


def _is_number(value: Any) -> bool:
    is_scalar_array = getattr(value, "shape", None) == () and np.asarray(value).dtype.kind in "iuf"
    return is_scalar_array or isinstance(value, numbers.Real)


def _binary(join: Callable[..., Any], sign: str) -> Callable[[Any, Any], Any]:
    return lambda left, right: join(left, [(sign, right)], None)


def _column(column: Any) -> n.Column | n.ColumnRange:
    if isinstance(column, str):
        return column
    if isinstance(column, numbers.Integral) and not isinstance(column, bool):
        return int(column)
    if isinstance(column, slice) and column.step != 0:
        ends = column.start, column.stop, column.step
        if all(isinstance(end, numbers.Integral | None) for end in ends):
            return n.ColumnRange(*(None if end is None else int(end) for end in ends))
    raise DataError(f"{column!r} is not a column", "Give a position, a range such as 1:4, or a name.")


def _restored(tree: n.Node, parameters: Parameters, schema: Schema | None) -> Kernel:
    table = {key: dataclasses.replace(p, value=read_only(p.value)) for key, p in parameters.items()}
    return Kernel(Expression(tree, table), schema)


def _entry(name: str) -> Entry:
    if name not in CATALOG:
        raise DataError(f"the kernel {name} is not registered", "Register it before loading this.")
    return CATALOG[name]


# An entry holds functions and is compared by identity, so it travels as its name.
copyreg.pickle(Entry, lambda entry: (_entry, (entry.name,)))
