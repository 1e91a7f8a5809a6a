PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The CUDA that the NVIDIA driver and every card can run, if any. Override with EXTRAS=cuda12, say.
CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9]*\).*/\1/p' | head -n 1)
OLD_CARDS = $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader | LC_ALL=C awk '$$1 + 0 < 7.5')
EXTRAS ?= $(if $(CUDA),$(shell [ $(CUDA) -ge 13 ] && [ -z "$(OLD_CARDS)" ] && echo cuda13 || echo cuda12))
COMMA := ,
FLOORS ?= .venv-floors
# The tests start many interpreters, each of which would otherwise compile what it imports.
export PYTHONDONTWRITEBYTECODE :=
ONE_THREAD := NUMBA_NUM_THREADS=1 OMP_NUM_THREADS=1
PYTEST_FLAGS := -q -n auto --maxprocesses 8 --dist loadfile

.PHONY: run install test floors lint bench

run: install  ## start the bench; pass options as ARGS="--depth 8"
	@$(BIN)/critlab $(ARGS)

install: $(VENV)/installed-$(EXTRAS)

# Each test process gets one thread, since together they fill the cores.
test: $(VENV)/installed-test
	$(ONE_THREAD) $(BIN)/pytest $(PYTEST_FLAGS) $(ARGS)

# The tests again, on the oldest version of each library that pyproject.toml allows.
floors: $(FLOORS)/installed
	$(ONE_THREAD) $(FLOORS)/bin/pytest $(PYTEST_FLAGS) $(ARGS)

lint: $(VENV)/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/installed-test
	$(BIN)/pip install -q -e ".[bench]"
	$(BIN)/python benchmarks/all.py $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "critlab needs Python 3.11 or newer: run make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-$(EXTRAS): pyproject.toml | $(BIN)/pip
	@echo "Installing critlab, once. To put it on your PATH: . $(BIN)/activate"
	$(BIN)/pip install -q -e ".[figures$(if $(EXTRAS),$(COMMA)$(EXTRAS))]"
	@touch $@

# With no GPU, the GPU's code runs on a mock of CUDA, which needs CuPy and a CUDA compiler.
# Most of what is installed is never imported, so it is not byte-compiled ahead.
$(VENV)/installed-test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q --no-compile -e ".[test,$(or $(EXTRAS),mock)]"
	@touch $@

# Each floor is pinned before any is resolved, so one that cannot be installed is an error.
$(FLOORS)/installed: pyproject.toml
	$(PYTHON) -m venv $(FLOORS)
	$(FLOORS)/bin/pip install -q uv
	$(FLOORS)/bin/uv pip compile -q pyproject.toml --python $(FLOORS) --resolution lowest-direct \
		--no-deps $(addprefix --extra=,cluster figures keras torch) > $(FLOORS)/floors.txt
	$(FLOORS)/bin/uv pip install -q --python $(FLOORS) -c $(FLOORS)/floors.txt -e ".[test]"
	@touch $@
