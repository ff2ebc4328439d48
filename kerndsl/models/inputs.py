"""An estimator's arguments and data, by scikit-learn's rules and in the phrases that its users know."""

from __future__ import annotations

import numbers
from collections.abc import Collection
from typing import Any

import numpy as np
from scipy.sparse import issparse

from kerndsl.data import Schema, Table, as_targets
from kerndsl.errors import DataError
from kerndsl.language.scope import suggestion
from kerndsl.planner.plan import whole_number


class DataTypeError(DataError, TypeError):
    """The data holds something that is no number, date or text."""


def table_of(X: Any, owner: str, schema: Schema | None = None) -> Table:
    """X, which must have two axes and, after a fit, the columns of the `schema`."""
    if (shape := tuple(getattr(X, "shape", ())))[1:] == (0,):
        cause = f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required."
        raise DataError(cause, "Give at least one column.")
    if issparse(X):
        raise DataError("X is a sparse matrix", "Pass X.toarray().")
    table = Table(X)
    rows, columns = table.shape
    if table.is_series or (table.names is None and columns == 1 and np.asarray(X).ndim == 1):
        raise DataError(
            f"X has shape ({rows},), and {owner} takes two axes: rows and columns",
            "Reshape your data: X.reshape(-1, 1) if it is one column, X.reshape(1, -1) if it is one row.\n"
            'From a data frame, select frame[["name"]].',
        )
    if table.names is None and "other" in table.kinds:
        cause = table.not_numeric(table.kinds.index("other")).cause
        remedy = "Complex data not supported: this argument must be all strings, dates or real numbers."
        raise DataTypeError(cause, remedy)
    if schema and not (schema.names and table.names) and columns != (width := len(schema.kinds)):
        raise DataError(
            f"X has {columns} features, but {owner} is expecting {width} features as input",
            f"Its shape is {table.shape}, and shape {(rows, width)} is needed. Give the columns of the fit.",
        )
    return table


def targets_of(y: Any, rows: int, owner: str, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """y as (rows,) or (rows, targets); after a fit, with the `shape` that one of its rows had then."""
    if y is None:
        raise DataError(f"{owner} requires y to be passed, but the target y is None", "Give one value a row.")
    y = as_targets(np.asarray(y) if hasattr(y, "__array__") and not hasattr(y, "shape") else y, rows)
    if shape is None:
        return y
    if y.size != rows * np.prod(shape):
        cause = f"y has shape {y.shape}, and shape {(rows, *shape)} is needed"
        raise DataError(cause, "Give as many targets as in the fit.")
    return y.reshape(rows, *shape)


def variances_of(noise: Any, rows: int, name: str = "noise") -> float | np.ndarray:
    """A variance, or one a row."""
    single = np.isscalar(noise) or getattr(noise, "shape", None) == ()
    checked = as_targets([noise], 1, name) if single else as_targets(noise, rows, name)
    if checked.size > rows:
        raise DataError(
            f"{name} has shape {checked.shape}", f"Give one number, or one for each of {rows} rows."
        )
    if checked.min() < 0:
        where = "" if single else f" in row {checked.argmin()}"
        raise DataError(f"{name} is {checked.min():g}{where}", "It cannot be negative.")
    return float(checked[0]) if single else checked.ravel()


def seed_of(random_state: Any) -> int:
    """An integer as it is; one drawn from a generator, or for None from NumPy's global one."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int((random_state or np.random).randint(2**31))
    return whole_number(random_state, "random_state", 0)


def one_of(value: Any, name: str, known: Collection[Any]) -> Any:
    if not (isinstance(value, str | bool | np.bool_ | None) and value in known):
        near = suggestion(str(value), (option for option in known if isinstance(option, str)))
        raise DataError(f"{name}={value!r} is not valid", f"{near}Choose from {', '.join(map(repr, known))}.")
    return value


def probability(value: Any, name: str) -> float:
    if not (isinstance(value, numbers.Real) and 0 < float(value) < 1):
        raise DataError(f"{name}={value!r} is not valid", "Give a number between 0 and 1, such as 0.95.")
    return float(value)
