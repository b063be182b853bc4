"""`gpukm.read`: binary formats, many files, and the X that it gives."""

import os
import resource
import sys
import tempfile
import tracemalloc
from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import gpukm
from gpukm.files import arrays, tables
from tests.support.new_process import run_script

VALUES = np.random.default_rng(0).integers(0, 200, (40, 3))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, array_code):
    monkeypatch.chdir(tmp_path)


def read_parquet(table, **options):
    pq.write_table(pa.table(table), "t.parquet")
    return gpukm.read("t.parquet", **options)


def save_vectors(path, values, **options):
    column = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    pq.write_table(pa.table({"v": column}), path, **options)


def save_array(name):
    values = VALUES.astype({".npy": "f2", ".fvecs": "f4", ".bvecs": "u1", ".fbin": "f4"}[Path(name).suffix])
    if name.endswith("vecs"):
        Path(name).write_bytes(b"".join(np.int32(3).tobytes() + row.tobytes() for row in values))
    elif name.endswith("bin"):
        Path(name).write_bytes(np.int32(values.shape).tobytes() + values.tobytes())
    else:
        np.save(name, values)
    return values


def test_parquet_gives_its_numbers_and_explains_the_rest():
    numbers = {
        "a": pa.array([1], pa.int8()),
        "b.c": [Decimal("0.3")],
        "d": pa.array(["3"]).dictionary_encode(),
    }
    X = read_parquet(numbers | {"e": ["x"], "f": [date(2024, 1, 31)], "g": [True], "__index_level_0__": [9]})
    assert (X.columns, X[:].tolist()) == (["a", "b.c", "d"], [[1, 0.3, 3]])
    assert X.left_out == {"e": "text", "f": "date", "g": "boolean", "__index_level_0__": "row index"}
    assert gpukm.read("t.parquet", "g")[0, 0] == 1
    with pytest.raises(ValueError, match="'f' holds values of type date"):
        gpukm.read("t.parquet", "f")


def test_a_named_pandas_index_is_left_out():
    pd.DataFrame(VALUES, columns=list("abc")).set_index("a").to_parquet("t.parquet")
    assert gpukm.read("t.parquet").left_out == {"a": "row index"}


def test_a_column_of_vectors_gives_a_feature_for_each_place():
    vectors = pa.array([[1, 2], None, [3, None], [5, 6]], pa.list_(pa.float32()))
    X = read_parquet({"v": vectors}, columns=["v[0]", "v[1]"], skip_bad_rows=True)
    assert (X.columns, X.dtype, X[:].tolist()) == (["v[0]", "v[1]"], np.float32, [[1, 2], [5, 6]])
    assert_array_equal(X.in_file_order(np.array([7, 8])), [7, -1, -1, 8])
    with pytest.raises(ValueError, match="'v', row 2: a list of 1"):
        read_parquet({"v": [[1, 2], [3]]})


def test_a_flipped_bit_in_parquet_with_checksums_is_refused():
    values = np.random.default_rng(0).random((500, 4))
    save_vectors("t.parquet", values, write_page_checksum=True, compression="none", use_dictionary=False)
    content = bytearray(Path("t.parquet").read_bytes())
    content[content.index(values[250].tobytes())] ^= 1
    Path("t.parquet").write_bytes(content)
    with pytest.raises(ValueError, match="damaged"):
        gpukm.read("t.parquet")


@pytest.mark.parametrize("name", ["a.npy", "a.fvecs", "a.bvecs", "a.fbin"])
def test_an_array_is_mapped_where_it_lies(name, monkeypatch):
    monkeypatch.setattr(arrays, "BLOCK_VALUES", 20)
    values = save_array(name)
    X = gpukm.read(name)
    assert [Path(part.filename).name for part in X.parts] == [name]
    assert_array_equal(np.asarray(X), values, strict=True)
    assert_array_equal(gpukm.read(name, ["column3", "column1"]), values[:, [2, 0]])
    model, expected = (gpukm.KMeans(3, random_state=0).fit(rows) for rows in (X, values))
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)


@pytest.mark.parametrize("name", ["a.npy", "a.fvecs", "a.fbin"])
@pytest.mark.parametrize(
    "damage",
    [lambda b: b[:-1], lambda b: b + b"\0\0", lambda b: b"", lambda b: b"\2" + b[1:].replace(b"}", b"(", 1)],
    ids=["cut short", "too long", "empty", "header"],
)
def test_a_damaged_array_is_refused(name, damage):
    save_array(name)
    Path(name).write_bytes(damage(Path(name).read_bytes()))
    with pytest.raises(ValueError, match=f"{name}: this is damaged"):
        gpukm.read(name)


def test_an_npy_header_that_does_not_parse_is_refused():
    save_array("a.npy")
    Path("a.npy").write_bytes(Path("a.npy").read_bytes().replace(b"}", b"(", 1))
    with pytest.raises(ValueError, match="damaged"):
        gpukm.read("a.npy")


@pytest.mark.parametrize("paths", ["data", "data/*/part-*.csv", "data/**/*.csv", ["data/day=1"]])
def test_folders_and_globs_give_their_files_in_natural_order(paths):
    Path("data/day=1").mkdir(parents=True)
    for name in ("README.md", "_SUCCESS", ".part-0.csv.crc"):
        Path("data", name).write_text("about")
    for number in range(12):
        Path(f"data/day=1/part-{number}.csv").write_text(f"x\n{number}\n")
    assert gpukm.read(paths)[:, 0].tolist() == list(range(12))


