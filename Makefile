PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

demo: $(VENV)/.core
	$(BIN)/epicc compile examples/allreduce.epic --target bmv2 -o build/allreduce
	$(BIN)/epicc run build/allreduce
	$(BIN)/epicc run examples/pod.epic --loss 0.05 --reorder 0.05 --duplicate 0.05

test: $(VENV)/.test
	$(BIN)/python -m pytest -n auto --maxprocesses 4 $(ARGS)

verbs: $(VENV)/.test
	$(BIN)/python -m pytest -n 4 verbs_tests $(ARGS)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

verify: $(VENV)/.core
	$(BIN)/python -m benchmarks.verify_matrix $(ARGS)

campaign: $(VENV)/.core
	$(BIN)/python -m epic.verify.campaign $(ARGS)

fuzz: $(VENV)/.fuzz
	$(BIN)/python -m fuzz $(ARGS)

diagnosis: $(VENV)/.core
	$(BIN)/python -m benchmarks.diagnosis $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e .
	touch $@

$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e '.[$*]'
	touch $@

.PHONY: demo test verbs lint verify campaign fuzz diagnosis
