"""Imports run one way: cli -> plot -> files -> api -> algorithm -> data -> backend."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

from gpukm.backend.protocols import Kernels
from gpukm.data.dataset import Dataset
from tests import ROOT
from tests.support.new_process import run_script

# The package itself gathers the api, so only what lies above that may import from it.
LAYERS = [
    "utils",
    "backend",
    "data",
    "algorithm",
    "api",
    "files",
    "__init__",
    "precompile",
    "plot",
    "cli",
    "__main__",
]
# Libraries that one part of the package wraps for the rest.
OWNERS = {"numba": "backend/cpu", "llvmlite": "backend/cpu", "cupy": "backend/cuda", "triton": "backend/cuda"}
MODULES = sorted(path.relative_to(ROOT) for path in ROOT.glob("gpukm/**/*.py"))


def imported_names(module, with_type_only=True):
    tree = ast.parse((ROOT / module).read_text("utf-8"))
    if module == Path("gpukm/__init__.py") or not with_type_only:
        # it names `plot` for type checkers, and loads it on first use
        tree.body = [node for node in tree.body if not isinstance(node, ast.If)]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), ".".join(module.parent.parts))
            yield from ([*source.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("module", MODULES, ids=str)
def test_imports_run_one_way(module):
    own_layer = LAYERS.index(module.with_suffix("").parts[1])
    for library, *inner in imported_names(module):
        if library == "gpukm":
            layer = inner[0] if inner and inner[0] in LAYERS else "__init__"
            assert LAYERS.index(layer) <= own_layer, f"imports gpukm.{'.'.join(inner)}"
        elif library in OWNERS:
            assert module.is_relative_to(f"gpukm/{OWNERS[library]}"), f"imports {library}"


def test_no_imports_run_in_a_circle():
    """Imports inside functions count, and those that only type checkers see do not."""
    paths = {".".join(path.with_suffix("").parts).removesuffix(".__init__"): path for path in MODULES}

    def dependencies(path):
        for parts in imported_names(path, with_type_only=False):
            names = (".".join(parts[:length]) for length in range(len(parts), 0, -1))
            if (name := next((name for name in names if name in paths), None)) and paths[name] != path:
                yield name

    TopologicalSorter({name: set(dependencies(path)) for name, path in paths.items()}).prepare()


@pytest.mark.parametrize("interface", [Dataset, Kernels])
def test_the_interfaces_between_layers_stay_small(interface):
    assert 5 < len([name for name in vars(interface) if not name.startswith("_")]) <= 12


def test_a_small_fit_in_a_fresh_process_loads_nothing_heavy():
    script = """
        import sys, numpy, gpukm
        X = numpy.random.default_rng(0).random((500, 8))
        gpukm.KMeans(random_state=0).fit(X).predict(X)
        print(*{"numba", "cupy", "triton", "matplotlib", "dask"} & set(sys.modules))
    """
    assert run_script(script, GPUKM_KERNELS=None) == ""
