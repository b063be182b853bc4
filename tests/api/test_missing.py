"""`missing="skip"` gives the results of the complete rows alone, with gaps for the others."""

import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import get_tags

import gpukm
from gpukm import KMeans, MiniBatchKMeans
from tests import ROOT
from tests.support.checks import assert_skips
from tests.support.cuda.code_paths import simulated

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
WHOLE = (RNG.integers(20, size=(20_000, 3)) + 50 * RNG.integers(3, size=(20_000, 3))).astype(np.float32)
LARGE = np.where(RNG.random(WHOLE.shape) < 0.05, np.nan, WHOLE)
LARGE[:70] = np.nan
LARGE[0, 0] = np.inf
X = LARGE[:300]
IS_COMPLETE = ~np.isnan(X).any(axis=1)
WEIGHTS = RNG.integers(4, size=len(LARGE)) / 3


def mapped(rows, folder):
    np.save(folder / "rows.npy", rows)
    return np.load(folder / "rows.npy", mmap_mode="r")


FORMS = {
    "columns first": lambda rows, _: np.asfortranarray(rows),
    "float16": lambda rows, _: rows.astype(np.float16),
    "masked bytes": lambda rows, _: np.ma.array(WHOLE[: len(rows)].astype(np.uint8), mask=np.isnan(rows)),
    "sparse": lambda rows, _: sparse.csr_array(rows),
    "shards": lambda rows, _: [rows[:50], np.ma.masked_invalid(rows[50:99]), rows[99:]],
    "file": mapped,
}


@pytest.mark.parametrize(("metric", "weights"), [("euclidean", None), ("cosine", WEIGHTS[:300])])
def test_every_device_skips(device, metric, weights):
    model = KMeans(3, init=X[IS_COMPLETE][:3], max_iter=2, metric=metric, device=device)
    assert_skips(model, X, X, weights)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_rows_skips(cpu, form, metric, tmp_path):
    assert_skips(KMeans(4, metric=metric, random_state=0), FORMS[form](X, tmp_path), X, WEIGHTS[:300])


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans])
def test_samples_and_batches_are_those_of_the_complete_rows(cpu, kind, weights):
    rows = np.tile(LARGE, 50)[: 12_000 if kind is KMeans else None]
    assert_skips(kind(3, random_state=0), rows, rows, weights if weights is None else weights[: len(rows)])


def test_a_gpu_may_have_no_complete_row_and_results_stay_with_the_rows():
    with simulated(kernels=False, n_devices=2) as cupy:
        assert_skips(KMeans(3, random_state=0, device=["cuda:0", "cuda:1"]), X[:130], X[:130])
        model = KMeans(3, device="cuda", missing="skip").fit(cupy.asarray(X))
        for n_rows in (300, 5):
            assert_array_equal(model.predict(cupy.asarray(X[:n_rows])).get(), model.labels_[:n_rows])


def test_no_copy_of_the_rows_is_made(cpu, monkeypatch):
    monkeypatch.setattr("gpukm.data.placement.HOST_COPY_BYTES", 1 << 20)
    rows = np.tile(LARGE, 100).astype(np.float64)
    model = KMeans(2, init=rows[:300][IS_COMPLETE][:2], max_iter=1, tol=0, missing="skip")
    model.fit(rows[:300])
    tracemalloc.start()
    model.fit(rows).predict(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 3


def test_rows_that_are_all_missing(array_code):
    model = MiniBatchKMeans(3, missing="skip").partial_fit(X)
    centers = model.cluster_centers_
    for gaps in (X[:5], sparse.csr_array(X[:5])):
        assert model.predict(gaps).tolist() == [-1] * 5
        assert_array_equal(model.transform(gaps), np.full((5, 3), np.nan, np.float32), strict=True)
        assert model.score(gaps) == 0
        assert model.partial_fit(gaps).labels_.tolist() == [-1] * 5
        assert_array_equal(model.cluster_centers_, centers)
    with pytest.raises(ValueError, match=r"n_samples=0 .* other 5 rows of X have missing values"):
        model.fit(X[:5])
    with pytest.raises(ValueError, match="Every weighted row of X has missing values"):
        model.fit(X, sample_weight=~IS_COMPLETE)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("value", "named"), [(np.inf, "infinity"), (1e200, r"1e\+200")])
