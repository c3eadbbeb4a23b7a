PYTHON ?= python3
BIN := .venv/bin
# The tests of a file share its trained runs and servers, so they stay on one worker.
PYTEST := $(BIN)/pytest --dist loadfile --ignore tests/unit

.PHONY: install demo docs lint test-unit test test-system test-release test-slow test-gpu bench bench-gpu constraints

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@PYTHON=$(PYTHON) scripts/install.sh dev
	@touch .venv/installed-for-demo $@

.venv/installed-for-demo: pyproject.toml constraints.txt
	@PYTHON=$(PYTHON) scripts/install.sh
	@touch $@

demo: .venv/installed-for-demo
	@$(BIN)/trainway train digits
	@printf '%s\n' '' 'Try these next:' \
		'  . .venv/bin/activate    # in each new terminal' \
		'  trainway up             # see this run in your browser' \
		'  trainway init FOLDER    # write a spec for your own data or script'

# The manual, in site/. A broken link fails the build.
docs: install
	$(BIN)/zensical build --strict --clean

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -m tests.import_contracts

# No process and no torch. It has an interpreter of its own, in which importing torch fails.
test-unit: install
	$(BIN)/pytest tests/unit

# All that needs only .venv and is quick enough.
test: test-unit
	$(PYTEST) -n 2 -m 'not (system or release or cuda)'

# One real run each on Slurm, over SSH, on Kubernetes, on Azure ML's stand-in, in Chromium and from the wheel.
test-system: install
	$(PYTEST) -n 2 -m system

# The long matrix. Many of these wait for a queue or a time limit, so there is a third worker.
test-release: install
	$(PYTEST) -n 3 -m 'release and not frameworks'

test-slow: install
	$(PYTEST) -n 3 -m '(system or release) and not frameworks'

# These two install nothing, so that they run without a network, on a host's own torch.
GPU_PYTHON ?= $(BIN)/python
test-gpu:
	CI=true HF_HUB_OFFLINE=1 $(GPU_PYTHON) -m pytest tests/gpu -n 4 -m cuda

bench-gpu:
	@HF_HUB_OFFLINE=1 $(GPU_PYTHON) -m benchmarks.speed --repeats 1 --only gpu $(ARGS)

bench: install
	@scripts/install.sh bench >&2
	@$(BIN)/python -m benchmarks.speed $(ARGS)

# Pins what .venv holds. CUDA's libraries are left to torch, which picks them by platform.
constraints:
	$(BIN)/python -m pip list --format freeze --exclude-editable \
		| grep -viE '^(nvidia-|cuda-|triton=|pip=|setuptools=)' > constraints.txt
