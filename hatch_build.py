"""Compiles the CPU kernels while the package is built, so that no fit has to wait for them.

They serve the processor that builds. On any other, and if this step fails, gpukm compiles when it is used.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class PrecompileHook(BuildHookInterface):
    def initialize(self, version, build_data):
        precompiled = Path(self.root, "gpukm/backend/cpu/precompiled")
        shutil.rmtree(precompiled, ignore_errors=True)
        try:
            precompiled.mkdir()
            with TemporaryDirectory() as cache:
                command = [sys.executable, "-m", "gpukm.precompile"]
                subprocess.run(
                    command, cwd=self.root, env=os.environ | {"NUMBA_CACHE_DIR": cache}, check=True
                )
                for file in Path(cache).rglob("*.bin"):
                    shutil.copy(file, precompiled)
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"The CPU kernels will be compiled when they are first used: {error}")
