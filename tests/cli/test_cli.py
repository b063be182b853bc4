import csv
import io
import json
import os
import resource
import shlex
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import gpukm
from gpukm.algorithm import lloyd
from gpukm.cli import main
from gpukm.files import arrays, text
from tests.support.new_process import run_script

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
    pd.DataFrame({"b": X[30:60, 1], "a": X[30:60, 0]}).to_parquet("two.parquet")
    np.save("three.npy", X[60:])
    options = f"-k 5 --seed 7 --metric {metric} --device cpu --model m.npz --labels out.parquet --plot p.png"
    assert run(f"fit one.csv two.parquet three.npy {options}").status == 0
    expected = gpukm.KMeans(5, random_state=7, metric=metric).fit(X)
    assert_array_equal(gpukm.load("m.npz").cluster_centers_, expected.cluster_centers_)
    assert_array_equal(pd.read_parquet("out.parquet")["cluster"], expected.labels_)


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
    assert pd.read_parquet("out.parquet").iloc[1].tolist() == ["=1+1", "2", 0]


def test_odd_column_names_reach_every_output_as_text(run):
    Path("odd.csv").write_text('"=a"", b",$\\x{$,\x1b[31mred\nu,1,2\nv,3,5\n')
    outcome = run("""fit odd.csv -k 1 --keep '"=a"", b"' --labels out.csv --plot p.svg""")
    assert outcome.status == 0 and "\x1b" not in outcome.out
    assert Path("out.csv").read_text().splitlines()[0] == """"'=a"", b",cluster"""


def test_columns_that_would_rule_the_result_are_pointed_out(run):
    np.save("counted.npy", np.c_[np.arange(9), np.ones(9)])
    assert "'column1' counts the rows" in run("fit counted.npy -k 2").err
    assert "--standardize" in run("fit people.csv -k 2").err


def test_ids_and_totals_are_left_out_and_options_bring_them_back(run):
    Path("totals.csv").write_text(PEOPLE + "21,Total,246,39,303000\n")
    out = run("fit totals.csv -k 1 --labels out.npy").out
    assert "left out: id (id), name (text)" in out and "row 7 holds totals" in out
    assert_array_equal(np.load("out.npy"), [0] * 6 + [-1])
    out = run("fit totals.csv -k 1 --use-ids --totals none").out
    assert "7 rows" in out and "columns used: id, age" in out


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_a_kept_column_whose_type_differs_between_files_keeps_its_values(run, output):
    pd.DataFrame({"x": [1.5], "ref": [7]}).to_parquet("a.parquet")
    pd.DataFrame({"x": [2.5], "ref": [0.5]}).to_parquet("b.parquet")
    Path("c.csv").write_text("x,ref\n3.5,00001\n")
    run(f"fit a.parquet b.parquet c.csv -k 1 --columns x --keep ref --labels {output}")
    written = pd.read_csv(output, dtype=str) if output == "out.csv" else pd.read_parquet(output)
    assert written["ref"].tolist() == ["7", "0.5", "00001"]
    run("fit a.parquet a.parquet -k 1 --columns x --keep ref --labels same.parquet")
    assert pd.read_parquet("same.parquet")["ref"].tolist() == [7, 7]


@pytest.mark.parametrize("command", ["predict m.npz", "fit -k 2 --init m.npz"])
def test_a_pipe_goes_in_and_only_labels_come_out(run, monkeypatch, command):
    gpukm.KMeans.from_centers([[0, 0], [10, 0]]).save("m.npz")
    piped = b"who,x,y\na,3,4\nb,,1\nc,-3,-4\nd,10,0\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(piped))))
    outcome = run(f"{command} - --labels - --keep who --distances --skip-bad-rows")
    assert outcome.out == "who,cluster,distance\na,0,5\nb,-1,\nc,0,5\nd,1,0\n"
    assert "columns used: x, y" in outcome.err


