import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.cluster import KMeans

from benchmarks import measure, workloads
from benchmarks.__main__ import find_suites, main
from benchmarks.report import figure
from benchmarks.synthetic import SETS, centroid_index
from gpukm import BisectingKMeans


@pytest.fixture
def run_suite(tmp_path):
    """Run the real command on a small stand-in for the flights workload, and return its table rows."""
    cache = tmp_path / workloads.CACHE.name
    cache.mkdir()
    np.save(cache / "flights.npy", np.random.default_rng(0).normal(size=(400, 3)))

    def run(command):
        done = subprocess.run(
            [sys.executable, "-m", "benchmarks", *command.split()],
            cwd=Path(__file__).parents[2],
            env={**os.environ, "XDG_CACHE_HOME": str(tmp_path)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return [line[2:-2].split(" | ") for line in done.stdout.splitlines() if line.startswith("|")]

    return run


def test_lloyd_gives_both_libraries_the_same_job(run_suite):
    rows = run_suite("lloyd --workloads flights --libraries gpukm scikit-learn --repeats 1")
    times, inertias, _ = (row for row in rows if row[0] == "flights")
    ours, theirs, ratio = (float(cell.rstrip("x")) for cell in times[3:])
    assert ratio == pytest.approx(theirs / ours, rel=0.02)
    assert float(inertias[1]) == pytest.approx(float(inertias[2]), rel=1e-6)


def test_defaults_averages_inertia_over_the_seeds(run_suite):
    header, _, row, _ = run_suite("defaults --workloads flights --seeds 2 --libraries gpukm scikit-learn")
    cells = dict(zip(header, row, strict=True))
    X = np.random.default_rng(0).normal(size=(400, 3))
    expected = np.mean([KMeans(10, random_state=seed).fit(X).inertia_ for seed in range(2)])
    change = 100 * (float(cells["gpukm, inertia"]) / expected - 1)
    assert float(cells["Inertia against scikit-learn"].rstrip("%")) == pytest.approx(change, abs=0.01)


def test_bisecting_takes_inertia_from_the_labels(run_suite):
    header, _, row = run_suite("bisecting --workloads flights --seeds 1 --libraries gpukm")
    X = np.random.default_rng(0).normal(size=(400, 3))
    expected = BisectingKMeans(10, random_state=0).fit(X).inertia_
    assert float(row[header.index("gpukm, inertia")]) == pytest.approx(expected, rel=1e-6)


def test_suites_are_told_from_helpers():
    suites = find_suites()
    assert {"cold", "defaults", "lloyd", "recovery", "refine"} <= suites.keys()
    assert not {"__main__", "measure", "workloads"} & suites.keys()


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("loyd", "'loyd'"),
        ("lloyd --workloads pixel", "'pixel'"),
        ("lloyd --libraries sklearn", "'sklearn'"),
        ("lloyd --repeats 0", "at least 1"),
        ("recovery --workloads pixels", "grid-100"),
    ],
)
def test_bad_arguments_are_named(command, cause, capsys):
    with pytest.raises(SystemExit):
        main(command.split())
    assert cause in capsys.readouterr().err.splitlines()[-1]


def test_a_workload_is_built_once(tmp_path, monkeypatch):
    X = np.arange(6, dtype=np.float32).reshape(2, 3).T
    monkeypatch.setattr(workloads, "CACHE", tmp_path / "cache")
    monkeypatch.setitem(workloads.WORKLOADS, "tiny", workloads.Workload(2, [X].pop, ""))
    for _ in range(2):
        loaded = workloads.load("tiny")
        np.testing.assert_array_equal(loaded, X, strict=True)
        assert loaded.flags.c_contiguous


def test_runs_alternate(monkeypatch):
    monkeypatch.setattr(measure, "PAUSE_SECONDS", 0)
    clock = iter(range(4))
    results = measure.alternate(dict.fromkeys("ab", lambda number: (number, next(clock))), 2)
    assert results == {"a": [(0, 0), (1, 2)], "b": [(0, 1), (1, 3)]}


def test_inertia_is_right_far_from_the_origin():
    X = 1e12 + np.array([[0], [0.25], [2], [2.25]])
    assert measure.inertia(X, 1e12 + np.array([[0.125], [2.125]])) == 0.0625


def test_peak_memory_counts_what_was_freed_and_forgets_earlier_peaks():
    large, small = (measure.peak_memory(lambda n=n: np.ones(n, np.uint8)) for n in (2**27, 2**25))
    if math.isnan(large):
        pytest.skip("resident memory is measured on Linux with glibc")
    assert (large, small) == pytest.approx((2**27, 2**25), abs=2**23)


def test_figures_keep_three_digits_without_an_exponent():
    assert [figure(value) for value in (0.00001234, 2.345678, 1234.5)] == ["0.0000123", "2.35", "1230"]


def test_centroid_index_counts_missed_clusters():
    true = np.array([[0.0], [10], [20], [30]])
    assert centroid_index(true[::-1] + 1, true) == 0
    assert centroid_index(np.array([[-1.0], [1], [14], [30]]), true) == 1


@pytest.mark.parametrize("name", SETS)
def test_lloyd_stays_on_the_true_clusters(name):
    X, centers = SETS[name]()
    assert centroid_index(KMeans(len(centers), init=centers).fit(X).cluster_centers_, centers) == 0
