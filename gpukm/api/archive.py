"""One .npz of plain arrays and a JSON header, as models and checkpoints are kept. It holds no pickle."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpukm.api.atomic import replacing

BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def write_archive(path: str | os.PathLike[str], header: dict[str, Any], arrays: dict[str, Any]) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, header=json.dumps(header), **arrays)


@contextmanager
def read_archive(path: str | os.PathLike[str], kind: str, noun: str) -> Iterator[tuple[dict[str, Any], Any]]:
    """Yield the header and the arrays. Any error in the block counts as damage to the file."""
    with open(path, "rb") as file:
        try:
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            if archive.zip is None or archive.zip.testzip():
                raise ValueError("its checksum does not match")
            header = json.loads(archive["header"].item())
            if header["format"] != kind:
                raise ValueError(f"its header names the format {header['format']!r}")
            yield header, archive
        except MemoryError:
            raise
        except Exception as error:  # damage shows as whichever error the layer that meets it raises
            raise ValueError(f"{path} is damaged, or is not {noun} ({error}).") from error


def encode(value: Any, key: str, arrays: dict[str, Any]) -> Any:
    """Return `value` as JSON. Its arrays go into `arrays`, under names that start with `key`."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, os.PathLike):
        value = os.fsdecode(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray):
        if value.dtype == object:
            return {"objects": encode(value.tolist(), key, arrays)}
        arrays[key] = value
        return {"array": key}
    if type(value) in (list, tuple):
        items = [encode(item, f"{key}.{i}", arrays) for i, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    if type(value) is dict and all(isinstance(name, str) for name in value):
        return {"dict": {name: encode(item, f"{key}.{name}", arrays) for name, item in value.items()}}
    if isinstance(value, np.random.RandomState):
        return {"random_state": encode(value.get_state(legacy=False), key, arrays)}
    raise TypeError(f"the file holds only data, and this is a {type(value).__name__}")


def decode(value: Any, archive: Any) -> Any:
    match value:
        case list():
            return [decode(item, archive) for item in value]
        case {"array": key}:
            return archive[key]
        case {"objects": items}:
            return np.array(decode(items, archive), dtype=object)
        case {"tuple": items}:
            return tuple(decode(items, archive))
        case {"dict": items}:
            return {name: decode(item, archive) for name, item in items.items()}
        case {"random_state": encoded}:
            state = decode(encoded, archive)
            generators = {name: getattr(np.random, name) for name in BIT_GENERATORS}
            generator = np.random.RandomState(generators[state["bit_generator"]]())
            generator.set_state(state)
            return generator
    return value
