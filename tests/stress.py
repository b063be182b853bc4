"""A long run of random cases: `python -m tests.stress --cases 1000 --seed 0 --path numba`."""

import argparse
import traceback

from tests.support.checks import check_given_start, check_seeded
from tests.support.code_paths import PATHS
from tests.support.random_cases import SIZES, random_case


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="the first case; each case has its own seed")
    parser.add_argument("--path", choices=list(PATHS), default="numba")
    parser.add_argument("--size", choices=list(SIZES), help="by default, each size in turn")
    options = parser.parse_args()
    n_failed = 0
    with PATHS[options.path]() as device:
        for seed in range(options.seed, options.seed + options.cases):
            size = options.size or list(SIZES)[seed % len(SIZES)]
            case = random_case(seed, size)
            try:
                check_given_start(case, device)
                check_seeded(case, device)
            except Exception:
                n_failed += 1
                print(f"--seed {seed} --size {size}: {case.summary}\n{traceback.format_exc()}", flush=True)
    print(f"{n_failed} of {options.cases} cases failed on the {options.path} path.")
    return int(n_failed > 0)


if __name__ == "__main__":
    raise SystemExit(main())
