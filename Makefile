PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
LOWEST := .venv/lowest

PARALLEL_TESTS := $(wildcard $(patsubst %,tests/*/test_%.py,reference censoring regressions scores command_line failures))

# Between them, these reach every dependency.
LOWEST_TESTS := tests/test_manual.py tests/tables/test_saved_tables.py tests/tables/test_exports.py tests/images \
	tests/trace tests/report

.PHONY: install install-lowest demo test test-lowest test-cluster lint clean \
	bench bench-prediction bench-tables bench-formulas bench-sampling bench-competing bench-floor bench-plain bench-growth bench-traffic bench-large \
	bench-figures bench-volumes bench-wide bench-scan bench-memory

demo: $(INSTALLED)
	$(BIN)/mpisurv convert data/flchain.csv out/flchain.h5 --force --time futime --event death \
		--covariates age,sex,kappa,lambda,creatinine,mgus --drop-missing --min-time 0.5
	$(BIN)/mpiexec -n 2 $(BIN)/mpisurv average out/flchain.h5 -o out/demo --force

# Compile first, on both cores. Otherwise every process that starts before the caches are filled does it again.
test: $(INSTALLED)
	$(BIN)/python -m compileall -q mpisurv
	$(BIN)/python -c 'from mpisurv.kernels import expansion, residuals, times, shrinkage, coordinates, small_fits' & \
		$(BIN)/python -c 'import mpisurv.kernels.following; from mpisurv.kernels.compile import load; load(False)'; wait
	$(BIN)/pytest -n 2 --dist worksteal

# On the lowest versions that pyproject.toml allows. Two versions of Numba would overwrite each other's cache.
test-lowest $(LOWEST)/.installed: export NUMBA_CACHE_DIR := $(abspath $(LOWEST))/kernels
test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/pytest -n 2 --dist worksteal -k 'not -ranks or 1-ranks' $(LOWEST_TESTS)

# Needs root, and Debian's slurmctld slurmd slurm-client munge openmpi-bin libpmix-dev iproute2.
test-cluster: $(INSTALLED)
	$(BIN)/pytest tests/cluster/*.py
	MPI4PY_LIBMPI=libmpi.so.40 OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
		$(BIN)/pytest -k '3-ranks or mpiexec or failures' $(PARALLEL_TESTS)

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

REAL_DATA = $(if $(NHANES),--nhanes '$(NHANES)') $(if $(FRENCH),--french '$(FRENCH)')

# Beside other packages. For real data too, add NHANES=FILE and FRENCH=FILE.
bench: $(INSTALLED)
	$(BIN)/python benchmarks/peers.py $(REAL_DATA) $(ARGS)

# Held-out scores beside those of boosting and a forest. It takes the same two files.
bench-prediction: $(INSTALLED)
	$(BIN)/python benchmarks/prediction.py $(REAL_DATA) $(ARGS)

# Each other script, such as: make bench-floor ARGS='--only cox'
bench-tables bench-figures bench-formulas bench-sampling bench-competing bench-floor bench-plain bench-growth bench-traffic bench-large bench-volumes bench-wide bench-scan bench-memory: bench-%: $(INSTALLED)
	$(BIN)/python benchmarks/$*.py $(ARGS)

install: $(INSTALLED)

install-lowest: $(LOWEST)/.installed

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[mpich,nifti,dev]'
	touch $@

$(LOWEST)/.installed: $(INSTALLED)
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct --only-binary :all: \
		--extra mpich --extra nifti --output-file $(LOWEST)/pins.txt pyproject.toml
	$(BIN)/uv pip install --quiet --python $(LOWEST) --compile-bytecode --requirement $(LOWEST)/pins.txt --editable '.[dev]'
	$(LOWEST)/bin/python -c 'from mpisurv.kernels.compile import load; load()'
	touch $@

clean:
	rm -rf .venv .*_cache
