PYTHON ?= python3
VENV := .venv
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)
export DO_NOT_TRACK := 1
export PREFECT_SERVER_ANALYTICS_ENABLED := false

# The testbed's packages and Python's are installed side by side.
MAKEFLAGS += --jobs=2

.PHONY: demo test test-full test-old-slurm test-newest bench lint shellcheck format servers

# The demo keeps to a directory of its own, and to Prefect's temporary server.
demo: $(VENV)/installed
	@scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT && \
	env -u PREFECT_API_URL -u PREFECT_PROFILE -u PREFECT_SWEEP_STORE_URL \
		PREFECT_HOME="$$scratch" PREFECT_SWEEP_HOME="$$scratch" \
		PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS=120 $(VENV)/bin/python examples/demo.py

test: lint servers
	tests/run -m "not full" $(ARGS)

test-full: lint servers
	SWEEP_TEST_FULL=1 tests/run $(ARGS)
	$(if $(ARGS),,$(MAKE) test-old-slurm)

test-old-slurm: $(VENV)/installed
	OLD_SLURM=1 tests/run tests/backends/test_contract.py tests/backends/slurm -k slurm

test-newest: $(VENV)/installed
	DEBIAN_SUITE=unstable tests/run tests/backends/test_contract.py tests/backends/slurm \
		tests/backends/htcondor

bench: $(VENV)/installed
	benchmarks/run $(ARGS)

# After shellcheck, since only one apt can run at a time.
servers: shellcheck
	tests/run --install

shellcheck:
	tests/run --shellcheck

lint: $(VENV)/installed shellcheck
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-logo

format: $(VENV)/installed
	$(VENV)/bin/ruff check --fix .
	$(VENV)/bin/ruff format .

$(VENV)/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	test -x $(VENV)/bin/pip || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --editable ".[dev]"
	touch $@
