BIN := .venv/bin
UV := $(or $(shell command -v uv),.tools/bin/uv)
# uv compiles nothing ahead, and torch takes seconds to compile in each process that may not keep it.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run install test check format benchmark constraints

run: .venv/train
	$(BIN)/npga demo $(if $(PORT),--port $(PORT))

install: .venv/train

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
	$(BIN)/python -m benchmarks.serving $(PHOTOGRAPHS)
	$(BIN)/python -m benchmarks.width

constraints: | $(UV)
	$(UV) pip compile pyproject.toml --quiet --all-extras --upgrade --no-header --no-annotate \
		--python $(file < .python-version) --output-file constraints.txt

# Each stamp stands for the environment with that extra installed.
.venv/train .venv/dev .venv/benchmarks: .venv/pyvenv.cfg pyproject.toml constraints.txt | $(UV)
	$(UV) pip install --quiet --python .venv --constraints constraints.txt --editable '.[$(@F)]'
	touch $@

# uv finds the Python that .python-version names, or fetches it.
.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --quiet --clear --seed .venv

# From outside the clone: in it, a version manager's python3 may be one that is not installed.
.tools/bin/uv:
	cd / && python3 -m venv '$(CURDIR)/.tools'
	.tools/bin/python -m pip install --quiet uv
