"""A saved model, put to work on a file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

import kerndsl
from kerndsl.app import console
from kerndsl.app.dataset import Dataset, read_new
from kerndsl.app.families import family_of
from kerndsl.app.paths import readable
from kerndsl.errors import DataError

_BATCH_ROWS = 16_384


def load_model(path: str) -> Any:
    model = kerndsl.load(readable(path))
    family_of(model)
    return model


def score(model: Any, dataset: Dataset) -> dict[str, float]:
    with console.progress("Scoring"):
        return family_of(model).scores(model, dataset.X, dataset.targets)


def read_for(model: Any, path: str, options: Mapping[str, Any], target: str | None = None) -> Dataset:
    dataset = read_new(path, model, options, target)
    for note in dataset.notes:
        console.warn(note)
    return dataset


def predict(model: Any, dataset: Dataset, components: bool, keep: Sequence[str]) -> pd.DataFrame:
    """The kept columns, the inputs and the predictions. A row with an empty input has none."""
    family, X = family_of(model), dataset.X
    names = family.components(model) if components else ()
    if components and not names:
        raise DataError(f"a {family.estimator} has no components", "Leave out --components.")
    carried = {
        name: dataset.sheet.columns[dataset.sheet.find(name)].to_pandas(integer_object_nulls=True)
        for name in keep
    }
    complete, batches = X.dropna(), []
    with console.progress("Predicting", len(complete)) as advance:
        for start in range(0, len(complete), _BATCH_ROWS):
            rows = complete.iloc[start : start + _BATCH_ROWS]
            parts = {f"component_{name}": model.predict(rows, component=name) for name in names}
            batches.append(_frame(family.predictions(model, rows) | parts, rows.index))
            advance(f"{start + len(rows):,} of {len(complete):,} rows", start + len(rows))
    results = pd.concat(batches).reindex(X.index)
    columns: dict[str, Any] = {}
    for name, values in (carried | dict(X.items())).items():
        while name in results or name in columns:
            name = f"input_{name}"
        columns[name] = values
    return pd.DataFrame(columns | dict(results.items()))


def _frame(results: Mapping[str, np.ndarray], index: pd.Index) -> pd.DataFrame:
    """A model of several targets gives each result once a target: mean_0, mean_1 and so on."""
    columns: dict[str, np.ndarray] = {}
    for name, values in results.items():
        several = {f"{name}_{i}": column for i, column in enumerate(values.T)} if values.ndim > 1 else None
        columns |= several or {name: values}
    return pd.DataFrame(columns, index)
