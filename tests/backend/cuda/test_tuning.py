"""A card picks the quickest tile once. The timings here are made up."""

import logging
import time

import numpy as np
import pytest

pytest.importorskip("triton")

from gpukm import KMeans
from gpukm.backend import cuda
from gpukm.backend.cuda import launch, notes, sum_kernels, tuning
from gpukm.backend.cuda.card import Card
from gpukm.backend.types import Block
from tests.support import judge
from tests.support.cuda.code_paths import CUDA_PATHS, simulated
from tests.support.cuda.fits import blobs

CARD = Card("Test double", 90, 2)
BLOCK = Block(np.empty((1, 20), np.float32))


def winner(*times):
    """The place of the tile that wins with these times. None stands for a tile that does not build."""
    tuner = tuning.Tuner(CARD)
    tiles = tuner.candidates(BLOCK)

    def seconds(tile):
        if times[tiles.index(tile)] is None:
            raise launch.KernelFault("did not build")
        return times[tiles.index(tile)]

    tuner.tune(BLOCK, seconds)
    return tiles.index(tuner.tile(BLOCK))


@pytest.mark.parametrize(("times", "place"), [((3, 1, 2), 1), ((1, 0.99, 2), 0), ((2, None, 1), 2)])
def test_a_tile_must_build_and_be_clearly_quicker(cupy, times, place):
    assert winner(*times) == place


def test_a_later_process_reads_the_winner_for_the_same_card_and_rows(cupy):
    winner(3, 1, 2)
    usual, quickest, _ = tuning.Tuner(CARD).candidates(BLOCK)
    assert tuning.Tuner(CARD).tile(BLOCK) == quickest
    assert tuning.Tuner(CARD._replace(name="Another")).tile(BLOCK) == usual
    assert tuning.Tuner(CARD).tile(Block(np.empty((1, 20)))) == usual


def test_a_note_that_names_no_candidate_is_ignored(cupy, monkeypatch):
    monkeypatch.setattr(notes, "read", lambda *_: "Tile(rows=7)")
    tuner = tuning.Tuner(CARD)
    assert tuner.tile(BLOCK) == tuner.candidates(BLOCK)[0]


def test_only_the_first_large_job_is_timed(monkeypatch):
    X, times = blobs(70, 12), [3, 2, 1] * tuning.REPEATS
    monkeypatch.setattr(tuning, "MIN_PAIRS", 5 * len(X))
    monkeypatch.setattr(tuning, "gpu_seconds", lambda xp, work: work() or times.pop(0))
    model = KMeans.from_centers(X[:5], device="cuda")
    with simulated():
        model.predict(X[1:])
        assert len(times) == 3 * tuning.REPEATS
        for _ in range(2):
            np.testing.assert_array_equal(model.predict(X), judge.squared_distances(X, X[:5]).argmin(axis=1))
        tuner = cuda.open_cuda(None).kernels.tuned.tuner
        assert tuner.tile(Block(X)) == tuner.candidates(Block(X))[2]


@pytest.mark.parametrize("n_features", [3, 16, 100, 200])
def test_real_tiles_all_give_the_same_labels(monkeypatch, n_features):
    X = blobs(1100, n_features, spread=0)
    model = KMeans.from_centers(X[:200], device="cuda")
    expected = judge.squared_distances(X, X[:200]).argmin(axis=1)
    with CUDA_PATHS["triton"]():
        kernels = cuda.open_cuda(None).kernels.tuned
        monkeypatch.setattr(kernels, "tuner", tuning.Tuner(kernels.card))
        monkeypatch.setattr(notes, "read", lambda *_: None)
        monkeypatch.setattr(notes, "write", lambda *_: None)
        monkeypatch.setattr(tuning, "MIN_PAIRS", 0)
        np.testing.assert_array_equal(model.predict(X), expected)
        for tile in kernels.tuner.candidates(Block(X)):
            monkeypatch.setattr(kernels.tuner, "tile", lambda _, tile=tile: tile)
            np.testing.assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize(("seconds", "n_notices"), [(0, 0), (0.3, 1)])
def test_a_long_compilation_is_announced(monkeypatch, caplog, seconds, n_notices):
    monkeypatch.setattr(launch, "LONGEST_SILENCE_SECONDS", 0.05 if n_notices else 60)
    launch._announce_wait.cache_clear()
    launcher, compiled = launch.Launcher(None, 90), []
    launcher._compile = lambda variant: time.sleep(seconds) or compiled.append(variant)
    with caplog.at_level(logging.WARNING, "gpukm"):
        launcher.compile_ahead(launch.Variant.of(sum_kernels.total, SIZE=size) for size in (32, 64, 32))
    assert len(compiled) == 2
    assert len(caplog.records) == n_notices
