"""The GPU benchmark's shapes, their data, and the card's own limits. CuPy loads in the workers."""

import statistics
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from benchmarks.measure import timed
from gpukm.backend.cuda.discovery import import_cupy
from gpukm.utils.spans import spans

KINDS = ("blobs", "groups", "noise")
N_GROUPS = 32
# Groups' means are as far apart as scikit-learn's `make_blobs` draws them.
GROUP_SPREAD = 5.8
BATCH_VALUES = 1 << 25


class Shape(NamedTuple):
    n_rows: int
    n_features: int
    k: int

    def __str__(self) -> str:
        return f"{self.n_rows:,} x {self.n_features}, k={self.k}"


SHAPES = (
    Shape(100_000, 32, 16),
    Shape(10_000_000, 16, 64),
    Shape(10_000_000, 64, 256),
    Shape(10_000_000, 128, 1024),
    Shape(1_000_000, 768, 4096),
    Shape(100_000_000, 3, 256),
)


def generate(shape: Shape, kind: str) -> Any:
    """Float32 rows on the GPU: standard normal noise, around k near means or a few dozen far ones."""
    rng = import_cupy().random.default_rng(0)
    X = rng.standard_normal((shape.n_rows, shape.n_features), dtype=np.float32)
    if kind != "noise":
        n_means, spread = (shape.k, 1) if kind == "blobs" else (N_GROUPS, GROUP_SPREAD)
        means = spread * rng.standard_normal((n_means, shape.n_features), dtype=np.float32)
        for span in spans(shape.n_rows, BATCH_VALUES // shape.n_features):
            X[span] += means[rng.integers(0, n_means, size=span.stop - span.start)]
    return X


def gpu_seconds(call: Callable[[], object], repeats: int) -> float:
    """The median time until the GPU has finished."""
    device = import_cupy().cuda.Device()
    device.synchronize()
    return statistics.median(timed(lambda: (call(), device.synchronize())).seconds for _ in range(repeats))


def peak_bytes(call: Callable[[], object]) -> int:
    """The most device memory that `call` takes, by any allocator, sampled every millisecond."""
    device, done = import_cupy().cuda.Device(), threading.Event()
    free = [device.mem_info[0]]

    def watch() -> None:
        while not done.wait(1e-3):
            free.append(device.mem_info[0])

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        call()
    finally:
        done.set()
        watcher.join()
    return free[0] - min(*free, device.mem_info[0])


class Limits(NamedTuple):
    bytes_per_second: float
    flops: float

    def seconds(self, shape: Shape) -> float:
        """The least time for an iteration that reads every row and scores it against every centre."""
        values = shape.n_rows * shape.n_features
        return max(4 * values / self.bytes_per_second, 2 * values * shape.k / self.flops)


def measure_limits(size: int) -> Limits:
    """The card's copy bandwidth, and its rate for a product of two square fp16 matrices."""
    cupy = import_cupy()
    matrix = cupy.random.default_rng(0).standard_normal((size, size), dtype=np.float32).astype(np.float16)
    values = cupy.zeros(4 * matrix.size, np.float32)
    copy, product = (gpu_seconds(call, 9) for call in (values.copy, lambda: matrix @ matrix))
    return Limits(2 * values.nbytes / copy, 2 * size**3 / product)


def _judged(X: Any, centers: Any) -> Iterator[tuple[slice, Any, Any]]:
    """Yield runs of rows in float64, each with its nearest centres."""
    lengths = (centers * centers).sum(axis=1)
    for span in spans(len(X), BATCH_VALUES // max(centers.shape)):
        rows = X[span].astype(np.float64)
        yield span, rows, centers[(lengths - 2 * rows @ centers.T).argmin(axis=1)]


def _squared(differences: Any) -> Any:
    return (differences * differences).sum(axis=1)


def wrong_labels(X: Any, centers: Any, labels: Any) -> int:
    """Count the rows for which float64 finds a strictly nearer centre."""
    cupy = import_cupy()
    centers, labels = cupy.asarray(centers).astype(np.float64), cupy.asarray(labels)
    return sum(
        int((_squared(rows - centers[labels[span]]) > _squared(rows - nearest)).sum())
        for span, rows, nearest in _judged(X, centers)
    )


def inertia(X: Any, centers: Any) -> float:
    centers = import_cupy().asarray(centers).astype(np.float64)
    return sum(float(_squared(rows - nearest).sum()) for _, rows, nearest in _judged(X, centers))
