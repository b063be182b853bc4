import csv
import os
import resource
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import gpukm
from gpukm.cli import main

# Age splits these people into the first three and the last three; income, the wider column, does not.
PEOPLE = """\
id,name,age,visits,income
1,Ann,20,2,30000
2,=1+1,21,1,50000
3,"Doe, J",22,3,70000
4,Dee,60,11,31000
5,Eli,61,10,51000
6,Fay,62,12,71000
"""
FIT = "fit people.csv -k 2 --exclude id --standardize --n-init 5"
POINTS = np.array([[0, 0], [0, 2], [250, 0], [250, 2]])


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, array_code):
    monkeypatch.chdir(tmp_path)
    Path("people.csv").write_text(PEOPLE)
    np.save("points.npy", POINTS)


@pytest.fixture
def run(capsys):
    def run(command):
        try:
            status = main(shlex.split(command))
        except SystemExit as exit:
            status = exit.code
        return Outcome(status, *capsys.readouterr())

    return run


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def centre_rows(out):
    return sorted(line.split()[1:] for line in out.splitlines() if "%" in line)


def test_a_mixed_table_is_swept_segmented_saved_and_applied_to_another(run):
    swept = run("sweep people.csv -k 2:4 --exclude id --standardize --plot sweep.svg")
    assert [line.split()[0] for line in swept.out.splitlines()[-3:]] == ["2", "3", "4"]
    assert "suggested" in swept.out and "<svg" in Path("sweep.svg").read_text()

    fitted = run(f"{FIT} --model m.npz --labels labels.npy --plot map.png")
    assert (fitted.status, fitted.err) == (0, "")
    assert "columns used: age, visits, income" in fitted.out
    assert "left out: id (excluded), name (text)" in fitted.out
    assert centre_rows(fitted.out) == [
        ["3", "50.0%", "21", "2", "50000"],
        ["3", "50.0%", "61", "11", "51000"],
    ]
    young, old = np.load("labels.npy")[[0, 3]]
    assert_array_equal(np.load("labels.npy"), [young] * 3 + [old] * 3)
    assert Image.open("map.png").format == "PNG"

    Path("new.csv").write_text("Income;shoe;visits;AGE\n30000,5;44;12;65\n90000,0;38;1;19\n")
    assert run("predict m.npz new.csv --labels new-labels.csv --plot new.pdf").status == 0
    assert Path("new-labels.csv").read_text().split() == ["cluster", str(old), str(young)]
    in_python = gpukm.load("m.npz").predict(pd.read_csv("people.csv")[["age", "visits", "income"]])
    assert_array_equal(in_python, np.load("labels.npy"))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_fit_is_the_librarys_on_the_files_joined_in_order(run, metric):
    X = np.random.default_rng(0).normal(size=(90, 2))
    pd.DataFrame(X[:30], columns=["a", "b"]).to_csv("one.csv")
    with duckdb.connect() as connection:
        connection.register("t", {"b": X[30:60, 1].copy(), "a": X[30:60, 0].copy()})
        connection.sql("FROM t").write_parquet("two.parquet")
    np.save("three.npy", X[60:])
    options = f"-k 5 --seed 7 --metric {metric} --device cpu --model m.npz --labels out.parquet --plot p.png"
    assert run(f"fit one.csv two.parquet three.npy {options}").status == 0
    expected = gpukm.KMeans(5, random_state=7, metric=metric).fit(X)
    assert_array_equal(gpukm.load("m.npz").cluster_centers_, expected.cluster_centers_)
    assert_array_equal(duckdb.read_parquet("out.parquet").fetchnumpy()["cluster"], expected.labels_)


