"""Serves batches of scattered rows, and keeps the reads of files long."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

import numpy as np

from gpukm.data.dataset import Dataset


def batches(data: Dataset, draws: Iterator[np.ndarray]) -> Iterator[Dataset]:
    """A view for each array of ascending row numbers. It may read some draws ahead."""
    for rows in draws:
        n_together = data.layout.read_ahead_rows // len(rows)
        if n_together < 2:
            yield data.view(rows)
            continue
        # Any batch costs a pass over a file, or a trip to the workers, so several share one.
        together = [rows, *islice(draws, n_together - 1)]
        distinct = np.unique(np.concatenate(together))
        gathered = data.gather(distinct)
        yield from (gathered.view(distinct.searchsorted(own)) for own in together)
