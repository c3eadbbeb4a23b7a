PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo lint test test-slow bench constraints

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Trainway needs Python 3.11 or newer: make PYTHON=python3.11")'
	@echo "Installing into .venv. That takes a few minutes, and about 7 GB on Linux." >&2
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/trainway train digits

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: install
	$(BIN)/pytest -n 2 --dist loadfile -m 'not slow and not cuda and not release'

test-slow: install
	$(BIN)/pytest -n 3 --dist loadfile -m 'slow and not frameworks'

bench: install
	@$(BIN)/python -m pip install --quiet --constraint constraints.txt lightning >&2
	@$(BIN)/python -m benchmarks.speed $(ARGS)

# Pins what .venv holds. CUDA's libraries are left to torch, which picks them by platform.
constraints:
	$(BIN)/python -m pip list --format freeze --exclude-editable \
		| grep -viE '^(nvidia-|cuda-|triton=|pip=|setuptools=)' > constraints.txt
