PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
# mypy and import-linter read a copy in which flows/ and sql/ lie inside fmpipe/, as they do once installed.
STAGE := build/stage
# FuxiCTR, apart from the environment and without its own pins.
RIVALS := build/rivals
WHEELS ?= build/wheels

.PHONY: demo test pytest lint postgresql drills bench quality gpu wheels

demo: $(INSTALLED)
	$(BIN)/fmpipe demo

# Side by side, since mypy uses one core.
test: $(INSTALLED)
	@$(MAKE) --no-print-directory --jobs 2 lint pytest

pytest: $(INSTALLED) postgresql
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
# JOBS are trained beside the last release.
bench: $(INSTALLED) $(RIVALS)
	@PYTHONPATH=$(RIVALS) $(BIN)/python benchmarks/speed.py $(if $(ORIGINAL),--original $(ORIGINAL))
	@$(BIN)/python benchmarks/whole.py $(JOB) $(if $(ORIGINAL),--original $(ORIGINAL)) $(if $(RIVAL),--rival '$(RIVAL)')
	@$(BIN)/python benchmarks/features.py
	@PYTHONPATH=$(RIVALS) $(BIN)/python benchmarks/recipe.py
	@$(BIN)/python benchmarks/answers.py train $(JOBS)
	@$(BIN)/python benchmarks/answers.py network $(JOB)
	@$(BIN)/python benchmarks/answers.py mornings
	@$(BIN)/python benchmarks/morning.py growth
	@$(BIN)/python benchmarks/serial.py

quality: $(INSTALLED)
	$(BIN)/python benchmarks/quality.py $(JOBS)

# With the host's own Python, torch, numpy, pyarrow and pytest, and no network. The tests may take half of the time, and
# the benchmark runs even if they fail. DEVICE=cpu rehearses it.
gpu: DEVICE ?= cuda
gpu: MINUTES ?= 8
gpu:
	@ls "$(WHEELS)"/*.whl > /dev/null 2>&1 || { echo "$(WHEELS) has no wheels. Fill it with 'make wheels'."; exit 1; }
	@end=$$(($$(date +%s) + $(MINUTES) * 60 - 10)); site=$$(mktemp -d); trap 'rm -rf "$$site"' EXIT; \
	tag=$$($(PYTHON) -c 'import sys; print("cp%d%d" % sys.version_info[:2])'); \
	for wheel in "$(WHEELS)"/*-none-any.whl "$(WHEELS)"/*-$$tag-$$tag-*$$(uname -m).whl; do \
		$(PYTHON) -m zipfile -e "$$wheel" "$$site" 2> /dev/null || { echo "Cannot unpack $$wheel."; exit 1; }; \
	done; \
	export PYTHONPATH=".:$$site" PYTHONUNBUFFERED=1 PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 TEST_DEVICE=$(DEVICE); \
	$(PYTHON) -c 'import sys, torch; sys.exit(None if "$(DEVICE)" == "cpu" or torch.cuda.is_available() else "torch finds no GPU.")' || exit; \
	timeout --foreground -s INT -k 10 $$(($(MINUTES) * 30)) $(PYTHON) -m pytest --noconftest --tb=short tests/test_gpu.py; tests=$$?; \
	left=$$((end - $$(date +%s))); \
	timeout --foreground -s INT -k 10 $$left $(PYTHON) benchmarks/speed.py --device $(DEVICE) --seconds $$((left * 2 / 3)) && exit $$tests

# What `make gpu` needs besides, for each Python that a Linux host may have.
wheels: MACHINE ?= x86_64
wheels:
	for version in 3.11 3.12 3.13 3.14; do \
		$(PYTHON) -m pip download --quiet --disable-pip-version-check --dest "$(WHEELS)" -c constraints.txt --only-binary :all: \
			--python-version $$version --platform manylinux2014_$(MACHINE) --platform manylinux_2_28_$(MACHINE) pydantic joblib || exit; \
	done

$(RIVALS): | $(INSTALLED)
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --target $@ \
		fuxictr==2.3.9 h5py==3.16.0 keras_preprocessing==1.1.2 polars==2.2.0 polars-runtime-32==2.2.0

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile -c constraints.txt -e '.[dev]'
	@# Unlike pip, this uses every core, and skips the libraries' own tests. Some packages hold files that do not compile.
	$(BIN)/python -W ignore -m compileall -qq -j 0 -x '/site-packages/.*/tests?/' .venv/lib || true
	touch $@
