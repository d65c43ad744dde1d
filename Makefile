PYTHON ?= python3
BIN := .venv/bin
ENVIRONMENT := .venv/installed

.PHONY: demo test lint benchmark

demo: $(ENVIRONMENT)
	$(BIN)/doseconfidence demo -o demo-output

test: $(ENVIRONMENT)
	$(BIN)/python -m pytest

lint: $(ENVIRONMENT)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(ENVIRONMENT)
	PYTHONPATH=Testing $(BIN)/python -m benchmarks

$(ENVIRONMENT): requirements-dev.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r requirements-dev.txt -e .
	touch $@
