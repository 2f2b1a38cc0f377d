PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: run test check format benchmark constraints

run: .venv/train
	$(BIN)/npga demo $(if $(PORT),--port $(PORT))

test: .venv/dev
	$(BIN)/pytest -q

check: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# DENSE and CONV are folders of image models that npga trained.
benchmark: .venv/benchmarks
	$(BIN)/python -m benchmarks.speed $(DENSE) $(CONV)

constraints: .venv/benchmarks
	$(BIN)/pip list --format=freeze --exclude npga --exclude pip | sed 's/+.*//' > constraints.txt

# Each stamp stands for the environment with that extra installed.
.venv/train .venv/dev .venv/benchmarks: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) --editable '.[$(@F)]'
	touch $@
