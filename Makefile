# Each target installs what it needs into $(VENV). PYTHON must be 3.11 or newer.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint envs/constraints.txt
# Every module in benchmarks/ that is a program. `downloads` and `peers` need cdo, and `archive_downloads` zip and unzip.
BENCHMARKS ?= $(basename $(notdir $(shell grep -l '^if __name__' benchmarks/*.py)))

.PHONY: demo test test-cluster test-lowest test-detectron2 lint bench reference

demo: $(VENV)/.core
	$(BIN)/snakemake --cores 16

# detectron2 pins iopath 0.1.9, so the handler's tests run on that release too.
# The tests start Python thousands of times, and where it writes no bytecode itself, each start would compile again.
test: $(VENV)/.dev
	$(BIN)/python -m compileall -q src
	PYTHONPATH=$(abspath $(VENV))/iopath-0.1.9 $(BIN)/pytest -q tests/archive/test_handler.py
	$(BIN)/pytest -q --numprocesses auto --maxprocesses 8 --dist worksteal

# These tests spend much of their time waiting for Slurm, so three run at once on any machine.
test-cluster: $(VENV)/.dev
	bash tests/cluster/with_slurm.sh $(BIN)/python -m pytest -q --numprocesses 3 --dist worksteal -m cluster tests/cluster

# Builds the example with every dependency at its lower bound, in an environment of its own.
test-lowest:
	PYTHON=$(PYTHON) bash tests/install/lowest.sh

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

# pip compiles on one core, and takes minutes over TensorFlow and PyTorch.
# A few of their files are for a newer Python, and are never imported, so compileall's verdict is not looked at.
$(VENV)/.dev: $(VENV)/.core envs/dev.txt
	$(INSTALL) --no-compile --editable '.[geotiff,grib,remote,simulations,slurm,zarr]' --requirement envs/dev.txt
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps --upgrade --target $(VENV)/iopath-0.1.9 iopath==0.1.9
	$(BIN)/python -W ignore -c "import compileall, re; compileall.compile_dir('$(VENV)/lib', rx=re.compile('/tests?/'), quiet=2, workers=0)"
	touch $@

$(VENV)/.bench: $(VENV)/.dev envs/bench.txt
	$(INSTALL) --requirement envs/bench.txt
	touch $@