def test_other_faults_are_still_named(array_code, value, named, form, metric):
    rows = X.astype(np.float64)
    rows[299] = 1, value, 1
    with pytest.raises(ValueError, match=f"{named} at row 299, column 1"):
        KMeans(2, metric=metric, missing="skip").fit(form(rows))


def test_the_default_names_the_column_and_the_option(array_code):
    table = pd.DataFrame({"age": [1, 2, 3], "income": [1, None, 3]})
    with pytest.raises(ValueError, match=r"NaN at row 1, column 'income'.*missing='skip'"):
        KMeans(2).fit(table)
    with pytest.raises(ValueError, match=r"a masked value at row 1, column 0.*missing='skip'"):
        KMeans(2).fit(np.ma.masked_equal([[1], [0], [2]], 0))
    with pytest.raises(ValueError, match="'missing' parameter must be 'raise' or 'skip'"):
        KMeans(2, missing="drop").fit(table)
    assert [get_tags(KMeans(missing=way)).input_tags.allow_nan for way in ("raise", "skip")] == [False, True]


def test_the_functions_skip(array_code):
    complete, weights = X[IS_COMPLETE], WEIGHTS[:300]
    skipping = {"missing": "skip", "sample_weight": weights}
    alone = {"sample_weight": weights[IS_COMPLETE]}

    vote = gpukm.consensus(X, 4, n_runs=3, random_state=0, **skipping)
    expected = gpukm.consensus(complete, 4, n_runs=3, random_state=0, **alone)
    assert_array_equal(vote.labels[IS_COMPLETE], expected.labels)
    assert (vote.labels[~IS_COMPLETE] == -1).all() and np.isnan(vote.agreement[~IS_COMPLETE]).all()
    np.testing.assert_equal(vote.table, expected.table)

    scores = gpukm.sweep(X, [2, 3], random_state=0, **skipping)
    np.testing.assert_equal(scores.table, gpukm.sweep(complete, [2, 3], random_state=0, **alone).table)
    assert_array_equal(scores.model().predict(X) >= 0, IS_COMPLETE)

    centers, rows = gpukm.kmeans_plusplus(X, 3, **skipping)
    assert_array_equal(centers, X[rows])
    assert_array_equal(next(gpukm.steps(X, centers, **skipping)).labels >= 0, IS_COMPLETE)


def test_the_option_is_saved_and_old_files_refuse(array_code, tmp_path):
    model = KMeans(3, missing="skip").fit(X)
    model.save(tmp_path / "model.npz")
    assert_array_equal(gpukm.load(tmp_path / "model.npz").predict(X), model.labels_)
    old = gpukm.load(ROOT / "tests" / "fixtures" / "model-v1.npz")
    assert clone(old[-1] if hasattr(old, "steps") else old).missing == "raise"


def test_the_recipe_for_a_raster(array_code):
    stripes = np.arange(48) // 8
    raster = np.ma.array(np.tile((stripes * 1000)[:, None], (30, 1, 4)).astype(np.uint16))
    raster[5:9, 10:30, 2] = np.ma.masked
    names = {"gpukm": gpukm, "raster": raster}
    reference = (ROOT / "docs" / "reference.md").read_text("utf-8")
    exec(re.search(r"```python\n(pixels = .*?)```", reference, re.DOTALL)[1], names)
    image = names["image"]
    assert len(set(image[0, ::8])) == 6
    assert_array_equal(image, np.where(raster.mask.any(axis=2), -1, image[0, ::8][stripes]))


def test_a_fit_on_files_records_their_column_names(array_code, tmp_path):
    table = pd.DataFrame(WHOLE[:50] / 4, columns=["height", "width", "depth"])
    table.to_csv(tmp_path / "rows.csv", index=False)
    model = KMeans(2).fit(gpukm.read(tmp_path / "rows.csv"))
    assert model.feature_names_in_.tolist() == list(table)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(table[table.columns[::-1]])


def test_nullable_columns_skip(array_code):
    rows = X[1:].astype(np.float64)
    assert_skips(KMeans(3, random_state=0), pd.DataFrame(rows).astype("Int64"), rows)
