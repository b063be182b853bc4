"""Lists the rows whose labels changed, as terms to add to the clusters' sums on the host."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpukm.backend.types import Array, Block, RowState


class Changes(NamedTuple):
    """A row that leaves a cluster is added to it with a negative weight."""

    rows: Array
    labels: Array
    weights: Array

    def by_cluster(self) -> Changes:
        # NumPy sorts 16-bit keys by radix, which is several times quicker.
        is_narrow = self.labels.max(initial=0) < 1 << 16
        order = self.labels.astype(np.uint16 if is_narrow else np.int32).argsort(kind="stable")
        return Changes(self.rows[order], self.labels[order], self.weights[order])

    def whole_clusters(self, tasks: list[slice]) -> list[slice]:
        """Move the edges between tasks on sorted changes, so that no two share a cluster."""
        inner_edges = self.labels.searchsorted(self.labels[[task.start for task in tasks[1:]]]).tolist()
        return list(map(slice, [0, *inner_edges], [*inner_edges, len(self.labels)]))


def changes(block: Block, state: RowState, span: slice) -> Changes:
    arriving = np.flatnonzero(state.labels[span] != state.counted[span]) + span.start
    leaving = arriving[state.counted[arriving] >= 0]
    rows = np.concatenate([arriving, leaving])
    weights = np.ones(len(rows)) if block.weights is None else block.weights[rows]
    weights[len(arriving) :] *= -1
    return Changes(rows, np.concatenate([state.labels[arriving], state.counted[leaving]]), weights)
