"""Seeded inputs that are awkward for k-means. The property tests and the stress run share them."""

from typing import NamedTuple

import numpy as np

WIDTHS = [1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 100, 129, 257, 784]
DTYPES = ["float32"] * 5 + ["float64"] * 5 + ["float16", "uint8", "int8", "uint16", "int16", "int32", "int64"]
# The most rows, centres, and rows * centres * columns, and then the number of updates.
SIZES = {"tiny": (120, 12, 1e5, 2), "small": (700, 70, 2e6, 8), "large": (9000, 600, 4e7, 25)}


class Case(NamedTuple):
    summary: str
    X: np.ndarray
    weights: np.ndarray | None
    start: np.ndarray
    metric: str
    max_iter: int
    cuts: np.ndarray  # where to cut X into a list of blocks


def noise(rng, n, d, k):
    return rng.standard_normal((n, d))


def blobs(rng, n, d, k):
    spread = 10 ** rng.uniform(-1.5, 0.3)
    return rng.standard_normal((k, d))[rng.integers(k, size=n)] + spread * noise(rng, n, d, k)


def far_tight_groups(rng, n, d, k):
    """Several centres share each group, and lie closer than a narrow screen can see."""
    groups = rng.standard_normal((k // 4 + 2, d))
    return groups[rng.integers(len(groups), size=n)] + 2.0 ** -rng.integers(5, 45) * noise(rng, n, d, k)


def lattice(rng, n, d, k):
    return rng.integers(rng.integers(2, 6), size=(n, d)).astype(float)


def duplicates(rng, n, d, k):
    distinct = rng.standard_normal((rng.integers(1, 2 * k + 1), d))
    return distinct[rng.integers(len(distinct), size=n)]


def midpoints(rng, n, d, k):
    """The first k rows, and then rows almost halfway between two of those."""
    ends = rng.standard_normal((k, d))
    share = 0.5 + rng.choice([-1, 1], (n - k, 1)) * 2.0 ** -rng.integers(5, 56, (n - k, 1))
    first, second = ends[rng.integers(k, size=(2, n - k))]
    return np.concatenate([ends, share * first + (1 - share) * second])


def curve(rng, n, d, k):
    """Lloyd creeps along a curve, so bounds are kept up for many updates."""
    places = np.sort(rng.random((n, 1)) ** 2, axis=0)
    return np.sin(places * rng.uniform(1, 9, d)) + 0.003 * noise(rng, n, d, k)


def uneven_columns(rng, n, d, k):
    return blobs(rng, n, d, k) * 10 ** rng.uniform(-8, 0, d)


def uneven_rows(rng, n, d, k):
    return noise(rng, n, d, k) * 10 ** rng.uniform(-rng.choice([3, 30]), 0, (n, 1))


def mostly_zero(rng, n, d, k):
    X = noise(rng, n, d, k) * (rng.random((n, d)) < 0.1)
    X[0] = 1
    return X


KINDS = [
    noise,
    blobs,
    far_tight_groups,
    lattice,
    duplicates,
    midpoints,
    curve,
    uneven_columns,
    uneven_rows,
    mostly_zero,
]


def _stored(rng, X, dtype):
    """Shift and scale X to somewhere in the type's range, perhaps with a few no-data values."""
    X = X / (np.abs(X).max() or 1)
    if dtype.kind != "f":
        low, high = np.iinfo(dtype).min / 1.001, np.iinfo(dtype).max / 1.001
        half_width = 2 ** rng.uniform(2, np.log2((high - low) / 2))
        return np.rint(X * half_width + rng.uniform(low + half_width, high - half_width)).astype(dtype)
    limits = np.finfo(dtype)
    if rng.random() < 0.3:
        X = X + 2.0 ** rng.integers(1, limits.nmant - 2) * rng.choice([-1, 1], X.shape[1])
    if rng.random() < 0.4:
        exponent = rng.integers(max(limits.minexp - 4, -300), min(limits.maxexp - 1, 330))
        X = X * 2.0 ** (exponent - np.frexp(np.abs(X).max())[1])
    if rng.random() < 0.2:
        X[rng.integers(len(X), size=3), rng.integers(X.shape[1])] = -min(float(limits.max), 1e110)
    return X.astype(dtype)


def _weights(rng, n):
    choices = [rng.integers(4, size=n).astype(float), rng.random(n), 10 ** rng.uniform(-15, 15, n)]
    weights = choices[rng.integers(3)]
    weights[0] = 1
    return weights if rng.random() < 0.35 else None


def random_case(seed, size):
    rng = np.random.default_rng([seed, list(SIZES).index(size)])
    most_rows, most_centers, most_work, max_iter = SIZES[size]
    d = int(rng.choice(WIDTHS))
    n = int(rng.integers(most_rows // 4 if size == "large" else 1, most_rows))
    k = int(min(np.exp(rng.uniform(np.log(most_centers / 70 + 1), np.log(most_centers))), n))
    n = max(min(n, int(most_work / (k * d))), k)
    kind, dtype = KINDS[seed % len(KINDS)], np.dtype(rng.choice(DTYPES))
    X, weights = _stored(rng, kind(rng, n, d, k), dtype), _weights(rng, n)

    start = X[:k] if kind is midpoints else X[rng.choice(n, k, replace=rng.random() < 0.3)]
    # Directions need rows whose squared lengths do not vanish.
    has_directions = min(np.abs(rows.astype(float)).max(axis=1).min() for rows in (start, X[:1])) > 1e-140
    metric = "cosine" if has_directions and rng.random() < 0.2 else "euclidean"
    cuts = np.sort(rng.integers(n + 1, size=rng.integers(4)))
    summary = f"{kind.__name__}, {n} x {d} {dtype}, k={k}, {metric}, weighted={weights is not None}"
    X.flags.writeable = False
    return Case(summary, X, weights, start, metric, max_iter, cuts)
