"""Which columns and rows are clustered, and what is said of the others."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpukm.files import text as text_reader

SIZES = [14, 3, 15, 92, 65, 35]


def table(**columns):
    return pd.DataFrame(columns).to_csv(index=False)


def test_every_column_that_is_left_out_has_its_reason(read):
    text = "n,x,day,phone,none,rare,well\n1,2,31.01.2024,555-1234,,,1_1\n"
    text += "2,3,01.02.2024,555-1235,,7,1_2\n3,5,,,,,2_1\n"
    X = read(text, exclude="N")
    reasons = {"n": "excluded", "day": "text", "phone": "text", "none": "empty", "well": "text"}
    assert (X.columns, X.left_out) == (["x"], reasons | {"rare": "under half is numbers"})


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        *[(name, SIZES, "id") for name in ("ID", "customer_id", "CustomerID", "userid", "Order No.")],
        ("Unnamed: 0", SIZES, "row index"),
        ("ZIP Code", SIZES, "code"),
        ("n", range(100, 106), "counts the rows"),
        ("county", ["01001", "36061", "06037", "48201", "17031", "12086"], "code with leading zeros"),
    ],
)
def test_ids_and_codes_are_left_out_unless_asked_for(read, name, cells, reason):
    text = table(x=SIZES, **{name: cells})
    assert read(text).left_out == {name: reason}
    assert read(text, columns=["x", name]).columns == read(text, use_ids=True).columns == ["x", name]


def test_measurements_that_resemble_ids_are_used(read):
    columns = dict.fromkeys(("paid", "uric acid", "price index", "lines_of_code"), SIZES)
    assert read(table(**columns, ID=np.divide(SIZES, 2), even=range(0, 12, 2))).left_out == {}
    assert read(table(x=range(9))).columns == ["x"]


def test_names_are_only_names(read):
    names = ['a"; DROP TABLE kept; --', "$path", "c0", "c0"]
    text = ",".join('"{}"'.format(name.replace('"', '""')) for name in names) + "\n1,2,3,4\n5,6,7,8\n"
    assert_array_equal(read(text, columns=["c0_4", *names[:3]]), [[4, 1, 2, 3], [8, 5, 6, 7]])


def test_a_column_whose_numbers_start_late_is_not_dropped(read, monkeypatch):
    monkeypatch.setattr(text_reader, "BLOCK_CHARACTERS", 500)
    text = "x,y\n" + "1,\n" * 300 + "1,2\n" * 400
    with pytest.raises(ValueError, match="'y' starts without numbers"):
        read(text)
    assert read(text, exclude="y").shape == (700, 1)
    assert read(text, columns=["x", "y"], skip_bad_rows=True).shape == (400, 2)


@pytest.mark.parametrize("block", [300, 10**6])
@pytest.mark.parametrize("name", ["Total", "World"])
@pytest.mark.parametrize("place", [0, 100])
def test_a_row_of_sums_is_left_out(read, monkeypatch, place, name, block):
    monkeypatch.setattr(text_reader, "BLOCK_CHARACTERS", block)
    values = np.random.default_rng(0).integers(1, 50, (100, 2))
    lines = [f"{i + 1},a{i},{x},{y},0.5" for i, (x, y) in enumerate(values)]
    lines.insert(place, f",{name},{values[:, 0].sum()},{values[:, 1].sum()},")
    X = read("\n".join(["n,who,x,y,share", *lines]))
    assert_array_equal(X[:, :2], values)
    assert_array_equal(X.in_file_order(np.arange(100)), np.insert(np.arange(100), place, -1))
    assert f"row {place + 1} holds totals" in repr(X)


@pytest.mark.parametrize(
    ("text", "end"),
    [("a,1,2\nb,3,1\nTOTAL:,70,90\n", "last"), ("Grand total,70,90\na,1,2\nb,3,1\n", "first")],
)
def test_a_total_that_is_not_the_sums_stops_the_run(read, text, end):
    with pytest.raises(ValueError, match=f"{end} row is named a total.*totals='{end}'.*totals='none'"):
        read(f"who,x,y\n{text}")
    assert_array_equal(read(f"who,x,y\n{text}", totals=end), [[1, 2], [3, 1]])
    assert len(read(f"who,x,y\n{text}", totals="none")) == 3


@pytest.mark.parametrize(
    "text",
    ["x\n1\n2\n4\n7\n", "x,y\n1,2\n3,5\n4,7\n", "x,y\n0,0\n0,0\n0,0\n0,0\n", "f,x\nUp,3\nTotal Recall,9\n"],
)
def test_ordinary_rows_are_not_totals(read, text):
    assert len(read(text)) == text.count("\n") - 1
