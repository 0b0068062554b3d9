PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# The code that only Windows runs, and the modules that choose it.
WINDOWS_CODE := $(wildcard orchestrator/*/windows/*.py orchestrator/cli/*/windows_*.py) \
	$(addprefix orchestrator/,cli/doctor/command.py cli/main.py cli/node.py cli/node_service.py cluster/joining.py node/runner.py)

.PHONY: install demo test test-slow test-platforms test-containers test-system test-slurm test-windows lint benchmark soak simulate

install: $(VENV)/has-orchestrator

demo: install
	cd examples/quickstart && ../../$(BIN)/orchestrator run mandelbrot.yaml
	@echo "The picture is examples/quickstart/out/mandelbrot.png"

# The tests start Python thousands of times. Under PYTHONDONTWRITEBYTECODE, each start would compile the source again.
test: $(VENV)/has-test
	$(BIN)/python -m compileall -q orchestrator
	$(BIN)/pytest -q -n 4 --dist worksteal -m 'not alone and not slow'
	$(BIN)/pytest -q -m alone

test-slow: $(VENV)/has-test $(VENV)/axe.min.js
	$(BIN)/python -m compileall -q orchestrator
	$(BIN)/pytest -q -n 4 --dist worksteal -m 'slow and not alone'

test-platforms: $(VENV)/has-platforms
	$(BIN)/python -m tests.platforms

test-containers: $(VENV)/has-test
	$(BIN)/python -m compileall -q orchestrator
	$(BIN)/pytest -q tests/containers/runtimes.py

test-system: $(VENV)/has-test
	$(BIN)/pytest -v tests/system

test-slurm: $(VENV)/has-test
	$(BIN)/python -m compileall -q orchestrator
	$(BIN)/pytest -v tests/slurm

# `make test-windows WINDOWS_TESTS=tests/windows/test_node.py` runs a part.
WINDOWS_TESTS ?= tests/windows
test-windows: $(VENV)/has-test $(VENV)/has-platforms
	$(BIN)/python -m compileall -q orchestrator
	$(BIN)/pytest -q $(WINDOWS_TESTS)

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --follow-imports silent --cache-dir .mypy_cache/windows $(WINDOWS_CODE)
	$(BIN)/lint-imports

benchmark: $(VENV)/has-test $(VENV)/has-benchmark
	$(BIN)/python benchmarks/peers.py
	$(BIN)/python benchmarks/files.py
	$(BIN)/python benchmarks/limits.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/edits.py
	$(BIN)/python benchmarks/logs.py
	$(BIN)/python benchmarks/latency.py
	$(BIN)/python benchmarks/startup.py
	$(BIN)/python benchmarks/scheduling.py
	$(BIN)/python benchmarks/cluster.py
	$(BIN)/python benchmarks/dashboard.py
	$(BIN)/python benchmarks/estimates.py

soak: $(VENV)/has-test
	$(BIN)/python -m tests.soak $(SOAK)

# `make simulate SIMULATION=restore FIRST=5000 COUNT=200 PROCESSES=4`
SIMULATION ?= main
FIRST ?= 0
COUNT ?= 1000
PROCESSES ?= 1
simulate: $(VENV)/has-test
	$(BIN)/python -m tests.simulate $(SIMULATION) --first $(FIRST) --count $(COUNT) --processes $(PROCESSES)

$(VENV)/axe.min.js: | $(VENV)/has-orchestrator
	npm install --silent --no-save --ignore-scripts --prefix $(VENV)/npm axe-core@4.14
	cp $(VENV)/npm/node_modules/axe-core/axe.min.js $@

$(VENV)/has-orchestrator: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(VENV)/has-test $(VENV)/has-lint $(VENV)/has-benchmark $(VENV)/has-platforms: $(VENV)/has-%: $(VENV)/has-orchestrator
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@