def test_empty_shards_are_listed_and_passed_over():
    for number, n_rows in enumerate([0, 2, 0]):
        save_vectors(f"{number}.parquet", np.ones((n_rows, 3)))
    X = gpukm.read("*.parquet")
    assert X.shape == (2, 3) and "0.parquet: 0 rows" in repr(X)


def test_files_that_are_not_there_are_named():
    Path("empty").mkdir()
    with pytest.raises(ValueError, match="no files"):
        gpukm.read("empty")
    with pytest.raises(FileNotFoundError, match=r"\*\.csv"):
        gpukm.read("*.csv")


def test_several_files_are_indexed_like_one_array():
    np.save("a.npy", VALUES[:15])
    pd.DataFrame(VALUES[15:], columns=list("abc")).to_csv("b.csv", index=False)
    X = gpukm.read(["a.npy", "b.csv"])
    for key in (slice(10, 20), -1, [30, 2], (slice(None, None, -3), 1), VALUES[:, 0] > 99):
        assert_array_equal(X[key], VALUES[key])
    with pytest.raises(IndexError):
        X[40]


@pytest.mark.parametrize("kind", [gpukm.KMeans, gpukm.MiniBatchKMeans])
def test_estimators_take_the_rows_and_their_names(kind):
    frame = pd.DataFrame(VALUES, columns=list("abc"), dtype=float)
    frame[:20].to_csv("0.csv")
    frame[20:].astype("f4").to_parquet("1.parquet")
    X = gpukm.read(["0.csv", "1.parquet"])
    model, expected = (kind(3, random_state=0).fit(rows) for rows in (X, frame))
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert_array_equal(expected.predict(X), expected.labels_)
    with pytest.raises(ValueError, match="same order"):
        model.predict(gpukm.read("0.csv", ["c", "b", "a"]))
    assert repr(gpukm.summary(X, model)) == repr(gpukm.summary(frame, model))


@pytest.mark.parametrize("path", ["t.csv", Path("t.csv"), [Path("a.npy"), Path("b.npy")]])
def test_a_path_in_place_of_rows_points_to_the_reader(path):
    with pytest.raises(ValueError, match=r"not a path.*gpukm\.read\("):
        gpukm.KMeans(2).fit(path)


@pytest.mark.parametrize("options", [{}, {"dtype_backend": "pyarrow"}])
def test_dask_spreads_a_column_of_embeddings_as_the_reader_does(options):
    dd = pytest.importorskip("dask.dataframe")
    for number, rows in enumerate(np.split(VALUES.astype("f4"), [0, 25])):
        save_vectors(f"{number}.parquet", rows)
    frame = dd.read_parquet("*.parquet", **options)
    expected = gpukm.KMeans(3, random_state=0).fit(gpukm.read("*.parquet"))
    for X in frame, frame["v"]:
        model = gpukm.KMeans(3, random_state=0).fit(X)
        assert_array_equal(model.cluster_centers_, expected.cluster_centers_, strict=True)
        assert_array_equal(expected.predict(X).compute(), expected.labels_)
    pq.write_table(pa.table({"v": [[1.0, 2.0], [3.0]]}), "ragged.parquet")
    with pytest.raises(ValueError, match="'v' of X must hold 2 numbers"):
        gpukm.KMeans(1).fit(dd.read_parquet("ragged.parquet", **options))


def test_memory_does_not_grow_with_the_file(monkeypatch):
    monkeypatch.setattr(tables, "BATCH_BYTES", 1 << 16)
    values = np.random.default_rng(0).random((50_000, 64), np.float32)
    save_vectors("t.parquet", values, use_dictionary=False, data_page_size=1 << 16)
    usual = pa.default_memory_pool()
    pa.set_memory_pool(pool := pa.proxy_memory_pool(usual))
    tracemalloc.start()
    try:
        X = gpukm.read("t.parquet")
        peak = tracemalloc.get_traced_memory()[1] + pool.max_memory()
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(usual)
    assert peak < values.nbytes / 4
    assert_array_equal(X, values)


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")
def test_under_a_cap_reading_reserves_little_of_it():
    save_vectors("t.parquet", np.zeros((5000, 4)))
    script = f"""
        import resource, psutil
        resource.setrlimit(resource.RLIMIT_DATA, (64 << 30, 64 << 30))
        import gpukm
        before = psutil.Process().memory_info().data
        gpukm.read({os.path.abspath("t.parquet")!r})
        print(psutil.Process().memory_info().data - before)
    """
    assert int(run_script(script)) < 1 << 29


def test_scratch_files_have_no_name_and_a_full_disk_is_explained(monkeypatch):
    save_vectors("t.parquet", np.zeros((5000, 4)))
    os.mkdir("scratch")
    monkeypatch.setattr(tempfile, "tempdir", "scratch")
    X = gpukm.read("t.parquet")
    assert isinstance(X.parts[0], np.memmap) and not os.listdir("scratch")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"scratch file in scratch.*TMPDIR"):
            gpukm.read("t.parquet")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
