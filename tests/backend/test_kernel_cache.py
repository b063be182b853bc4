"""The kernel cache can neither change a result nor stop a job."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gpukm.backend.cpu import cache
from tests import ROOT
from tests.support.new_process import run_script

PROBE = """
from gpukm.backend.cpu.jit import compiled, inlined
from gpukm.backend.sparse.probe_part import part

inlined(part)

@compiled
def probe(values, index):
    return part(values[index])
"""
CALL = """
import sys
import numpy as np
from gpukm.backend.sparse.probe import probe
{first}
try:
    print(probe(np.arange(10)[:3], 5))
except IndexError:
    print("refused")
print("compiled" if "gpukm.backend.cpu.compiler" in sys.modules else "loaded")
"""


class Installation:
    """A copy of the backend with one more kernel, which is quick to compile and reads out of bounds."""

    def __init__(self, folder):
        self.folder, self.backend = folder, folder / "gpukm/backend"
        shutil.copytree(ROOT / "gpukm/backend", self.backend, ignore=shutil.ignore_patterns("__pycache__"))
        (folder / "gpukm/__init__.py").touch()
        shutil.copytree(ROOT / "gpukm/utils", folder / "gpukm/utils")
        (self.backend / "sparse/__init__.py").write_text("")
        (self.backend / "sparse/probe.py").write_text(PROBE)
        (self.backend / "sparse/probe_part.py").write_text("def part(x): return x + 1")

    def call(self, first="", **settings):
        usual = {"NUMBA_BOUNDSCHECK": None, "NUMBA_CACHE_DIR": None, "PYTHONDONTWRITEBYTECODE": "1"}
        usual["XDG_CACHE_HOME"] = str(self.folder / "home")
        return run_script(CALL.format(first=first), self.folder, **usual | settings).split()

    def kernel_files(self):
        return list(self.folder.rglob("probe-*"))


@pytest.fixture
def installation(tmp_path):
    return Installation(tmp_path)


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """The file of an entry called "name", in a cache of its own."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    cache.write("name", b"content")
    assert cache.read("name") == b"content"
    return next(tmp_path.rglob("name"))


def test_an_edit_to_a_callee_in_another_file_takes_effect(installation):
    assert installation.call() == ["6", "compiled"]
    assert installation.call() == ["6", "loaded"]
    (installation.backend / "sparse/probe_part.py").write_text("def part(x): return x + 2")
    assert installation.call() == ["7", "compiled"]
    assert len(installation.kernel_files()) == 1


def test_a_process_that_was_upgraded_under_its_feet_stores_nothing(installation):
    upgrade = "open('gpukm/backend/sparse/probe_part.py', 'w').write('def part(x): return x + 2')"
    assert installation.call(upgrade) == ["6", "compiled"]
    assert installation.kernel_files() == []


def test_settings_have_kernels_of_their_own(installation):
    assert installation.call() == ["6", "compiled"]
    assert installation.call(NUMBA_BOUNDSCHECK="1") == ["refused", "compiled"]
    assert installation.call(NUMBA_CPU_NAME="generic") == ["6", "compiled"]
    assert installation.call(NUMBA_NUM_THREADS="1") == ["6", "loaded"]


def test_processes_at_once_heal_a_damaged_kernel(installation):
    installation.call()
    [file] = installation.kernel_files()
    file.write_bytes(file.read_bytes()[:-100])
    with ThreadPoolExecutor() as pool:
        assert [result for result, _ in pool.map(installation.call, [""] * 3)] == ["6"] * 3
    assert installation.call() == ["6", "loaded"]
    assert installation.kernel_files() == [file]


def test_a_read_only_installation_uses_the_home_folder_or_nothing(installation):
    """A file stands where a folder would go, which stops even root."""
    blocker = installation.backend / "cpu/__pycache__"
    blocker.touch()
    assert installation.call(XDG_CACHE_HOME=str(blocker)) == ["6", "compiled"]
    assert installation.call() == ["6", "compiled"]
    assert installation.call() == ["6", "loaded"]


def test_every_cut_and_every_flipped_bit_is_noticed(stored):
    intact = stored.read_bytes()
    number = int.from_bytes(intact)
    cuts = [intact[:length] for length in range(len(intact))]
    flips = [(number ^ 1 << bit).to_bytes(len(intact)) for bit in range(8 * len(intact))]
    for damaged in cuts + flips:
        stored.write_bytes(damaged)
        assert cache.read("name") is None


def test_a_file_under_another_name_is_not_taken(stored):
    stored.rename(stored.with_name("other"))
    assert cache.read("other") is None


def test_a_full_disk_leaves_the_old_file_and_no_other(stored, monkeypatch):
    def write_part(path, _):
        path.write_text("part")
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_part)
    cache.write("name", b"new content")
    assert cache.read("name") == b"content"
    assert list(stored.parent.iterdir()) == [stored]


def test_a_folder_in_the_place_of_a_file(stored):
    stored.unlink()
    stored.mkdir()
    cache.write("name", b"content")
    assert cache.read("name") is None
