PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
# mypy and import-linter read a copy in which flows/ and sql/ lie inside fmpipe/, as they do once installed.
STAGE := build/stage
# FuxiCTR, apart from the environment and without its own pins.
RIVALS := build/rivals

.PHONY: demo test lint drills bench quality gpu

demo: $(INSTALLED)
	$(BIN)/fmpipe demo

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	rm -rf $(STAGE) && mkdir -p $(STAGE) && cp -R fmpipe $(STAGE) && cp -R flows sql $(STAGE)/fmpipe
	cd $(STAGE) && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache fmpipe
	cd $(STAGE) && ../../$(BIN)/lint-imports --no-cache --no-logo ../../pyproject.toml

drills: $(INSTALLED)
	$(BIN)/pytest -m drill

bench: $(INSTALLED) $(RIVALS)
	@PYTHONPATH=$(RIVALS) $(BIN)/python benchmarks/speed.py
	@$(BIN)/python benchmarks/whole.py
	@$(BIN)/python benchmarks/startup.py

quality: $(INSTALLED)
	$(BIN)/python benchmarks/quality.py $(JOBS)

# With the host's own Python and torch. It installs nothing.
gpu:
	$(PYTHON) -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "torch finds no GPU.")'
	$(PYTHON) -m pytest tests/test_gpu.py
	PYTHONPATH=. $(PYTHON) benchmarks/speed.py --device cuda

$(RIVALS): | $(INSTALLED)
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --target $@ \
		fuxictr==2.3.9 h5py==3.16.0 keras_preprocessing==1.1.2 polars==2.2.0 polars-runtime-32==2.2.0

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@
