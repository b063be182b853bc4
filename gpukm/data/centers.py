"""A set of centres, as a value."""

from __future__ import annotations

from itertools import count

import numpy as np

from gpukm.backend.protocols import Backend, Kernels
from gpukm.backend.types import Array, PreparedCenters
from gpukm.data.source import on_host

_versions = count()


class Centers:
    """Float64 values (k, d) that never change, so that `version` can stand for them in a cache.

    Whoever makes one gives up the array.
    """

    def __init__(self, values: Array, version: int | None = None) -> None:
        if isinstance(values, np.ndarray):  # CuPy has no such flag
            values.flags.writeable = False
        self.values = values
        self.version = next(_versions) if version is None else version
        self._prepared: dict[Kernels, tuple[object, PreparedCenters]] = {}

    def __len__(self) -> int:
        return len(self.values)

    def __reduce__(self) -> tuple[type, tuple[Array, int]]:
        return Centers, (on_host(self.values), self.version)

    def on_host(self) -> Centers:
        values = on_host(self.values)
        return self if values is self.values else Centers(values, self.version)

    def prepared(self, backend: Backend) -> PreparedCenters:
        """These centres, ready for questions that keep no state about the rows."""
        device, kernels = backend
        stream, prepared = self._prepared.get(kernels, (None, None))
        if prepared is None or stream != device.stream():
            prepared = kernels.prepare_centers(device.to_device(self.values))
            self._prepared[kernels] = device.stream(), prepared
        return prepared
