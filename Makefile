PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed

.PHONY: install demo dev test test-unit test-long bench lint format lock

install: $(READY)

$(READY): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Muster needs Python 3.11 or later: run make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --requirement requirements.lock
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	@touch $@

demo: $(READY)
	$(BIN)/muster demo

dev: $(READY)
	$(BIN)/muster dev

# More workers than a small machine has cores, since most tests wait on servers.
# In the order of their folders, so that files which share a stack follow each other.
test: $(READY)
	$(BIN)/python -m pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder

test-unit: $(READY)
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile -m 'not stack and not long'

test-long: $(READY)
	$(BIN)/python -m pytest -m long --timeout 3600

bench: $(READY)
	$(BIN)/python -m benchmarks

.PHONY: test-crashes test-chaos test-replicas test-containers upgrade-fixtures

test-crashes test-chaos test-replicas: test-%: $(READY)
	$(BIN)/python -m pytest -m long -s tests/reliability/test_$*.py

# Needs root, containerd and runc.
test-containers: $(READY)
	$(BIN)/python -m pytest -m long -s tests/containers

upgrade-fixtures: $(READY)
	$(BIN)/python -m pytest --timeout 900 tests/upgrade/record.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

# The chart holds copies, since a link would break when the chart is copied.
.PHONY: chart
chart:
	for folder in rbac admission; do \
		mkdir -p infra/helm/muster/$$folder && cp orchestrator/$$folder/*.yaml infra/helm/muster/$$folder; \
	done

# Needs uv.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header \
		--no-annotate --output-file requirements.lock pyproject.toml
