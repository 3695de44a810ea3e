# uv compiles nothing, so imports must be free to.
export PYTHONDONTWRITEBYTECODE :=
# Ray and ONNX Runtime, which the tests use, have no build for a later Python yet.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: test pytest lint demo browser

test:
	$(MAKE) --jobs 3 lint pytest

# Most tests wait on imports and small models, so two processes beat two threads.
pytest: .venv browser
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: .venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: .venv
	$(BIN)/owod demo --out demo

# The page tests drive a real Chromium.
browser:
	@command -v chromium || command -v chromium-browser || command -v google-chrome || \
		{ $(SUDO) apt-get update -qq && $(SUDO) apt-get install -y -qq chromium; }

# The stamp is written last, so an interrupted install is tried again.
.venv: .venv/installed
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[dev]"
	touch $@

# For a GPU machine with torch, transformers, timm, scipy and pyarrow, but no network:
# run `make wheels` where there is one, copy the tree over, and run `make gpu-check` there.
.PHONY: wheels gpu-check
wheels: .venv
	rm -rf .whl
	$(BIN)/pip download --quiet --no-deps --only-binary=:all: --dest .whl --python-version 3.12 \
		--platform manylinux_2_28_x86_64 --platform manylinux_2_17_x86_64 \
		$$($(BIN)/pip freeze | grep -iE '^(annotated-types|duckdb|ftfy|open.clip.torch|platformdirs|pydantic(.core)?|typing.(extensions|inspection)|wcwidth)==')

gpu-check:
	$(PYTHON) -m pip install --quiet --no-index --no-deps --upgrade --target build/site .whl/*.whl
	PYTHONPATH=build/site $(PYTHON) -m benchmarks gpu --json
	PYTHONPATH=build/site $(PYTHON) -m benchmarks train --json
	PYTHONPATH=build/site $(PYTHON) -m benchmarks predict --json
