PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
UV := .venv-uv/bin/uv
INSTALL := $(UV) pip install --quiet --compile-bytecode --python $(BIN)/python

.PHONY: docs demo test test-browser test-integration test-vision faults bench

demo: $(VENV)/.installed
	$(BIN)/lcrc run sweeps/examples/digits.toml

test: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 2

docs: $(VENV)/.installed-docs
	$(BIN)/zensical build --strict

# Needs chromium on PATH.
test-browser: $(VENV)/.installed-dev $(VENV)/.installed-browser
	$(BIN)/pytest -m browser

# Needs PostgreSQL's initdb and postgres, and SeaweedFS's weed, on PATH.
test-integration: $(VENV)/.installed-dev $(VENV)/.installed-integration
	$(BIN)/pytest -m integration

# Installs PyTorch, in an environment of its own, and downloads two pretrained models.
test-vision:
	$(MAKE) VENV=.venv-vision .venv-vision/.installed-dev .venv-vision/.installed-vision
	.venv-vision/bin/pytest -m vision tests/vision

# For example: make faults ARGS="--rounds 5 --set search.pruner=racing"
faults: $(VENV)/.installed-dev
	$(BIN)/python -m tests.support.faults $(ARGS)

# The two variables make OpenBLAS take slower kernels, where a machine sets them.
BENCH := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE -u PYTHONDONTWRITEBYTECODE
bench: $(VENV)/.installed-bench .venv-numba/.installed-gglasso
	@status=0; for script in scripts/bench_*.py; do \
		case $$script in *_graphical.py) bin=.venv-numba/bin ;; *) bin=$(BIN) ;; esac; \
		$(BENCH) $$bin/python $$script || status=1; \
	done; exit $$status

# The peer gglasso needs Numba, and so an older NumPy than this package requires.
.venv-numba/.installed-gglasso: pyproject.toml .python-version | $(UV)
	$(UV) venv --quiet --clear --python "$$(cat .python-version)" .venv-numba
	$(UV) pip install --quiet --python .venv-numba 'gglasso>=0.3.1' 'numba>=0.68' lazy-loader psutil pydantic
	$(UV) pip install --quiet --python .venv-numba --no-deps --editable .
	@touch $@

# Any Python can install uv. It runs outside the checkout, where pyenv does not apply .python-version.
$(UV):
	cd / && $(PYTHON) -m venv "$(CURDIR)/.venv-uv"
	.venv-uv/bin/python -m pip install --quiet uv

# uv finds the interpreter that .python-version names, or installs it. An older environment is replaced.
$(VENV)/.created: .python-version | $(UV)
	$(UV) venv --quiet --clear --seed --python "$$(cat .python-version)" $(VENV)
	@touch $@

$(VENV)/.installed: pyproject.toml $(VENV)/.created
	$(INSTALL) --editable .
	@touch $@

# imbalanced-learn works with this scikit-learn, but one of its dependencies declares an older one.
$(VENV)/.installed-dev: pyproject.toml $(VENV)/.created
	$(INSTALL) --editable '.[dev]'
	$(INSTALL) --no-deps 'imbalanced-learn>=0.14.2' sklearn-compat
	@touch $@

$(VENV)/.installed-%: pyproject.toml $(VENV)/.created
	$(INSTALL) --editable '.[$*]'
	@touch $@