def test_a_model_from_python_labels_files(run):
    gpukm.KMeans.from_centers(pd.DataFrame({"income": [70_000, 30_000], "age": [20, 20]})).save("named.npz")
    run("predict named.npz people.csv --labels out.npy")
    assert_array_equal(np.load("out.npy"), [1, 0, 0, 1, 0, 0])
    gpukm.KMeans.from_centers([[60, 10], [20, 2]]).save("plain.npz")
    assert "takes 2 columns" in run("predict plain.npz people.csv").err
    run("predict plain.npz people.csv --columns age,visits --labels out.npy")
    assert_array_equal(np.load("out.npy"), [1, 1, 1, 0, 0, 0])


def test_chosen_columns_of_an_array_are_chosen_again_by_predict(run):
    run("fit points.npy -k 2 --columns column2 --model m.npz --labels fitted.npy")
    assert_allclose(np.sort(gpukm.load("m.npz").cluster_centers_, axis=0), [[0], [2]])
    run("predict m.npz points.npy --labels predicted.npy")
    assert_array_equal(np.load("predicted.npy"), np.load("fitted.npy"))


def test_skipped_rows_keep_their_place_and_kept_text_stays_text(run):
    Path("more.csv").write_text("income,visits,age,name,id\n1,,3,-4.5,007\n40000,2,23,@cmd,8\n,,,,\n")
    command = "fit people.csv more.csv -k 1 --exclude id --skip-bad-rows --keep name,id --labels"
    assert "skipped 1 of 2 rows" in run(f"{command} out.csv").out
    with open("out.csv") as file:
        names, ids, labels = zip(*csv.reader(file), strict=True)
    assert names == ("name", "Ann", "'=1+1", "Doe, J", "Dee", "Eli", "Fay", "-4.5", "'@cmd")
    assert (ids[-2:], labels) == (("007", "8"), ("cluster", *"000000", "-1", "0"))
    run(f"{command} out.parquet")
    assert duckdb.read_parquet("out.parquet").fetchall()[1] == ("=1+1", "2", 0)


def test_odd_column_names_reach_every_output_as_text(run):
    Path("odd.csv").write_text('"=a"", b",$\\x{$,\x1b[31mred\nu,1,2\nv,3,5\n')
    outcome = run("""fit odd.csv -k 1 --keep '"=a"", b"' --labels out.csv --plot p.svg""")
    assert outcome.status == 0 and "\x1b" not in outcome.out
    assert Path("out.csv").read_text().splitlines()[0] == """"'=a"", b",cluster"""


def test_columns_that_would_rule_the_result_are_pointed_out(run):
    Path("totals.csv").write_text(PEOPLE + "21,Total,246,39,303000\n")
    warnings = run("fit people.csv -k 2").err
    assert "'id' counts the rows" in warnings and "--standardize" in warnings
    assert "looks like totals" in run("fit totals.csv -k 2").err


