PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
# mypy and import-linter read a copy in which flows/ and sql/ lie inside fmpipe/, as they do once installed.
STAGE := build/stage
# FuxiCTR, apart from the environment and without its own pins.
RIVALS := build/rivals

.PHONY: demo test lint postgresql drills bench quality gpu

demo: $(INSTALLED)
	$(BIN)/fmpipe demo

test: lint postgresql
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	rm -rf $(STAGE) && mkdir -p $(STAGE) && cp -R fmpipe $(STAGE) && cp -R flows sql $(STAGE)/fmpipe
	cd $(STAGE) && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache fmpipe
	cd $(STAGE) && ../../$(BIN)/lint-imports --no-cache --no-logo ../../pyproject.toml

# In the order of the files, so that the longest, in tests/drills, do not run last on one core.
drills: $(INSTALLED) postgresql
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder -m drill

# The tests start their own server. This installs its programs, unless they are there.
postgresql:
	@PATH="$$PATH:build/postgresql/bin:$$(echo /usr/lib/postgresql/*/bin | tr ' ' :)" command -v initdb > /dev/null \
		|| { [ "$$(id -u)" = 0 ] && apt-get update -qq && RUNLEVEL=1 DEBIAN_FRONTEND=noninteractive apt-get install -qq postgresql; } \
		|| micromamba create --quiet --yes --prefix "$(CURDIR)/build/postgresql" --channel conda-forge postgresql \
		|| { echo "The tests need PostgreSQL's initdb and postgres on the PATH. Install them, or micromamba."; exit 1; }

# ORIGINAL names a file with the two original models, JOB the job to train, and RIVAL a command to time beside it.
bench: $(INSTALLED) $(RIVALS)
	@PYTHONPATH=$(RIVALS) $(BIN)/python benchmarks/speed.py $(if $(ORIGINAL),--original $(ORIGINAL))
	@$(BIN)/python benchmarks/whole.py $(JOB) $(if $(ORIGINAL),--original $(ORIGINAL)) $(if $(RIVAL),--rival '$(RIVAL)')
	@$(BIN)/python benchmarks/features.py $(JOB)
	@PYTHONPATH=$(RIVALS) $(BIN)/python benchmarks/recipe.py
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
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile -c constraints.txt -e '.[dev]'
	@# Unlike pip, this uses every core, and skips the libraries' own tests. Some packages hold files that do not compile.
	$(BIN)/python -W ignore -m compileall -qq -j 0 -x '/site-packages/.*/tests?/' .venv/lib || true
	touch $@
