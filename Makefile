PYTHON ?= python3
VENV := .venv
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)
export DO_NOT_TRACK := 1
export PREFECT_SERVER_ANALYTICS_ENABLED := false

# The testbed's packages and Python's are installed side by side.
MAKEFLAGS += --jobs=2

.PHONY: demo test test-full test-old-slurm test-newest bench pictures reference lint shellcheck \
	format servers

demo: $(VENV)/installed-for-demo
	@scripts/demo "$(CURDIR)/demo-report.html"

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

# Makes the manual's pictures and printed outputs anew. It times jobs, so keep the machine idle.
pictures: $(VENV)/installed
	$(VENV)/bin/python -m scripts.pictures $(ARGS)

reference: $(VENV)/installed
	$(VENV)/bin/python -m scripts.python_reference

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

# The demo needs no development tools, and Python compiles only the modules that it imports.
$(VENV)/installed-for-demo: pyproject.toml
	@echo "Installing prefect-sweep into $(VENV)"
	@scripts/install "$(PYTHON)" $(VENV) --editable .
	@touch $@

# Everything is compiled now, since the testbed's users cannot write bytecode later. A few packages
# ship files that do not compile.
$(VENV)/installed: pyproject.toml
	scripts/install "$(PYTHON)" $(VENV) --editable ".[dev]"
	$(VENV)/bin/python -W ignore -m compileall -qq -j 0 $(VENV)/lib || true
	touch $@ $(VENV)/installed-for-demo