def test_progress_shows_on_a_terminal_unless_declined(run, monkeypatch):
    assert run(FIT).err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "%|" in run(FIT).err
    assert run(f"{FIT} --no-progress").err == ""


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("", "COMMAND"),
        ("fit people.csv", "-k"),
        ("fit people.csv -k 0", "at least 1"),
        ("fit people.csv -k 7 --labels out.csv", "there are 6"),
        ("fit absent.csv -k 2", "absent.csv: No such file"),
        ("fit . -k 2", "folder"),
        ("fit people.csv -k 2 --columns age,height", "no column 'height'"),
        ("fit people.csv -k 2 --columns name", "'name', row 1: 'Ann'"),
        ("fit people.csv -k 2 --device gpu", "device must be"),
        ("fit people.csv -k 2 --device cuda:63", "GPU"),
        ("fit people.csv -k 2 --encoding klingon", "unknown encoding"),
        ("fit people.csv points.npy -k 2", "points.npy: expected the 4 columns"),
        ("fit points.npy holes.npy -k 2 --model out.npz", "holes.npy contains NaN at row 3, column 1"),
        ("fit cube.npy -k 2", "shape (2, 2, 2)"),
        ("fit cut.npy -k 2", "not a whole .npy"),
        ("fit people.csv -k 2 --labels ./people.csv", "overwrite an input"),
        ("fit people.csv -k 2 --model link.csv", "overwrite an input"),
        ("fit people.csv -k 2 --labels out.npy --model out.npy", "both name"),
        ("fit people.csv -k 2 --labels out.xlsx", "must end in"),
        ("fit people.csv -k 2 --labels out.csv --plot absent/p.png", "no folder"),
        ("fit people.csv -k 2 --keep id", "--keep needs --labels"),
        ("predict people.csv people.csv", "not a gpukm model"),
        ("predict model.csv people.csv --labels model.csv", "overwrite an input"),
        ("predict model.csv people.csv", "no column 'weight'"),
        ("sweep people.csv -k 5:2", "rising range"),
        ("sweep people.csv", "Lower -k"),
    ],
)
def test_a_mistake_is_named_and_changes_no_file(run, command, cause):
    np.save("holes.npy", np.where(POINTS.sum(axis=1, keepdims=True) > 251, [1, np.nan], POINTS))
    np.save("cube.npy", np.zeros((2, 2, 2)))
    Path("cut.npy").write_bytes(Path("points.npy").read_bytes()[:-1])
    os.link("people.csv", "link.csv")
    gpukm.KMeans.from_centers(pd.DataFrame({"age": [1], "weight": [2]})).save("model.csv")
    before, outcome = contents(), run(command)
    assert outcome.status in (1, 2) and cause in outcome.err
    assert contents() == before


@pytest.mark.parametrize("outputs", ["--labels old.csv --plot p.png", "--labels old.csv --keep name"])
def test_when_one_output_does_not_fit_none_is_written(run, outputs):
    Path("people.csv").write_text(PEOPLE.replace("Ann", "A" * 9000))
    Path("old.csv").write_text("old")
    before, limits = contents(), resource.getrlimit(resource.RLIMIT_FSIZE)
    gpukm.plot  # noqa: B018  Matplotlib may write its font cache.
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        outcome = run(f"{FIT} {outputs}")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert outcome.status == 1 and "Cannot write" in outcome.err
    assert contents() == before


def test_ctrl_c_leaves_no_file(run, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(gpukm, "save", interrupt)
    before, outcome = contents(), run(f"{FIT} --labels out.csv --model m.npz")
    assert (outcome.status, outcome.err, contents()) == (130, "gpukm: interrupted\n", before)


def test_arrays_need_no_duckdb_and_tables_say_that_they_do(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    monkeypatch.delitem(sys.modules, "gpukm.cli.tables", raising=False)
    assert run("fit points.npy -k 2 --labels out.npy").status == 0
    for command in "fit people.csv -k 2", "fit points.npy -k 2 --labels out.csv":
        assert "pip install duckdb" in run(command).err


def test_the_demo_finds_its_hidden_centres(run):
    outcome = run("demo --rows 20000 --device cpu")
    assert "s on cpu" in outcome.out and "Found 12 of the 12" in outcome.out


def test_info_names_both_kinds_of_device(run):
    assert {"cpu", "cuda"} <= {line.partition(":")[0] for line in run("info").out.splitlines()}


def test_kept_columns_stay_beside_their_labels_in_a_long_file(run):
    duckdb.sql("SELECT i AS id, i % 7 // 4 AS x FROM range(300000) AS t(i)").write_csv("long.csv")
    gpukm.KMeans.from_centers([[0], [1]]).save("m.npz")
    run("predict m.npz long.csv --columns x --keep id --labels out.csv")
    assert_array_equal(pd.read_csv("out.csv"), pd.read_csv("long.csv"))


def test_python_dash_m_is_the_command():
    environment = os.environ | {"PYTHONPATH": str(Path(gpukm.__file__).parents[1])}
    command = [sys.executable, "-m", "gpukm", "fit", "absent.npy", "-k", "2"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "gpukm: error: absent.npy: No such file or directory\n")