def test_json_gives_the_result_of_each_command(run):
    fitted = json.loads(run(f"{FIT} --model m.npz --json").out)
    assert (fitted["columns"], fitted["sizes"]) == (["age", "visits", "income"], [3, 3])
    assert fitted["files"][0]["left_out"] == {"id": "excluded", "name": "text"}
    assert_allclose(sorted(fitted["centers"]), [[21, 2, 50000], [61, 11, 51000]])
    assert fitted["inertia"] == gpukm.load("m.npz")[1].inertia_
    assert json.loads(run("predict m.npz people.csv --json").out)["centers"] == fitted["centers"]
    swept = json.loads(run("sweep people.csv -k 1:3 --standardize --n-init 5 --json").out)
    assert (swept["k"], swept["best_k"], swept["silhouette"][0]) == ([1, 2, 3], 2, None)


def test_the_start_and_the_effort_reach_the_fit(run):
    X = np.random.default_rng(0).normal(size=(200, 2))
    np.save("x.npy", X)
    run("fit x.npy -k 9 --init random --refine 2 --max-iter 1 --model m.npz")
    expected = gpukm.KMeans(9, init="random", n_init=1, refine=2, max_iter=1, random_state=0).fit(X)
    assert_array_equal(gpukm.load("m.npz").cluster_centers_, expected.cluster_centers_)


def test_a_table_of_centres_is_in_the_files_units_and_matched_by_name(run):
    Path("start.csv").write_text("income,visits,age\n51000,11,61\n50000,2,21\n")
    run("fit people.csv -k 2 --standardize --init start.csv --labels out.npy")
    assert_array_equal(np.load("out.npy"), [1, 1, 1, 0, 0, 0])


def test_predict_holds_neither_the_rows_nor_the_labels(run, monkeypatch):
    monkeypatch.setattr(arrays, "BLOCK_VALUES", 4000)
    X = np.random.default_rng(0).normal(size=(800_000, 2))
    np.save("x.npy", X)
    run("fit x.npy -k 2 --max-iter 1 --standardize --model m.npz")
    tracemalloc.start()
    run("predict m.npz x.npy --labels out.npy")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(np.load("out.npy"), gpukm.load("m.npz").predict(X))
    assert peak < 3.5 * len(X)  # A label takes four bytes.


def test_progress_shows_on_a_terminal_unless_declined(run, monkeypatch):
    assert run(FIT).err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    shown = run(FIT).err
    assert all(word in shown for word in ("reading", "6 rows", "standardizing", "iterating"))
    assert run(f"{FIT} --no-progress").err == ""


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("", "COMMAND"),
        ("fit people.csv", "-k"),
        ("fit people.csv -k 0", "at least 1"),
        ("fit people.csv -k 7 --labels out.csv", "there are 6"),
        ("fit absent.csv -k 2", "absent.csv: No such file"),
        ("fit . -k 2", "several kinds of file"),
        ("fit people.csv -k 2 --columns age,height", "no column 'height'"),
        ("fit people.csv -k 2 --columns name", "'name', row 1: 'Ann'"),
        ("fit people.csv -k 2 --device gpu", "device must be"),
        ("fit people.csv -k 2 --device cuda:63", "GPU"),
        ("fit people.csv -k 2 --encoding klingon", "unknown encoding"),
        ("fit people.csv points.npy -k 2", "points.npy: expected the 3 columns"),
        ("fit points.npy holes.npy -k 2 --model out.npz", "holes.npy: column 'column2', row 4"),
        ("fit cube.npy -k 2", "shape (2, 2, 2)"),
        ("fit cut.npy -k 2", "not a whole .npy"),
        ("fit people.csv -k 2 --labels ./people.csv", "overwrite an input"),
        ("fit people.csv -k 2 --model link.csv", "overwrite an input"),
        ("fit people.csv -k 2 --labels out.npy --model out.npy", "both name"),
        ("fit people.csv -k 2 --labels out.xlsx", "must end in"),
        ("fit people.csv -k 2 --labels out.csv --plot absent/p.png", "no folder"),
        ("fit people.csv -k 2 --keep id", "--keep needs --labels"),
        ("fit people.csv -k 2 --labels out.npy --distances", "--distances needs --labels"),
        ("fit people.csv -k 2 --labels - --json", "both need standard output"),
        ("fit points.npy -k 2 --init kmeans", "random or a file"),
        ("fit points.npy -k 2 --init points.npy", "has 4 centres of 2 columns"),
        ("fit people.csv -k 2 --init model.csv --model model.csv", "overwrite an input"),
        ("predict model.csv points.npy holes.npy --labels out.csv", "holes.npy: column"),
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


