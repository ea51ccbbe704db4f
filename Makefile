PYTHON ?= python3
BIN := .venv/bin
DEMO_FLAGS ?=

.PHONY: demo test lint golden reference

demo: .venv/.installed
	$(BIN)/gpucollect serve --demo --node-name demo $(DEMO_FLAGS)

test: .venv/.installed-dev
	$(BIN)/pytest $(PYTEST_FLAGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

# Rewrite the golden scrape after a deliberate change. Read the diff.
golden: .venv/.installed-dev
	GPUCOLLECT_UPDATE_GOLDEN=1 $(BIN)/pytest tests/test_golden.py

# Rewrite the generated references and the list of the public surface. Read the diff.
reference: .venv/.installed-dev
	$(BIN)/python tools/reference.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[test,lint]'
	touch $@ .venv/.installed
