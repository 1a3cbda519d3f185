import csv

import numpy as np
import pyarrow.parquet as pq
import pytest

from fedchain.errors import InputError
from fedchain.tables import write_table


def read_back(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("kind", [list, np.array])
def test_csv_text_cannot_start_a_formula(tmp_path, kind):
    risky, safe = ["=1+1", "+A1", "-1+1", "@SUM(A1)", " =1", "\tx"], ["-5", "007", 'é, "b"\nc']
    write_table(tmp_path / "it's.CSV", {'="a"': kind(risky + safe), "score": np.full(9, -0.5, np.float32)})
    cells = [f"'{cell}" for cell in risky] + safe
    assert read_back(tmp_path / "it's.CSV") == [['\'="a"', "score"], *([cell, "-0.5"] for cell in cells)]


def test_parquet_keeps_text_and_types(tmp_path):
    columns = {"item": ["=1", "007"], "rank": np.arange(4)[::2], "score": [0.5, -1.0], "title": [None, "=x"]}
    write_table(tmp_path / "out.parquet", columns)
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == {**columns, "rank": [0, 2]}


def test_no_rows_leave_a_header_in_place_of_the_old_file(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    write_table(path, {"user": [], "rank": np.array([], int)})
    assert read_back(path) == [["user", "rank"]]
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("name", "message"),
    [("out.txt", r"\.csv or \.parquet"), ("gone/out.csv", "No such file"), ("folder.csv", "directory")],
)
def test_a_failed_write_leaves_nothing_behind(tmp_path, name, message):
    (tmp_path / "folder.csv").mkdir()
    with pytest.raises(InputError, match=message):
        write_table(tmp_path / name, {"a": [1]})
    assert [path.name for path in tmp_path.iterdir()] == ["folder.csv"]