def test_sigterm_leaves_no_file(run, monkeypatch):
    run(f"{FIT} --model m.npz")
    monkeypatch.setattr(gpukm.KMeans, "predict", lambda *args: signal.raise_signal(signal.SIGTERM))
    before, outcome = contents(), run("predict m.npz people.csv --labels out.csv")
    assert (outcome.status, contents()) == (143, before)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_leaves_a_checkpoint_that_the_same_command_resumes(run, monkeypatch, number, status):
    np.save("many.npy", np.random.default_rng(0).random((500, 2)))
    command = "fit many.npy -k 9 --init random --json"
    expected = json.loads(run(command).out)
    moves, move_to_means = [], lloyd.move_to_means

    def move(assignment):
        moves.append(assignment)
        if len(moves) == 4:
            signal.raise_signal(number)
        return move_to_means(assignment)

    monkeypatch.setattr(lloyd, "move_to_means", move)
    assert run(f"{command} --checkpoint state").status == status
    assert "n_clusters=9, not 8" in run(f"{command} --checkpoint state -k 8").err
    resumed = json.loads(run(f"{command} --checkpoint state --model m.npz").out)
    assert resumed | {"seconds": 0} == expected | {"seconds": 0}
    assert len(moves) == expected["n_iter"] + 1
    assert not Path("state").exists() and gpukm.load("m.npz").checkpoint is None


def test_arrays_need_no_arrow_and_tables_say_that_they_do():
    script = """
        import sys
        sys.modules["pyarrow"] = sys.modules["pandas"] = None
        from gpukm.cli import main
        sys.stderr = sys.stdout
        for files in "points.npy --labels out.npy", "people.csv", "points.npy --labels out.csv":
            main(["fit", "-k", "2", *files.split()])
    """
    out = run_script(script.replace("import sys", f"import os, sys; os.chdir({os.getcwd()!r})"))
    assert out.count("pip install pyarrow") == 2 and len(np.load("out.npy")) == 4


def test_the_demo_finds_its_hidden_centres(run):
    outcome = run("demo --rows 20000 --device cpu")
    assert "s on cpu" in outcome.out and "Found 12 of the 12" in outcome.out


def test_info_names_both_kinds_of_device(run):
    assert {"cpu", "cuda"} <= {line.partition(":")[0] for line in run("info").out.splitlines()}


@pytest.mark.parametrize("command", ["predict m.npz", "fit -k 2 --init m.npz"])
def test_kept_columns_stay_beside_their_labels_in_a_long_file(run, monkeypatch, command):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 5000)
    pd.DataFrame({"id": range(3000), "x": np.arange(3000) % 7 // 4}).to_csv("long.csv", index=False)
    gpukm.KMeans.from_centers([[0], [1]]).save("m.npz")
    run(f"{command} long.csv --columns x --keep id --labels out.csv")
    assert_array_equal(pd.read_csv("out.csv"), pd.read_csv("long.csv"))


def test_python_dash_m_is_the_command():
    environment = os.environ | {"PYTHONPATH": str(Path(gpukm.__file__).parents[1])}
    command = [sys.executable, "-m", "gpukm", "fit", "absent.npy", "-k", "2"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "gpukm: error: absent.npy: No such file or directory\n")


def test_size_limits_hold_and_distances_are_to_the_rows_own_centres(run):
    X = np.array([0.0, 1, 2, 3, 4, 20])[:, None]
    np.save("line.npy", X)
    for options, sizes in (("--balanced", [3, 3]), ("--size-max 4", [4, 2]), ("--size-min 2", [4, 2])):
        outcome = run(f"fit line.npy -k 2 {options} --json --labels out.csv --distances --model m.npz")
        result, (labels, distances) = json.loads(outcome.out), pd.read_csv("out.csv").to_numpy().T
        assert result["sizes"] == sizes
        assert_allclose(distances, np.abs(X - np.array(result["centers"])[labels.astype(int)])[:, 0])
    assert run("predict m.npz line.npy").status == 0
    assert "must be at least 3" in run("fit line.npy -k 2 --size-max 2").err
    assert "Leave it out" in run("fit line.npy -k 2 --size-max 4 --balanced").err
