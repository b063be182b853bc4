"""Arrays that are already on a GPU go in without a copy, and results come back in their library."""

import sys
import types

import numpy as np
import pytest

from gpukm import KMeans
from gpukm.backend import cuda
from tests.support.cuda.code_paths import CUDA_PATHS, simulated
from tests.support.cuda.fits import assert_matches_cpu, blobs, fit


def dtype_named(name):
    """The GPU benchmark runs this file, on machines that may lack ml_dtypes."""
    return np.dtype(pytest.importorskip("ml_dtypes").bfloat16 if name == "bfloat16" else name)


class Tensor:
    """Another library's array, which like torch's must be detached before it is shared."""

    __module__ = "tensors.core"

    def __init__(self, array, needs_detaching=False):
        self.array, self.needs_detaching, self.streams = array, needs_detaching, []

    def detach(self):
        self.needs_detaching = False
        return self

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, stream):
        assert not self.needs_detaching
        self.streams.append(stream)
        return self.array


def on_gpu(cupy, array, index=0):
    with cupy.cuda.Device(index):
        return cupy.asarray(array)


def on_host(array):
    with array.device:
        return array.get()


def test_device_rows_are_used_where_they_lie():
    X = blobs(2000, 4)
    with simulated() as cupy:
        rows = on_gpu(cupy, X, 1)
        cupy.machine.counts.clear()
        model = fit(rows, X[:4], "auto", max_iter=2)
        assert cupy.machine.counts["bytes up"] < X.nbytes / 10
        assert (model.device_, cupy.machine.peak[0]) == ("cuda:1", 0)
        np.testing.assert_array_equal(on_host(model.predict(rows)), model.labels_)
    assert_matches_cpu(model, X)


@pytest.mark.parametrize("device", ["cpu", "cuda:0", "cuda:1", ["cuda:0", "cuda:1"]])
def test_device_rows_work_on_any_device_and_answers_return_to_theirs(cupy, device):
    X = blobs(300, 4)
    rows, weights = on_gpu(cupy, X, 1), np.arange(300.0)
    model = KMeans(4, random_state=0, device=device).fit(rows, sample_weight=on_gpu(cupy, weights, 1))
    assert_matches_cpu(model, X, weights)
    answers = [model.predict(rows), model.transform(rows), *model.nearest(rows, 2)]
    assert {answer.device.id for answer in answers} == {1}
    np.testing.assert_equal(
        list(map(on_host, answers)), [model.predict(X), model.transform(X), *model.nearest(X, 2)]
    )


@pytest.mark.parametrize("dtype", ["uint32", "bool", "bfloat16"])
def test_device_rows_of_other_types_and_layouts(cupy, dtype):
    X = np.maximum(blobs(200, 8), 0).astype(dtype_named(dtype))
    start = X[:3, ::2].astype(float)
    assert_matches_cpu(fit(on_gpu(cupy, X, 1)[:, ::2], start, "auto"), X[:, ::2])


def test_dlpack_producers_get_their_own_type_back(cupy, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensors", types.SimpleNamespace(from_dlpack=Tensor))
    X, stream = blobs(200, 4), cupy.cuda.Stream(non_blocking=True)
    tensor = Tensor(on_gpu(cupy, X), needs_detaching=True)
    cupy.machine.local.stream = stream
    model = fit(tensor, Tensor(on_gpu(cupy, X[:3])).array, "auto")
    labels = model.predict(tensor)
    assert type(labels) is Tensor
    np.testing.assert_array_equal(labels.array.get(), model.labels_)
    assert tensor.streams == [stream.ptr] * 2
    assert cupy.cuda.Stream.null.waits


def test_the_array_interface_is_enough(cupy):
    X = blobs(200, 4)
    rows = types.SimpleNamespace(__cuda_array_interface__={"array": on_gpu(cupy, X)})
    model = fit(rows, X[:3], "auto")
    np.testing.assert_array_equal(model.predict(rows).get(), model.labels_)


@pytest.mark.parametrize("shape", [(5,), (5, 0), (2, 2, 2)])
def test_device_arrays_must_be_tables(cupy, shape):
    with pytest.raises(ValueError, match="2D array"):
        KMeans(1).fit(cupy.zeros(shape))


@pytest.mark.parametrize("path", ["cupy-double", pytest.param("cupy", id="real")])
@pytest.mark.parametrize(
    ("source", "target"), [("float64", np.float32), ("float32", np.float64), ("bfloat16", np.float64)]
)
def test_casts_keep_subnormals(path, source, target):
    tiny = np.array([0, 0.49, 0.5, 1, 1.5, 2.5, 1000.3, 2**23 - 0.4, 2**23, 2**40]) * 2.0**-149
    values = np.concatenate([tiny, -tiny]).astype(dtype_named(source))
    with CUDA_PATHS[path]():
        backend = cuda.open_cuda(None)
        gpu = backend.device
        found = gpu.to_host(gpu.convert(gpu.to_device(values), target))
        assert found.tobytes() == values.astype(target).tobytes()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_real_torch_tensors_on_a_side_stream(dtype):
    dtype_named(dtype)
    with CUDA_PATHS["triton"]():
        torch = pytest.importorskip("torch")
        with torch.cuda.stream(torch.cuda.Stream()):
            rows = torch.randn(4096, 4096, device="cuda", generator=torch.Generator("cuda").manual_seed(0))
            # Slow enough to be unfinished when the fit begins.
            rows = (rows @ rows @ rows).reshape(-1, 32)[:50_000].to(getattr(torch, dtype)).requires_grad_()
            model = KMeans(20, init="random", n_init=1, max_iter=3, random_state=0).fit(rows)
            labels = model.predict(rows)
            assert labels.device == rows.device
            np.testing.assert_array_equal(labels.cpu().numpy(), model.labels_)
            assert_matches_cpu(model, rows.detach().float().cpu().numpy())


@pytest.mark.parametrize(("n_features", "k"), [(3, 256), (32, 16), (64, 256), (128, 1024), (768, 300)])
def test_real_fits_that_fill_the_gpu(n_features, k):
    with CUDA_PATHS["triton"]():
        X = blobs(min(20_000_000 // n_features, 300_000), n_features, spread=1)
        assert_matches_cpu(fit(X, X[:k], "cuda"), X)
