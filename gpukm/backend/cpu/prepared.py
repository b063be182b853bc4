"""Centres with the forms that the CPU kernels read. Each is made when first needed: tiny blocks need none."""

from __future__ import annotations

import numpy as np

from gpukm.backend.arithmetic.exact import LANES
from gpukm.backend.arithmetic.screen import Backoff, frame_for
from gpukm.backend.cpu import panel
from gpukm.backend.cpu.panel import Panel
from gpukm.backend.cpu.rows import Rows, rows_of
from gpukm.backend.cpu.transform import by_column
from gpukm.backend.types import Array, Block, PreparedCenters
from gpukm.utils.lazy import lazy_property


class CpuCenters(PreparedCenters):
    def __init__(self, centers: Array, previous: PreparedCenters | None) -> None:
        super().__init__(centers)
        self.center_skipping = Backoff()
        self._panel: Panel | None = None
        self._previous: tuple[Panel, Array] | None = None
        if isinstance(previous, CpuCenters) and previous._panel is not None:
            self._previous = previous._panel, previous.centers
            self.center_skipping = previous.center_skipping.next()

    @property
    def has_bounds(self) -> bool:
        """Whether the rows' state holds bounds from a pass over the previous centres."""
        return self._previous is not None

    @lazy_property
    def _narrowest(self) -> Array:
        """Exact distances mostly wait on memory, so centres are read as float32 if that is exact."""
        if self.centers.shape[1] >= 2 * LANES and panel.holds_float32(self.centers.reshape(-1)):
            return self.centers.astype(np.float32)
        return self.centers

    @lazy_property
    def rows(self) -> Rows:
        return rows_of(Block(self._narrowest))

    @lazy_property
    def by_column(self) -> Array:
        return by_column(self.centers)

    @property
    def panel(self) -> Panel:
        if self._panel is None:
            if self._previous is None:
                screens = panel.new_panel(len(self.centers), frame_for(self.centers))
            else:
                # The rows' bounds are in the old frame's units, so the old panel is filled again.
                screens, old_centers = self._previous
                panel.fill_drifts(screens.drifts, self.centers, old_centers, screens.scale)
            panel.fill(screens, self.centers)
            self._panel = screens
        return self._panel

    @lazy_property
    def panel_with_columns(self) -> Panel:
        return panel.with_columns(self.panel)
