"""Building the wheel stores kernels in it, and succeeds even if they cannot be compiled."""

import shutil
import zipfile

import pytest

from tests import ROOT
from tests.support.new_process import run_script

STORE = "from gpukm.backend.cpu import cache; cache.write('kernel.bin', b'code')"


@pytest.mark.parametrize(("precompile", "found"), [(STORE, "b'code'"), ("raise SystemExit(1)", "None")])
def test_the_wheel_holds_what_was_precompiled(tmp_path, precompile, found):
    clone, installed = tmp_path / "clone", tmp_path / "installed"
    shutil.copytree(ROOT / "gpukm", clone / "gpukm", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "hatch_build.py", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, clone)
    # Stand-ins spare the test the compiler, and the import of scikit-learn.
    (clone / "gpukm/precompile.py").write_text(precompile)
    (clone / "gpukm/__init__.py").write_text("")

    wheel = run_script("from hatchling.build import build_wheel; print(build_wheel('.'))", clone)
    with zipfile.ZipFile(clone / wheel) as archive:
        archive.extractall(installed)
    read = "from gpukm.backend.cpu import cache; print(cache.read('kernel.bin'))"
    assert run_script(read, installed) == found
