"""What launches are sized by."""

from __future__ import annotations

from typing import NamedTuple

from gpukm.backend.cuda.device import Gpu
from gpukm.backend.cuda.grids import n_steps


class Card(NamedTuple):
    name: str
    capability: int
    n_processors: int
    most_programs: int = 2**31 - 1
    rows_per_copy: int = 1 << 16  # of the sums; see `TritonKernels.accumulate`

    @classmethod
    def of(cls, gpu: Gpu) -> Card:
        device = gpu.xp.cuda.Device(gpu.index)
        name = gpu.xp.cuda.runtime.getDeviceProperties(gpu.index)["name"].decode()
        return cls(name, int(device.compute_capability), device.attributes["MultiProcessorCount"])

    def cramped(self) -> Card:
        """A card on which a few hundred rows make programs loop, reuse their slabs and copy the sums."""
        return self._replace(most_programs=2, rows_per_copy=16)

    def programs(self, n_rows: int, rows_each: int, per_processor: int) -> int:
        """The grid of a kernel whose programs stride over the rows."""
        return min(n_steps(n_rows, rows_each), per_processor * self.n_processors, self.most_programs)
