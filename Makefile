PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

PARALLEL_TESTS := $(wildcard $(patsubst %,tests/*/test_%.py,reference censoring regressions scores command_line failures))

.PHONY: demo test test-cluster lint bench bench-tables bench-floor bench-plain bench-growth bench-traffic bench-large clean

demo: $(INSTALLED)
	$(BIN)/mpisurv convert data/flchain.csv out/flchain.h5 --force --time futime --event death \
		--covariates age,sex,kappa,lambda,creatinine,mgus --drop-missing --min-time 0.5
	$(BIN)/mpiexec -n 2 $(BIN)/mpisurv average out/flchain.h5 -o out/demo --force

test: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist worksteal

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

# Beside other packages. For real data too, add NHANES=FILE and FRENCH=FILE.
bench: $(INSTALLED)
	$(BIN)/python benchmarks/peers.py $(if $(NHANES),--nhanes '$(NHANES)') $(if $(FRENCH),--french '$(FRENCH)') $(ARGS)

# Each other script, such as: make bench-floor ARGS='--only cox'
bench-tables bench-floor bench-plain bench-growth bench-traffic bench-large: bench-%: $(INSTALLED)
	$(BIN)/python benchmarks/$*.py $(ARGS)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[mpich,nifti,dev]'
	touch $@

clean:
	rm -rf .venv .*_cache
