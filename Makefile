# Needs only Python 3.11+ and make. Each target builds the environment it runs in.
PYTHON ?= python3
BENCH ?= lloyd

.PHONY: demo test test-kernels bench

demo: .venv/installed
	.venv/bin/gpukm demo

test: .venv-test/installed
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/pytest -n 2

test-kernels: .venv-test/installed
	.venv-test/bin/pytest tests/backend/cuda

# For example: make bench BENCH="defaults --workloads cities --seeds 5"
bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks $(BENCH)

.venv/installed: PACKAGE = .
.venv-test/installed: PACKAGE = .[test]
.venv-bench/installed: PACKAGE = .[bench]

.venv/installed .venv-test/installed .venv-bench/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --editable '$(PACKAGE)'
	touch $@
