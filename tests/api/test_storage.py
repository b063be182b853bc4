import json
import os
import resource
import stat
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal, assert_equal
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import gpukm

pytestmark = pytest.mark.usefixtures("array_code")

FIXTURE = Path(__file__).parents[1] / "fixtures" / "model-v1.npz"
X = np.random.default_rng(0).normal(size=(60, 3))
TABLE = pd.DataFrame(X * [1, 100, 10_000], columns=["a", "größe", 'say "hi"'])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


@pytest.fixture
def model():
    return gpukm.KMeans(3, init=X[:3]).fit(X)


def rewrite(path, change):
    with np.load(path) as archive:
        members = dict(archive)
    header = json.loads(members["header"].item())
    change(header, members)
    np.savez(path, **members | {"header": json.dumps(header)})


@pytest.mark.parametrize(
    "make",
    [
        lambda: gpukm.KMeans(3, random_state=1, tol=0, memory_limit="1GB").fit(TABLE),
        lambda: gpukm.KMeans(np.int64(2), metric="cosine").fit(X.astype(np.float32)),
        lambda: gpukm.KMeans(2, init=X[:2].tolist()).fit(X),
        lambda: gpukm.KMeans(2, init=X[:2]).set_output(transform="pandas").fit(X),
        lambda: gpukm.KMeans.from_centers(TABLE[:4], device=("cuda:0", "cuda:1")),
        lambda: gpukm.MiniBatchKMeans(3, batch_size=16, random_state=0).fit(TABLE),
    ],
)
def test_a_model_opens_whole(make, path):
    model = make()
    model.save(path)
    loaded = gpukm.load(path)
    assert type(loaded) is type(model)
    assert_equal(vars(loaded), vars(model))
    assert loaded.cluster_centers_.dtype == model.cluster_centers_.dtype


def test_a_scaler_is_saved_with_its_model(path):
    pipeline = make_pipeline(StandardScaler(), gpukm.KMeans(3, random_state=0)).fit(TABLE)
    gpukm.save(pipeline, path)
    loaded = gpukm.load(path)
    assert list(loaded.named_steps) == list(pipeline.named_steps)
    assert_array_equal(loaded.transform(TABLE), pipeline.transform(TABLE))
    with pytest.raises(ValueError, match="feature names"):
        loaded.predict(TABLE[TABLE.columns[::-1]])


@pytest.mark.parametrize("seed", [lambda: 5, lambda: np.random.RandomState(5)])
def test_partial_fit_goes_on_as_if_never_saved(seed, path):
    model = gpukm.MiniBatchKMeans(3, random_state=seed(), reassignment_ratio=0.9).partial_fit(X[:20])
    model.save(path)
    loaded = gpukm.load(path)
    for batch in X[20:40], X[40:]:
        assert_array_equal(
            loaded.partial_fit(batch).cluster_centers_, model.partial_fit(batch).cluster_centers_
        )


@pytest.mark.parametrize("bits", [np.random.MT19937, np.random.PCG64])
def test_a_random_state_goes_on_where_it_stood(bits, path):
    model = gpukm.KMeans(3, random_state=np.random.RandomState(bits(4))).fit(X)
    model.save(path)
    assert_array_equal(gpukm.load(path).random_state.rand(5), model.random_state.rand(5))


def test_a_callable_init_is_left_out_with_a_warning(path):
    model = gpukm.KMeans(3, init=lambda X, k, random_state: X[:k]).fit(X)
    with pytest.warns(UserWarning, match="init is not saved"):
        model.save(path)
    loaded = gpukm.load(path)
    assert loaded.init == "k-means++"
    assert_array_equal(loaded.predict(X), model.labels_)


def test_a_model_from_a_gpu_predicts_where_that_gpu_is_missing(model, path):
    model.device = model.device_ = "cuda:63"
    model.save(path)
    loaded = gpukm.load(path)
    assert loaded.device_ == "cuda:63"
    assert_array_equal(loaded.predict(X), model.labels_)


