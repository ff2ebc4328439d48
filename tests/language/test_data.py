"""Arrays, lists and frames to float64 columns."""

import datetime
import json
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse

from kerndsl.data import Schema, Table, as_points, as_targets
from kerndsl.errors import DataError

NOON = 18262.5  # of 2020-01-01, UTC
PARIS = datetime.timezone(datetime.timedelta(hours=1))


@pytest.mark.parametrize(
    "data",
    [
        [0, 1],
        (False, True),
        range(2),
        [[0.0], [1.0]],
        np.array([0, 1], np.uint8),
        np.array([0, 1], np.float32),
        np.array([0, 1.0], object),
        np.ma.array([0, 1]),
        np.array([(0,), (1,)], [("a", int)]),
        jnp.array([0, 1], jnp.bfloat16),
        pd.Series([0, 1], dtype="Int64"),
        pd.Series([False, True], dtype="boolean"),
        pd.DataFrame({"collect": [0.0, 1.0]}),
        pa.table({"a": [0, 1]}),
        {"a": [0, 1]},
    ],
    ids=lambda data: type(data).__name__,
)
def test_numbers(data):
    points = as_points(data)
    assert points.dtype == np.float64 and points.tolist() == [[0], [1]]


@pytest.mark.parametrize(
    ("data", "days"),
    [
        *((np.array(["2020-01-01T12"], f"M8[{unit}]"), NOON) for unit in ("h", "s", "ns")),
        (np.array(["2020-01"], "M8[M]"), NOON - 0.5),
        (np.array(["1969-12-31T18"], "M8[ns]"), -0.25),
        (np.array([36], "m8[h]"), 1.5),
        ([datetime.date(2020, 1, 1)], NOON - 0.5),
        ([datetime.date(1, 1, 1)], -719162),
        ([datetime.datetime(2020, 1, 1, 13, tzinfo=PARIS)], NOON),
        ([pd.Timestamp("2020-01-01 13:00", tz=PARIS)], NOON),
        (pd.Series(pd.to_datetime(["2020-01-01 13:00+01:00"])), NOON),
        (pd.to_datetime(["2020-01-01 13:00+01:00"]), NOON),
        (pd.Series(pd.period_range("2020-01", periods=1, freq="M")), NOON - 0.5),
        (pa.table({"t": [datetime.datetime(2020, 1, 1, 13, tzinfo=PARIS)]}), NOON),
    ],
)
def test_dates_count_days_from_1970_utc(data, days):
    assert Table(data).kinds == ("date",)
    assert as_points(data).item() == days


def test_microseconds_survive():
    times = np.datetime64("2020-01-01", "ns") + np.arange(2) * np.timedelta64(10, "us")
    assert np.diff(as_points(times)[:, 0]).item() * 86400e6 == pytest.approx(10, abs=0.32)  # one ulp


def test_polars():
    pl = pytest.importorskip("polars")
    when = [datetime.datetime(2020, 1, 1, 13, tzinfo=PARIS)] * 2
    frame = pl.DataFrame({"t": when, "c": pl.Series(["b", "a"], dtype=pl.Categorical), "v": [1, 2]})
    schema, (points,) = Schema.of(Table(frame)).encode([Table(frame)])
    assert schema == Schema(("t", "c", "v"), ("date", "text", "number"), ((), ("a", "b"), ()))
    assert points.tolist() == [[NOON, 1, 1], [NOON, 0, 2]]
    assert as_targets(frame["v"], 2).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([[1, 2], [3, np.nan]], "NaN.* row 1, column 1"),
        ([1, -np.inf], "inf.* row 1, column 0"),
        ([1, None], "missing.* row 1"),
        ([1, 10**400], "inf.* row 1"),
        (pd.DataFrame({"a": [1, 2], "b": pd.array([1, None])}), "missing.* row 1, column 'b'"),
        (pd.Series(pd.to_datetime(["2020", None])), "missing.* row 1"),
        ([[1, 2], [3, "n/a"]], "column 1 of X holds text.*'n/a' at row 1"),
        (np.ma.array([[1, 2]], mask=[[0, 1]]), "masked at row 0, column 1"),
        ([1j], "not real numbers"),
        ([[1], [1, 2]], "differ in length"),
        ({"a": [1], "b": [1, 2]}, "differ in length"),
        (scipy.sparse.eye(2), "sparse"),
        ([], "no rows"),
        (np.zeros((2, 0)), "no columns"),
        (np.zeros((2, 2, 2)), r"shape \(2, 2, 2\)"),
        (None, "single NoneType"),
        ("data.csv", "single str"),
    ],
)
def test_bad_data(data, message):
    with pytest.raises(DataError, match=message):
        as_points(data)


def test_a_schema_replays_by_name_and_survives_json():
    table = Table(pd.DataFrame({"c": pd.Categorical([10, 2, 10]), "v": [1.0, 2, 3]}))
    schema, (points,) = Schema.of(table).encode([table])
    assert points.tolist() == [[1, 1], [0, 2], [1, 3]]
    schema = Schema.from_dict(json.loads(json.dumps(schema.to_dict())))
    new = Table(pd.DataFrame({"extra": 0, "v": [4, 5, 6], "c": [10.0, 7, 1]}))
    assert schema.encode([new])[1][0].tolist() == [[1, 4], [3, 5], [2, 6]]
    with pytest.raises(DataError, match="not the description"):
        Schema.from_dict({"names": ["a"], "kinds": ["complex"], "categories": [[]]})


def test_targets_keep_their_shape_and_are_private():
    y = np.array([1.0, 2.0])
    assert as_targets(y, 2).shape == as_targets(pd.Series(y), 2).shape == (2,)
    assert as_targets([[1], [2]], 2).shape == as_targets(pd.DataFrame(y), 2).shape == (2, 1)
    assert not np.shares_memory(as_targets(y, 2), y)
    with pytest.raises(DataError, match=r"b has shape \(2,\).*\(3,\)"):
        as_targets(y, 3, "b")
    with pytest.raises(DataError, match=r"y has a missing value.* row 1"):
        as_targets([1, np.nan], 2)
    with pytest.raises(DataError, match="holds text"):
        as_targets(["a", "b"], 2)


def test_arrays_do_not_import_pandas():
    code = "import sys, kerndsl.data as d; d.as_points([[1, 2.5]]); sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
