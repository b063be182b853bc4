"""Run one benchmark suite and print its results as Markdown.

A suite is any module in this folder that defines `run(args)`. It may also define `add_arguments(parser)`,
to add options or change the defaults of the shared ones. The first line of its docstring is its help.
"""

import argparse
import ast
import importlib
from pathlib import Path

from benchmarks.options import positive_int
from benchmarks.report import environment
from benchmarks.workloads import WORKLOADS


def find_suites() -> dict[str, str]:
    """Map each suite to its help line, without importing what the suite needs."""
    suites = {}
    for path in sorted(Path(__file__).parent.glob("*.py")):
        module = ast.parse(path.read_bytes())
        if any(isinstance(node, ast.FunctionDef) and node.name == "run" for node in module.body):
            suites[path.stem] = (ast.get_docstring(module) or "").partition("\n")[0]
    return suites


def main(argv: list[str] | None = None) -> None:
    suites = find_suites()
    chooser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="suites:\n" + "\n".join(f"  {name:10} {about}" for name, about in suites.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    chooser.add_argument("suite", choices=suites)
    chooser.add_argument("options", nargs=argparse.REMAINDER, help="see SUITE --help")
    chosen = chooser.parse_args(argv)
    suite = importlib.import_module(f"benchmarks.{chosen.suite}")

    # With "resolve", a suite can declare a shared option again to give it other choices.
    parser = argparse.ArgumentParser(
        prog=f"{chooser.prog} {chosen.suite}", description=suite.__doc__, conflict_handler="resolve"
    )
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--libraries", nargs="+", default=["gpukm"])
    parser.add_argument("--repeats", type=positive_int, default=3, help="timed runs behind each median")
    if hasattr(suite, "add_arguments"):
        suite.add_arguments(parser)
    args = parser.parse_args(chosen.options)
    print(environment(args.libraries), end="\n\n", flush=True)
    suite.run(args)


if __name__ == "__main__":
    main()
