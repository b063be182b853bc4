"""Benchmarks of gpukm beside its peers. Run `python -m benchmarks --help` for the suites."""
