PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test lint bench clean

demo: $(INSTALLED)
	$(BIN)/mpisurv convert data/flchain.csv out/flchain.h5 --force --time futime --event death \
		--covariates age,sex,kappa,lambda,creatinine,mgus --drop-missing --min-time 0.5
	$(BIN)/mpiexec -n 2 $(BIN)/mpisurv average out/flchain.h5 -o out/demo --force

test: $(INSTALLED)
	$(BIN)/pytest

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)
	$(BIN)/python benchmarks/floor.py
	$(BIN)/python benchmarks/images.py

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[mpich,nifti,dev]'
	touch $@

clean:
	rm -rf .venv .*_cache
