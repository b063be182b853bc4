"""Keeps the first GPU's copies of the others' sums up to date, by moving only the clusters that changed."""

from __future__ import annotations

from collections.abc import Collection
from itertools import count
from typing import NamedTuple

from gpukm.backend.protocols import Device
from gpukm.backend.types import Array

_stamps = count()


class Mirror(NamedTuple):
    """A shard's counts at one time. Two mirrors with the same stamp are equal."""

    stamp: int
    counts: Array


class Update(NamedTuple):
    stamp: int
    counts: Array  # of `clusters`, on the shard's GPU
    clusters: Array | None = None  # None for all


def send(device: Device, counts: Array, sent: Mirror | None, held: Collection[int]) -> tuple[Mirror, Update]:
    """The shard's new mirror, and what brings home up to it. `held` has the stamps of the mirrors there."""
    mirror = Mirror(next(_stamps), counts.copy())
    update = Update(*mirror)
    if sent and sent.stamp in held:
        clusters = device.xp.flatnonzero((counts != sent.counts).any(axis=(1, 2)))
        update = Update(mirror.stamp, counts[clusters], clusters)
    device.finish()
    return mirror, update


def receive(home: Device, mirror: Mirror | None, update: Update) -> Mirror:
    """The mirror is changed in place. Receiving an update twice does no harm."""
    if mirror is None or update.clusters is None:
        return Mirror(update.stamp, home.to_device(update.counts))
    if len(update.clusters):
        mirror.counts[home.to_device(update.clusters)] = home.to_device(update.counts)
    return mirror._replace(stamp=update.stamp)
