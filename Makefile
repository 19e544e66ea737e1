# Every target works alone in a fresh clone. It needs only Python 3.11 or later, and make.
# `lint` and `test-all` also need Node.js and npm.
PYTHON ?= python3
PORT ?= 8000
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL_PACKAGES ?= $(BIN)/pip install
PYTEST_IN_PARALLEL = $(BIN)/pytest --numprocesses 3 --dist loadgroup --no-loadscope-reorder

.PHONY: demo test test-all test-install lint probe fleet chaos bench

demo: $(VENV)/.demo
	$(BIN)/python manage.py migrate --verbosity 0
	$(BIN)/python manage.py seed_demo
	@echo "Chat:  http://127.0.0.1:$(PORT)/"
	@echo "Admin: http://127.0.0.1:$(PORT)/admin/"
	PYTHONUNBUFFERED=1 $(BIN)/python -m daphne --bind 127.0.0.1 --port $(PORT) demo_project.asgi:application

test: $(VENV)/.test
	$(PYTEST_IN_PARALLEL) -m "not slow" $(ARGS)

test-all: $(VENV)/.bench node_modules/.installed
	$(PYTEST_IN_PARALLEL) $(ARGS)

test-install: $(VENV)/.test
	$(BIN)/pytest --numprocesses 2 tests/install $(ARGS)

lint: $(VENV)/.test $(VENV)/.lint node_modules/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	node_modules/.bin/eslint --max-warnings 0 .
	node_modules/.bin/tsc
	$(BIN)/mypy
	$(BIN)/python manage.py makemigrations --check --dry-run

probe: $(VENV)/.test
	$(BIN)/pytest tests/probes --verbose

fleet: $(VENV)/.test
	$(BIN)/python -m tests.fleet.cluster

chaos: $(VENV)/.test
	$(BIN)/python -m tests.chaos $(ARGS)

bench: $(VENV)/.bench
	$(BIN)/python -m tests.bench $(ARGS)

# Installs the extra of that name.
$(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(INSTALL_PACKAGES) --quiet --editable ".[$*]"
	@touch $@

node_modules/.installed: package.json
	@command -v npm >/dev/null || { echo "Node.js and npm are needed for this target." >&2; exit 1; }
	npm install --include=dev --ignore-scripts --prefer-offline --no-audit --no-fund --loglevel=error
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Python 3.11 or later is needed: try make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
