PYTHON ?= python3
BIN := .venv/bin
DEMO_FLAGS ?=
E2E ?= e2e
FUZZ_SECONDS ?= 60
# More than the cores of a small machine, because many tests wait for a server.
WORKERS ?= 4
# What `make hardware-check` is for: one or more Pythons, and x86_64 or aarch64.
FOR_PYTHON ?= 3.11 3.12 3.13 3.14
FOR_MACHINE ?= x86_64
FOLDER ?= dist/hardware-check

.PHONY: hardware-check demo test e2e lint golden reference manifest fuzz bench soak

demo: .venv/.installed
	$(BIN)/gpucollect serve --demo --node-name demo $(DEMO_FLAGS)

test: .venv/.installed-dev
	$(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile $(PYTEST_FLAGS)

e2e: .venv/.installed-dev
	@PYTHONPATH=e2e:tests $(BIN)/python -m harness.disk
	$(BIN)/pytest --verbose $(E2E) $(PYTEST_FLAGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/python tools/check_examples.py
	$(BIN)/lint-imports

# Rewrite the golden scrapes after a deliberate change. Read the diff.
golden: .venv/.installed-dev
	GPUCOLLECT_UPDATE_GOLDEN=1 $(BIN)/pytest -k golden

# Rewrite the references, dashboards and rules, and the list of the public surface. Read the diff.
reference: .venv/.installed-dev
	$(BIN)/python tools/reference.py

manifest:
	{ echo '# `make manifest` writes this file from the chart, with its default values.'; \
	  cat deploy/namespace.yaml; helm template gpucollect deploy/helm --namespace gpucollect; \
	} > deploy/gpucollect.yaml

fuzz: .venv/.installed-dev
	$(BIN)/pip install --quiet atheris
	$(BIN)/python tools/fuzz.py --seconds $(FUZZ_SECONDS)

bench: .venv/.installed-dev
	$(BIN)/pip install --quiet google-crc32c
	PYTHONPATH=tests $(BIN)/python -m benchmarks $(PARTS)

soak: .venv/.installed-dev
	PYTHONPATH=tests $(BIN)/python -m benchmarks.soak $(SOAK_FLAGS)

hardware-check: | $(BIN)/pip
	$(BIN)/pip install --quiet packaging
	$(BIN)/python tools/hardware_check.py '$(FOLDER)' --python $(FOR_PYTHON) --machine $(FOR_MACHINE)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[test,lint]'
	touch $@ .venv/.installed
