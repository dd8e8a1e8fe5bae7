# Each target installs what it needs into $(VENV). PYTHON must be 3.11 or newer.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint envs/constraints.txt
BENCHMARKS ?= reruns mesh grid sources archive

.PHONY: demo test test-cluster test-detectron2 lint bench reference

demo: $(VENV)/.core
	$(BIN)/snakemake --cores 16

# detectron2 pins iopath 0.1.9, so the handler's tests run on that release too.
test: $(VENV)/.dev
	PYTHONPATH=$(abspath $(VENV))/iopath-0.1.9 $(BIN)/pytest -q tests/archive/test_handler.py
	$(BIN)/pytest -q --numprocesses auto --maxprocesses 8 --dist worksteal

test-cluster: $(VENV)/.dev
	bash tests/cluster/with_slurm.sh $(BIN)/pytest -q -m cluster tests/cluster

test-detectron2: $(VENV)/.core
	PYTHON=$(abspath $(BIN))/python bash tests/archive/detectron2/run.sh

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/snakemake --lint
	$(BIN)/lint-imports
	$(BIN)/mypy

bench: $(VENV)/.bench
	for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || exit; done

# Writes the schema and the tables in config/ from the settings models.
reference: $(VENV)/.core
	$(BIN)/python -m tools.reference

$(VENV)/.core: pyproject.toml envs/constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	touch $@

# pip compiles on one core, and takes minutes over TensorFlow and PyTorch. A few of their files are not valid Python.
$(VENV)/.dev: $(VENV)/.core envs/dev.txt
	$(INSTALL) --no-compile --editable '.[grib,simulations,slurm,zarr]' --requirement envs/dev.txt
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target $(VENV)/iopath-0.1.9 iopath==0.1.9
	-$(BIN)/python -m compileall -qq -j 0 -x '/tests?/' $(VENV)/lib
	touch $@

$(VENV)/.bench: $(VENV)/.dev envs/bench.txt
	$(INSTALL) --requirement envs/bench.txt
	touch $@
