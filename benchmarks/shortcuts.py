"""Each fast path beside the same call with that path switched off. One that gains under 10% should go."""

import argparse
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple
from unittest import mock

import numpy as np

from benchmarks.measure import best_seconds
from benchmarks.report import figure, print_header, print_row

COSTS = "gpukm.backend.costs"


class Shortcut(NamedTuple):
    title: str
    call: Callable[[], object]
    setting: str  # the name that switches it off...
    off: object  # ...when given this value
    kernels: str = "on"


def _shortcuts() -> Iterator[Shortcut]:
    import gpukm
    from gpukm import KMeans

    rng = np.random.default_rng(0)

    def lloyd(n_rows: int, n_features: int, k: int) -> Callable[[], object]:
        X = rng.standard_normal((n_rows, n_features), np.float32)
        return lambda: KMeans(k, init=X[:k], max_iter=10, tol=0).fit(X)

    tiny = rng.standard_normal((150, 4))
    narrow = rng.standard_normal((200_000, 3), np.float32)
    wide = rng.standard_normal((1024, 384), np.float32)
    few, many, index = (KMeans.from_centers(centers) for centers in (narrow[:64], narrow[:16384], wide))

    def default_fit() -> object:
        return KMeans(8, random_state=0).fit(tiny)

    yield Shortcut("No screen for a tiny block", default_fit, f"{COSTS}.SCREEN_SETUP_CYCLES", -np.inf)
    yield Shortcut(
        "The same in the array code", lloyd(150, 4, 3), f"{COSTS}.MAX_DIRECT_DIFFERENCES", 0, "off"
    )
    yield Shortcut(
        "Seeding a tiny sample row by row",
        lambda: gpukm.kmeans_plusplus(tiny, 8, random_state=0),
        "gpukm.algorithm.seeding.MAX_DIRECT_WORK",
        0,
    )
    yield Shortcut(
        "A table of few centres' distances",
        default_fit,
        "gpukm.algorithm.relocation.MAX_CENTERS_TO_TABULATE",
        0,
    )
    yield Shortcut(
        "Keeping a model's prepared centres",
        lambda: index.predict(wide[:100]),
        "gpukm.api.base._checked_centers",
        mock.MagicMock(get=lambda _: None),
    )
    yield Shortcut(
        "The `transform` kernel", lambda: few.transform(narrow), f"{COSTS}.MAX_DIRECT_TRANSFORM_FEATURES", 0
    )
    yield Shortcut("Each thread's own sums", lloyd(200_000, 8, 16), f"{COSTS}.MAX_PRIVATE_SUMS_BYTES", 0)
    yield Shortcut(
        "Adding large sums by cluster", lloyd(20_000, 384, 1024), f"{COSTS}.MAX_PRIVATE_SUMS_BYTES", np.inf
    )
    yield Shortcut("Skipping centres", lloyd(200_000, 2, 1000), f"{COSTS}.MIN_CENTERS_TO_SKIP", np.inf)
    yield Shortcut("Pivots", lambda: many.predict(narrow), f"{COSTS}.MAX_SHARE_NEAR_PIVOTS", 0)


def run(args: argparse.Namespace) -> None:
    print_header("Fast path", "On, ms", "Off, ms", "Gain")
    for title, call, setting, off, kernels in _shortcuts():
        with mock.patch.dict(os.environ, GPUKM_KERNELS=kernels):
            call()
            with_it = best_seconds(call)
            with mock.patch(setting, off):
                without_it = best_seconds(call)
        print_row(
            title, figure(1000 * with_it), figure(1000 * without_it), f"{figure(without_it / with_it)}x"
        )
