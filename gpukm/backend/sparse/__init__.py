"""CPU backends for CSR rows: the dense labels and centres, at a cost that follows the non-zeros."""

from __future__ import annotations

from gpukm.backend import devices
from gpukm.backend.array import ArrayBackend
from gpukm.backend.devices import Job
from gpukm.backend.sparse.array import SparseBackend


def open_sparse(job: Job, n_stored: int) -> SparseBackend:
    """A backend for one job, whose rows hold `n_stored` values in all."""
    # The dense job of about the same cost. Each pass also scans the centres, which are dense.
    per_row = max(n_stored // job.n_rows, 1)
    scanned_rows = job.n_clusters * job.n_features // (2 * per_row + job.n_clusters)
    dense = devices.open_cpu(job._replace(n_rows=job.n_rows + scanned_rows, n_features=per_row))
    if type(dense) is ArrayBackend:
        return SparseBackend()
    from gpukm.backend.sparse.compiled import CompiledSparseBackend

    return CompiledSparseBackend()
