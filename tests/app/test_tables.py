"""Files as people save them give the clean file's values, or a message that names the cause."""

import datetime
import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kerndsl as kd
from kerndsl.app.dataset import read_training
from kerndsl.app.holdout import Holdout
from kerndsl.app.spec import Data
from kerndsl.app.tables import sheet
from kerndsl.app.tables.write import as_text

KERNEL = "RBF()[date] * RBF()[wind_speed] * Categorical()[site]"
CLEAN = """\
date,wind_speed,site,load
2024-01-31,1.5,NA,1234.5
2024-02-01,-2.25,007,
2024-02-02,-2.25,007,20
2024-12-03,0.125,Zoë,0.5
"""
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def read(content, kernel=KERNEL, name="table.csv", target="load", **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_training(kd.kernel(kernel), Data(path=name, target=target, **options))


def column(*cells, separator=";", **options):
    text = "".join(f"{cell}{separator}{'load' if cell == 'v' else 1}\n" for cell in ("v", *cells))
    return read(text, "RBF()", **options).X["v"].tolist()


def dated(pattern):
    lines = CLEAN.splitlines()
    rows = [f'"{datetime.date.fromisoformat(line[:10]):{pattern}}"{line[10:]}' for line in lines[1:]]
    return "\n".join([lines[0], *rows])


def assert_clean(dataset):
    assert list(dataset.X) == ["date", "wind_speed", "site"]
    assert dataset.X["date"].tolist() == list(map(pd.Timestamp, ["2024-01-31", "2024-02-02", "2024-12-03"]))
    assert dataset.X["wind_speed"].tolist() == [1.5, -2.25, 0.125]
    assert dataset.X["site"].tolist() == ["NA", "007", "Zoë"]
    assert dataset.y.tolist() == [1234.5, 20, 0.5]
    assert dataset.without_target == 1


SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "mac line ends": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1234", "1.234"),
    "thousands spaces": SEMICOLONS.replace("1234", "1\xa0234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": "Load, by site\n\nload,,,\n" + CLEAN,
    "group names": "When,Where,,What\n" + CLEAN,
    "separator hint": "sep=;\n" + SEMICOLONS,
    "comments": '# a "quote\n' + CLEAN + "# the end\n",
    "header spelling": CLEAN.replace("date,wind_speed,site,load", "DATE , Wind Speed,Site,LOAD"),
    "spaces": CLEAN.replace(",", " , "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "index": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "column order": "".join(",".join(line.split(",")[::-1]) + "\n" for line in CLEAN.splitlines()),
    "typography": CLEAN.replace("-2.25", "−２.25").replace("ë", "e\u0308"),
    "padding": CLEAN.replace("NA", "NA\0\0"),
    "missing marker": CLEAN.replace("007,\n", "007,n/a\n"),
    **{
        p: dated(p)
        for p in ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%Y%m%d", "%d-%b-%Y", "%B %d, %Y")
    },
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_a_file_as_people_save_it_reads_as_the_clean_one(content):
    assert_clean(read(content))


def test_gzip_parquet_and_a_named_encoding():
    assert_clean(read(gzip.compress(CLEAN.replace(",", "\t").encode()), name="table.TSV.GZ"))
    assert_clean(read(CLEAN.encode("utf-16"), encoding="utf-16"))
    frame = pd.DataFrame(
        {
            "date": pd.to_datetime(["2024-01-31", "2024-02-01", "2024-02-02", "2024-12-03"], utc=True),
            "wind_speed": [1.5, -2.25, -2.25, 0.125],
            "site": pd.Categorical(["NA", "007", "007", "Zoë"]),
            "load": [1234.5, None, 20, 0.5],
        }
    )
    frame["date"] = frame["date"].dt.tz_convert("Asia/Tokyo")
    assert_clean(read(frame.set_index("date").to_parquet(), name="table.parquet"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("0.125", "calm"), r"line 5, column 'wind_speed': 'calm' is not a number"),
        ("Title\n\n" + CLEAN.replace("20\n", "#DIV/0!\n"), r"line 6, column 'load': '#DIV/0!'"),
        (CLEAN.replace("0.125", "10²"), "'10²' is not a number"),
        (CLEAN.replace("0.125", "1e999"), "line 5.*not a finite number"),
        (CLEAN.replace("0.125", '"0,5"'), "line 5.*'0,5' does not fit the decimal mark"),
        (CLEAN.replace("0.125", ""), r"(?s)line 5, column 'wind_speed': an empty cell.*skip_incomplete"),
        (CLEAN.replace("0.125", "0,125"), "line 5: there are 5 cells, and the header names 4"),
        (CLEAN.replace("12-03", "02-30"), "line 5.*'2024-02-30' is not a date"),
        (CLEAN.replace("12-03", "12-03T10:00Z"), "has no time zone"),
        (dated("%d.%m.%y"), r"(?s)line 2.*century.*date_format"),
        (dated("%d/%m/%Y").replace("03/12", "12/13"), "cannot be in the same order as '31/01/2024'"),
        (CLEAN.replace("Zoë", "na"), r"(?s)'na' may or may not be the label 'NA'.*label_case"),
        (CLEAN.replace(",NA", ',"NA'), "line 2: unexpected end of data"),
        (CLEAN + "2025-01-01,0,Total,1255\n", "line 6.*row of totals"),
        (CLEAN.replace("wind_speed", "wind_sped"), r"(?s)no column 'wind_speed'.*Did you mean 'wind_sped'"),
        (CLEAN.replace("site", "load"), "2 columns that could be 'load'"),
        (CLEAN.encode("cp1252"), r"(?s)not UTF-8.*encoding"),
        (CLEAN.partition("\n")[0], "no rows below its header"),
        ("1,2\n3,4\n", "no header"),
        ("", "is empty"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(content, message):
    with pytest.raises(kd.DataError, match=message):
        read(content)


@pytest.mark.parametrize("name", ["table.csv.gz", "table.parquet"])
def test_a_damaged_file(name):
    with pytest.raises(kd.DataError, match="damaged"):
        read(gzip.compress(CLEAN.encode())[:-12], name=name)


def test_a_stored_nan_is_no_label():
    pq.write_table(pa.table({"site": [1.0, np.nan], "load": [1, 2]}), "table.parquet")
    data = Data(path="table.parquet", target="load", skip_incomplete=True)
    assert read_training(kd.kernel("Categorical()"), data).X["site"].tolist() == ["1"]


def test_a_header_that_numpy_wrote_as_a_comment():
    np.savetxt("table.csv", [[1, 2], [3, 4]], delimiter=",", header="east,load")
    assert sheet.read_sheet("table.csv").names == ("east", "load")


def test_a_file_past_the_limit(monkeypatch):
    monkeypatch.setattr(sheet, "MAX_CHARACTERS", 100)
    with pytest.raises(kd.DataError, match="too large"):
        read(gzip.compress(CLEAN.encode()), name="table.csv.gz")


def test_an_ambiguous_number_is_settled_by_the_file_or_by_a_key():
    with pytest.raises(kd.DataError, match=r"(?s)line 3.*'1.234' could be 1.234 or 1234.*--decimal"):
        column("987", "1.234")
    assert column("987", "1.234", decimal=",") == [987, 1234]
    assert column("987", "1.234", decimal=".") == column("987", "1.234", separator=",") == [987, 1.234]
    with pytest.raises(kd.DataError, match="'1,5' does not fit the decimal mark"):
        column("1.234", "2.345", '"1,5"', separator=",")
    with pytest.raises(kd.DataError, match=r"could be 1\.234 or 1234"):
        column("1,234", "2,345", "1.5")
    assert column("1.234", "2.345", "3.456,5") == [1234, 2345, 3456.5]
    assert read("v;load\n1.234;0,5\n", "RBF()").X["v"].tolist() == [1234]


def test_an_ambiguous_date_is_settled_by_a_key():
    with pytest.raises(kd.DataError, match=r"(?s)line 3.*'01/02/2024' could have the day.*--date-order"):
        column("01/01/2024", "01/02/2024")
    assert column("01/02/2024", date_order="dmy") == [pd.Timestamp(2024, 2, 1)]
    assert column("01/02/2024", date_order="mdy") == [pd.Timestamp(2024, 1, 2)]
    assert column("01.02.24", date_format="%d.%m.%y") == [pd.Timestamp(2024, 2, 1)]


@pytest.mark.parametrize(
    ("text", "utc"),
    [
        ("2024-03", "2024-03-01"),
        ("2024-Q2", "2024-04-01"),
        ("Sept 2024", "2024-09-01"),
        ("1/31/2024 12:05 AM", "2024-01-31 00:05"),
        ("1/31/2024 1:05:07 pm", "2024-01-31 13:05:07"),
        ("2024-01-31T05:30:00.25+05:30", "2024-01-31 00:00:00.25"),
        ("Wed, 31 Jan 2024 01:00:00 -0100", "2024-01-31 02:00"),
    ],
)
def test_spellings_of_a_time(text, utc):
    assert column(text) == [pd.Timestamp(utc)]


def test_keys_for_kinds_gaps_and_labels():
    assert column("1999", kinds={"v": "date"}) == [pd.Timestamp(1999, 1, 1)]
    assert column("1", "-999.0", "broken", "2", missing=[-999, "broken"], skip_incomplete=True) == [1, 2]
    text = "site,load\nNorth,1\nnorth,2\n3.0,3\n3,4\n"
    assert read(text, "Categorical()", label_case="ignore").X["site"].tolist() == ["North", "North", "3", "3"]
    assert read(text, "Categorical()", label_case="match").X["site"].tolist() == ["North", "north", "3", "3"]


def test_default_inputs_are_the_named_columns_or_all_but_the_target_and_an_index():
    text = ",a,b,load\n0,1,2,3\n"
    assert list(read(text, "RBF()").X) == ["a", "b"]
    assert list(read(text, "Rescaling(x[B])").X) == ["B"]
    with pytest.raises(kd.DataError, match="both the target and an input"):
        read(text, "RBF()[load]")


def test_the_last_rows_are_the_latest_in_any_order():
    X = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=10)[::-1]})
    assert np.flatnonzero(Holdout.parse("last:20%").rows(X)).tolist() == [0, 1]
    assert np.flatnonzero(Holdout.parse("last:3").rows(pd.DataFrame({"x": range(10)}))).tolist() == [7, 8, 9]
    assert Holdout.parse("random:4").rows(X).sum() == 4


def test_written_text_is_never_a_formula():
    frame = pd.DataFrame(
        {"=name": ["=1+1", "@a", "-1", "+a", "a,b", "a\r=1"], "x": [-0.1, 2, np.nan, 0, 0, 0]}
    )
    assert as_text(frame) == "'=name,x\n'=1+1,-0.1\n'@a,2\n-1,\n'+a,0\n\"a,b\",0\n\"a\n=1\",0\n"
