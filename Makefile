PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint stubs

demo: $(VENV)/.examples
	$(BIN)/python examples/train_mlp.py

test: lint
	$(BIN)/pytest -n auto -q

lint: $(VENV)/.test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/python -m tools.stubs --check
	$(BIN)/python -m tools.reference --check
	$(BIN)/mypy
	$(BIN)/lint-imports

stubs: $(VENV)/.test
	$(BIN)/python -m tools.stubs
	$(BIN)/python -m tools.reference

$(VENV)/.%: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
