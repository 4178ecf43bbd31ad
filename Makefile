PYTHON ?= python3
BIN := .venv/bin
PYTEST := OPENBLAS_NUM_THREADS=1 OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses auto --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-all test-install lint docs wheels install checkpoints constraints reference

# The demo needs no extra, and none of the tools for development.
demo: $(BIN)/forte-ray
	$(BIN)/forte-ray demo

$(BIN)/forte-ray:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .

# The Ray-free tests, and a few on one shared cluster.
test: install checkpoints
	$(BIN)/python -m compileall -q forte_ray
	$(PYTEST) -m 'not slow'

test-all: test
	$(PYTEST) -m slow

# It takes about half an hour and needs the package index, so it is no part of `test-all`.
test-install:
	tests/install.sh

lint: install node_modules/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	npm run --silent lint

docs: install
	$(BIN)/mkdocs build --strict --quiet

# Fails unless the pins have wheels for every Python and platform that docs/install.md names. It needs uv.
wheels:
	for python in 3.11.2 3.12 3.13; do for platform in x86_64-manylinux_2_28 aarch64-manylinux_2_28 aarch64-apple-darwin; do \
	  MACOSX_DEPLOYMENT_TARGET=15.0 uv pip compile --quiet pyproject.toml --extra mri --extra serve --constraints constraints.txt \
	    --only-binary :all: --python-version $$python --python-platform $$platform >/dev/null || exit 1; \
	done; done

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# The linters of the report's script, and axe-core for its tests.
node_modules/installed: package-lock.json
	npm ci --silent --no-audit --no-fund
	touch $@

# The tests never leave this machine, so real encoders are fetched first. Those that can't be had are skipped.
checkpoints: install
	$(BIN)/python tests/fetch_checkpoints.py

reference: install
	$(BIN)/python -m forte_ray.cli.reference > docs/options.md

constraints:
	head -n 1 constraints.txt > .venv/constraints.txt
	$(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//' >> .venv/constraints.txt
	mv .venv/constraints.txt constraints.txt
