"""Callbacks, checkpoints and the progress bar."""

import io
import re
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone

import gpukm
from gpukm import KMeans, MiniBatchKMeans
from gpukm.algorithm import probing, start
from gpukm.api import checkpoint
from tests import ROOT
from tests.support.checks import assert_same_model
from tests.support.code_paths import PATHS

rng = np.random.default_rng(0)
WIDE = (rng.normal(size=(500, 16)) + 2 * rng.normal(size=(10, 16))[rng.integers(10, size=500)]).astype("f4")
FLAT = rng.random((1200, 2))
WEIGHTS = rng.integers(4, size=len(FLAT)).astype(float)

# Each with its rows, their weights, and the stages that it goes through.
FITS = {
    "annealed": (
        KMeans(20),
        WIDE,
        None,
        {"sampling", "seeding", "refining", "annealing", "transferring", "iterating"},
    ),
    "cosine": (
        KMeans(4, metric="cosine", tol=0),
        WIDE[:200],
        None,
        {"seeding", "refining", "transferring", "iterating"},
    ),
    "refined": (KMeans(6), FLAT, WEIGHTS, {"sampling", "seeding", "refining", "iterating"}),
    "evolved": (KMeans(6, refine=2), FLAT[:250], None, {"seeding", "refining", "evolving", "iterating"}),
    "one column": (KMeans(4, n_init=2), FLAT[:, :1], None, {"iterating"}),
    "restarts": (KMeans(5, init="random", n_init=3, max_iter=7), FLAT, None, {"iterating"}),
    "batches": (
        MiniBatchKMeans(5, batch_size=64),
        FLAT,
        WEIGHTS,
        {"sampling", "seeding", "refining", "batches"},
    ),
    "one batch": (MiniBatchKMeans(5, init="random", n_init=1, batch_size=2000), FLAT, None, {"iterating"}),
}


@pytest.fixture(autouse=True)
def every_stage_on_few_rows(monkeypatch, array_code):
    monkeypatch.setattr(start, "MIN_ANNEALED_WORK", 0)
    monkeypatch.setattr(start, "sample_size", lambda *_: 300)
    monkeypatch.setattr(probing, "MIN_CENTERS", 18)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.checkpoint"


def place(state):
    return state.restart, state.stage, state.step


def fitted(model, X, weights=None, **params):
    return clone(model).set_params(**{"random_state": 0} | params).fit(X, sample_weight=weights)


def watched(model, X, weights=None, **params):
    states = []
    return fitted(model, X, weights, callback=states.append, **params), states


def interrupt(model, X, weights, at, **params):
    def callback(state):
        if place(state) == at:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fitted(model, X, weights, callback=callback, **params)


