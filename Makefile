PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: gpu-check platforms demo test lint typecheck format

demo: $(READY)
	$(BIN)/reppoints demo

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

gpu-check: $(READY)
	$(BIN)/python benchmarks/gpu_check.py

platforms:
	.ci/platforms

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

typecheck: $(READY)
	$(BIN)/mypy

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

$(READY): pyproject.toml setup.py
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[dev]'
	touch $@
