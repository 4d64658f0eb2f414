PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# One worker more than there are cores, since many tests mostly wait.
PYTEST := $(BIN)/python -m pytest -n $$(($$(nproc) + 1)) --maxprocesses 4 --dist worksteal
# The tests start hundreds of Python processes, and each would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

demo: $(VENV)/.core
	$(BIN)/epicc compile examples/allreduce.epic --target bmv2 -o build/allreduce
	$(BIN)/epicc run build/allreduce
	$(BIN)/epicc run examples/pod.epic --loss 0.05 --reorder 0.05 --duplicate 0.05

test: $(VENV)/.test
	$(PYTEST) -m 'not slow' $(ARGS)

test-slow: $(VENV)/.test
	$(PYTEST) -m 'slow and not soak' $(ARGS)

test-all: $(VENV)/.test
	$(PYTEST) -m 'not soak' $(ARGS)

soak: $(VENV)/.test
	$(PYTEST) -m soak $(ARGS)

manual: $(VENV)/.test
	MANUAL=whole $(BIN)/python -m pytest tests/project/test_manual.py $(ARGS)

verbs: $(VENV)/.test
	$(BIN)/python -m pytest -n 4 tests/outside/verbs $(ARGS)

torch-suite: $(VENV)/.test
	$(BIN)/epicc launch --ranks 3 --once -- $(BIN)/python -m tests.pytorch.upstream_suite $(ARGS)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

verify: $(VENV)/.core
	$(BIN)/python -m benchmarks.verify_matrix $(ARGS)

campaign: $(VENV)/.core
	$(BIN)/python -m epic.tools.campaign $(ARGS)

fuzz: $(VENV)/.fuzz
	$(BIN)/python -m fuzz $(ARGS)

# By pip, not python, which a venv has even if making it failed half-way.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 10) or sys.exit("epicc needs Python 3.10: make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e .
	touch $@

$(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e '.[$*]'
	touch $@

.PHONY: demo test test-slow test-all soak manual verbs torch-suite lint verify campaign fuzz