def some_of_each_stage(states):
    """The first, middle and last step of each stage of each restart."""
    stages = {}
    for state in states:
        stages.setdefault(place(state)[:2], []).append(state)
    return [steps[i] for steps in stages.values() for i in sorted({0, len(steps) // 2, len(steps) - 1})]


@pytest.mark.parametrize("name", FITS)
def test_a_callback_sees_every_stage_and_changes_nothing(name):
    model, X, weights, stages = FITS[name]
    result, states = watched(model, X, weights)
    assert_same_model(result, fitted(model, X, weights))
    assert {state.stage for state in states} == stages
    for state in states:
        assert isinstance(state, gpukm.Progress)
        assert 1 <= state.step <= state.max_steps
        assert state.centers.dtype == X.dtype and not state.centers.flags.writeable
    assert any(np.array_equal(state.centers, result.cluster_centers_) for state in states)
    estimates = [state.inertia for state in states if state.inertia]
    assert not estimates or estimates[-1] == pytest.approx(result.inertia_, rel=0.3)


def test_the_gain_is_what_moving_the_centres_saved():
    X = [[0.0], [2.0], [10.0]]
    _, states = watched(KMeans(2, init=X[:2]), X)
    assert [state.gain for state in states] == [2 * 4**2, 2 * 1**2 + 4**2, 0]  # rows times squared shift


@pytest.mark.parametrize("name", FITS)
def test_a_callback_stops_the_fit_in_any_stage(name):
    model, X, weights, _ = FITS[name]
    for last in some_of_each_stage(watched(model, X, weights)[1])[::2]:
        seen = []
        result = fitted(model, X, weights, callback=lambda s: seen.append(s) or place(s) == place(last))  # noqa: B023
        assert place(seen[-1]) == place(last)
        assert len(np.unique(result.labels_)) == len(result.cluster_centers_) == model.n_clusters
        assert_array_equal(result.labels_, result.predict(X))
        assert result.inertia_ == -result.score(X, sample_weight=weights)
        if last.stage in ("iterating", "batches") and not last.restart:
            assert_array_equal(result.cluster_centers_, last.centers)
            assert getattr(result, "n_steps_", result.n_iter_) == last.step


def test_a_stopped_restart_does_not_displace_a_better_one():
    model = KMeans(5, init="random", n_init=3)
    assert_same_model(
        fitted(model, FLAT, callback=lambda state: state.restart == 1), fitted(model, FLAT, n_init=1)
    )


def test_only_true_stops_a_fit():
    model = KMeans(5, init="random", n_init=1)
    assert_same_model(
        fitted(model, FLAT, callback=lambda _: io.StringIO().write("step")), fitted(model, FLAT)
    )
    assert fitted(model, FLAT, callback=lambda state: np.int64(state.step) == 2).n_iter_ == 2


def test_a_saved_model_lacks_its_callback(tmp_path, path):
    model = fitted(KMeans(2), FLAT, callback=id, checkpoint=path)
    with pytest.warns(UserWarning, match="callback is not saved"):
        model.save(tmp_path / "model.npz")
    loaded = gpukm.load(tmp_path / "model.npz")
    assert (loaded.callback, loaded.checkpoint) == (None, str(path))


@pytest.mark.parametrize("name", FITS)
def test_a_resumed_fit_ends_with_the_same_bits(name, path):
    """One fit is interrupted again and again."""
    model, X, weights, _ = FITS[name]
    expected, states = watched(model, X, weights)
    places = list(map(place, states))
    for state in some_of_each_stage(states):
        interrupt(model, X, weights, place(state), checkpoint=path)
        broken_off = path.read_bytes()
        result, rest = watched(model, X, weights, checkpoint=path)
        assert_same_model(result, expected)
        assert_array_equal(getattr(result, "cluster_weights_", 0), getattr(expected, "cluster_weights_", 0))
        assert not list(path.parent.iterdir())
        path.write_bytes(broken_off)
        to_come = places[places.index(place(state)) + 1 :]
        is_within_stage = to_come and to_come[0][:2] == place(state)[:2]
        if state.stage in ("evolving", "annealing", "iterating", "batches") and is_within_stage:
            assert list(map(place, rest)) == to_come
        if state.stage == "transferring":
            assert not {"seeding", "annealing"} & {later.stage for later in rest}


@pytest.mark.parametrize("generator", [None, np.random.RandomState(1)])
def test_a_fit_without_a_seed_resumes_with_the_one_it_drew(generator, path):
    model = KMeans(5, init="random", n_init=3)
    np.random.seed(5)
    expected = fitted(model, FLAT, random_state=None)
    np.random.seed(5)
    interrupt(model, FLAT, None, (0, "iterating", 2), random_state=None, checkpoint=path)
    assert_same_model(fitted(model, FLAT, random_state=generator, checkpoint=path), expected)


@pytest.mark.parametrize("other", ["numba", "cupy-double"])
def test_a_fit_resumes_on_another_device_and_back(other, path):
    model, X, _, _ = FITS["annealed"]
    interrupt(model, X, None, (0, "annealing", 5), checkpoint=path)
    with PATHS[other]() as device:
        interrupt(model, [X[:123], X[123:]], None, (0, "annealing", 9), checkpoint=path, device=device)
    assert_same_model(fitted(model, X, checkpoint=path, memory_limit="1GB"), fitted(model, X))


def test_rows_with_missing_cells_resume(path):
    model, X = KMeans(4, init="random", n_init=1, missing="skip"), changed(FLAT, (3, 1), np.nan)
    interrupt(model, X, None, (0, "iterating", 1), checkpoint=path)
    assert_same_model(fitted(model, X, checkpoint=path), fitted(model, X))


def test_sparse_rows_resume(path):
    model, X = KMeans(4, init="random", n_init=1), sparse.csr_array(WIDE * (WIDE > 1))
    interrupt(model, X, None, (0, "iterating", 1), checkpoint=path)
    assert_same_model(fitted(model, X, checkpoint=path), fitted(model, X))


def test_a_killed_process_leaves_a_checkpoint(path):
    np.save(rows := path.with_name("rows.npy"), WIDE)
    script = f"""if True:
        import os, signal, numpy, gpukm
        gpukm.api.checkpoint.SECONDS_BETWEEN_SAVES = gpukm.algorithm.start.MIN_ANNEALED_WORK = 0
        gpukm.algorithm.start.sample_size = lambda *_: 300
        gpukm.algorithm.probing.MIN_CENTERS = 18
        def kill(state):
            if (state.stage, state.step) == ("annealing", 11):
                os.kill(os.getpid(), signal.SIGKILL)
        model = gpukm.KMeans(20, random_state=0, checkpoint={str(path)!r}, callback=kill)
        model.fit(numpy.load({str(rows)!r}))
    """
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == -signal.SIGKILL
    result, states = watched(KMeans(20), WIDE, checkpoint=path)
    assert place(states[0]) == (0, "annealing", 12)
    assert_same_model(result, fitted(KMeans(20), WIDE))


def changed(X, place, value):
    X = X.copy()
    X[place] = value
    return X


ONE_HOT = np.tile(np.eye(4), (8, 1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": changed(ONE_HOT, (7, 0), 1e-12)}, "other rows"),
        ({"X": ONE_HOT[::-1]}, "other rows"),
        ({"X": ONE_HOT.astype("f4")}, "other rows"),
        ({"weights": np.arange(32.0)}, "other rows or weights"),
        ({"max_iter": 9}, "max_iter=300, not 9"),
        ({"random_state": None}, "random_state=0, not None"),
        ({"metric": "cosine"}, "metric='euclidean', not 'cosine'"),
        ({"init": ONE_HOT[1:3]}, "another init"),
        ({"model": MiniBatchKMeans(2)}, "estimator='KMeans'"),
    ],
)
def test_the_checkpoint_of_another_fit_is_refused_and_left_alone(change, message, path):
    model = KMeans(2, init=ONE_HOT[:2])
    interrupt(model, ONE_HOT, None, (0, "iterating", 1), checkpoint=path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=f"another fit, with {message}"):
        fitted(**{"model": model, "X": ONE_HOT, "checkpoint": path} | change)
    assert path.read_bytes() == before


def test_a_damaged_checkpoint_or_another_file_is_refused_and_left_alone(path):
    model = KMeans(2, init=FLAT[:2])
    fitted(model, FLAT).save(path)
    a_model = path.read_bytes()
    path.unlink()
    interrupt(model, FLAT, None, (0, "iterating", 1), checkpoint=path)
    good = path.read_bytes()
    flipped = changed(np.frombuffer(good, np.uint8), 300, good[300] ^ 1).tobytes()
    for content in (b"", b"notes", good[:-40], flipped, a_model):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="is damaged, or is not a gpukm checkpoint"):
            fitted(model, FLAT, checkpoint=path)
        assert path.read_bytes() == content


def test_a_path_that_cannot_be_written_is_refused_at_once(path):
    with pytest.raises(OSError, match="there is no folder"):
        fitted(KMeans(2), FLAT, checkpoint=path / "deeper", callback=pytest.fail)


def test_a_full_disk_does_not_end_the_fit(path, monkeypatch):
    def fail(*_, **__):
        raise OSError("No space left on device")

    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(np, "savez", fail)
    with pytest.warns(RuntimeWarning, match="Cannot save the checkpoint.*No space"):
        assert_same_model(fitted(KMeans(2), FLAT, checkpoint=path), fitted(KMeans(2), FLAT))
    assert not list(path.parent.iterdir())


def test_the_bar_names_every_stage_and_how_the_fit_improves(capsys):
    model, X, _, stages = FITS["annealed"]
    fitted(model, X, verbose=1)
    lines = capsys.readouterr().err.split("\r")
    assert {re.match(r"\w*", line)[0] for line in lines} >= stages | {"checking", "labelling"}
    assert any(line.startswith("annealing") and "inertia about" in line for line in lines)
    assert any(line.startswith("iterating") and "inertia fell by" in line for line in lines)
    assert lines[-1].startswith("done")


def test_the_bar_is_not_full_after_an_interrupt(capsys):
    model, X, _, _ = FITS["annealed"]
    interrupt(model, X, None, (0, "seeding", 16), verbose=1)
    last = capsys.readouterr().err.split("\r")[-1]
    assert re.fullmatch(r"broken off in seeding \[[\d:]+, step 16\]\s*", last)


def test_the_bar_is_redrawn_within_one_step(monkeypatch):
    redrawn = threading.Semaphore(0)

    class Screen(io.StringIO):
        def write(self, text):
            if "iterating" in text:
                redrawn.release()
            return super().write(text)

    def long_step(_):
        assert all(redrawn.acquire(timeout=60) for _ in range(5))

    monkeypatch.setattr("gpukm.api.progress.SECONDS_PER_TICK", 0.01)
    monkeypatch.setattr(sys, "stderr", Screen())
    fitted(KMeans(2, init=FLAT[:2], max_iter=1), FLAT, verbose=1, callback=long_step)
