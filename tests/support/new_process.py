"""Runs a script in a new interpreter, for what is settled when a process starts."""

import os
import subprocess
import sys
import textwrap

from tests import ROOT


def run_script(source, cwd=ROOT, **environment):
    """What the script prints. An environment value of None removes that variable."""
    merged = {name: value for name, value in {**os.environ, **environment}.items() if value is not None}
    command = [sys.executable, "-c", textwrap.dedent(source)]
    result = subprocess.run(command, cwd=cwd, env=merged, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()
