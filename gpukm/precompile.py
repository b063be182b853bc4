"""Compiles the CPU kernels for this machine, and stores them: `python -m gpukm.precompile`.

Installing runs this, so users seldom need to. It compiles by making one small call of each kind. A kernel
that no call here reaches still works, but is compiled while its first user waits.
"""

from __future__ import annotations

import os
from typing import Any

import numpy as np
from scipy import sparse

import gpukm
from gpukm.backend.cpu import startup

N_CLUSTERS = 20


def _use_estimators(X: Any) -> None:
    weights = np.linspace(1, 2, X.shape[0])
    model = gpukm.KMeans(N_CLUSTERS, random_state=0, device="cpu").fit(X, sample_weight=weights)
    model.predict(X[:1])
    model.transform(X)
    model.score(X)
    gpukm.MiniBatchKMeans(N_CLUSTERS, max_iter=2, random_state=0, device="cpu").fit(X)


def use_every_kernel() -> None:
    X = np.random.default_rng(0).random((4000, 24))
    # Dense kernels serve every dtype. Sparse ones are compiled for each of these two.
    _use_estimators(X)
    wide = np.tile(X[:600], 40)  # its sums are large enough to be added cluster by cluster
    gpukm.KMeans(300, init=wide[:300], max_iter=1, device="cpu").fit(wide)
    gpukm.KMeans(N_CLUSTERS, device="cpu").fit(X[:, :1])
    gpukm.BalancedKMeans(N_CLUSTERS, max_iter=1, random_state=0, device="cpu").fit(X[:500])
    for dtype in (np.float64, np.float32):
        _use_estimators(sparse.csr_array(X * (X > 0.7), dtype=dtype))


def main() -> None:
    os.environ["GPUKM_KERNELS"] = "on"
    use_every_kernel()
    startup.record_stored()


if __name__ == "__main__":
    main()