def test_version_1_still_opens():
    """The fixture is a standardised fit of four people, started from the first and the last."""
    pipeline = gpukm.load(FIXTURE)
    scaler, model = pipeline
    assert list(pipeline.feature_names_in_) == ["age", "income"]
    assert_equal([scaler.mean_, scaler.scale_], [[40, 50_000], [20, 30_000]])
    assert_equal(model.cluster_centers_, [[-1, -1], [1, 1]])
    assert_equal([model.labels_, model.inertia_, model.max_iter], [[0, 0, 1, 1], 0, 50])
    people = pd.DataFrame({"age": [65, 25], "income": [40_000, 60_000]})
    assert_array_equal(pipeline.predict(people), [1, 0])


def test_numpy_alone_reads_the_centres_from_exactly_the_given_path(model, tmp_path):
    model.save(tmp_path / "model")
    assert os.listdir(tmp_path) == ["model"]
    with np.load(tmp_path / "model", allow_pickle=False) as archive:
        assert_array_equal(dict(archive)["cluster_centers_"], model.cluster_centers_)


def test_what_cannot_be_saved_is_refused(tmp_path, path, model):
    with pytest.raises(NotFittedError):
        gpukm.KMeans().save(path)
    with pytest.raises(TypeError, match="StandardScaler"):
        gpukm.save(make_pipeline(MinMaxScaler(), gpukm.KMeans(2)).fit(X), path)
    with pytest.raises(TypeError, match="gpukm model"):
        gpukm.save(StandardScaler().fit(X), path)
    with pytest.raises(FileNotFoundError, match="no folder"):
        model.save(tmp_path / "nowhere" / "model.npz")
    with pytest.raises(OSError, match="is a folder"):
        model.save(tmp_path)
    assert not os.listdir(tmp_path)


def test_damage_is_noticed_or_harmless(model, path):
    model.save(path)
    whole, noticed = path.read_bytes(), 0
    places = range(0, len(whole), 23)
    for place in places:
        path.write_bytes(whole[:place])
        with pytest.raises(ValueError, match="damaged"):
            gpukm.load(path)
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        try:
            assert_equal(vars(gpukm.load(path)), vars(model))
        except ValueError as error:
            noticed += "damaged" in str(error)
    assert noticed > len(places) / 2


def test_a_newer_file_asks_for_an_upgrade(model, path):
    model.save(path)
    rewrite(path, lambda header, members: header.update(version=2, model="anything"))
    with pytest.raises(ValueError, match=r"version 2.*Upgrade"):
        gpukm.load(path)


@pytest.mark.parametrize(
    "change",
    [
        lambda header, members: header["model"].update({"class": "Pipeline"}),
        lambda header, members: members.pop("labels_"),
        lambda header, members: members.update(cluster_centers_=np.zeros((3, 2))),
        lambda header, members: members.update(cluster_centers_=np.full((3, 3), np.nan)),
        lambda header, members: members.update(labels_=np.array([{}], object)),
    ],
)
def test_a_file_that_holds_something_else_is_refused(model, path, change):
    model.save(path)
    rewrite(path, change)
    with pytest.raises(ValueError, match="not a gpukm model"):
        gpukm.load(path)


def test_a_write_that_runs_out_of_space_keeps_the_old_file(model, path):
    path.write_bytes(b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            model.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (os.listdir(path.parent), path.read_bytes()) == ([path.name], b"old")


def test_an_interrupted_write_keeps_the_old_file(model, path, monkeypatch):
    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    path.write_bytes(b"old")
    monkeypatch.setattr(zipfile.ZipFile, "open", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.save(path)
    assert (os.listdir(path.parent), path.read_bytes()) == ([path.name], b"old")


def test_permissions_and_links_are_those_of_an_ordinary_write(model, path, tmp_path):
    (tmp_path / "ordinary").touch()
    model.save(path)
    assert path.stat().st_mode == (tmp_path / "ordinary").stat().st_mode
    path.write_bytes(b"old")
    path.chmod(0o640)
    (link := tmp_path / "link").symlink_to(path)
    model.save(link)
    assert link.is_symlink()
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    assert gpukm.load(path).n_clusters == 3
