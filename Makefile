BIN := .venv/bin
CXX_SOURCES = $(shell find csrc tests -name '*.cpp' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh')
# The folder of data sets that the benchmarks read; see docs/benchmarks.md.
DATA ?= ../shared/data
WERROR ?= OFF

.PHONY: install build test lint format demo playground peers bench sweep studies campaigns gpu

install:
	$(BIN)/pip install --quiet --group dev --group peer-support
	$(MAKE) build peers

build:
	PATH="$(CURDIR)/$(BIN):$$PATH" pip install --quiet --no-build-isolation --editable . \
	    -C build-dir=build/dev -C install.strip=false -C cmake.define.FLASHBALD_WERROR=$(WERROR)

peers:
	$(BIN)/pip install --quiet --no-deps --group peers

test:
	$(BIN)/pytest -q

lint:
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	@$(BIN)/clang-format --dry-run --Werror $(CXX_SOURCES)

format:
	$(BIN)/ruff check --fix-only --quiet
	$(BIN)/ruff format --quiet
	@$(BIN)/clang-format -i $(CXX_SOURCES)

demo:
	$(BIN)/python examples/digits.py out/digits.png

playground:
	$(BIN)/python examples/playground.py

bench:
	$(BIN)/python -m bench $(DATA)

sweep:
	$(BIN)/python -m bench.sweep

studies:
	$(BIN)/python -m bench.studies $(DATA)

campaigns:
	$(BIN)/python -m bench.campaigns $(DATA)

# For a machine with a GPU, no network and packages of its own; see docs/gpu.md.
PYTHON ?= python3
DEVICE ?= cuda
OUT ?= docs/results
SITE := $(CURDIR)/build/gpu/site
RUN := PYTHONPATH="$(SITE)" PYTHONUNBUFFERED=1
INTERPRETER = $(shell $(PYTHON) -c 'import sys; print(sys.executable)')

gpu:
	cmake -GNinja -B build/gpu -DCMAKE_BUILD_TYPE=Release -DPython_EXECUTABLE="$(INTERPRETER)" \
	    -Dpybind11_DIR="$$($(PYTHON) -m pybind11 --cmakedir)" -DCMAKE_CUDA_COMPILER="$$(which nvcc)"
	cmake --build build/gpu
	rm -rf "$(SITE)" && cmake --install build/gpu --prefix "$(SITE)" && cp -r python/flashbald "$(SITE)"
	$(RUN) $(PYTHON) -m flashbald check --device $(DEVICE)
	$(RUN) $(PYTHON) -m pytest -q tests/test_cuda_kernels.py tests/test_devices.py
ifeq ($(DEVICE),cpu)
	$(RUN) $(PYTHON) -m bench --quick --only 'noise, N=1,000|masked_linear|MNIST CNN$$'
else
	for tool in memcheck racecheck synccheck initcheck; do \
	    $(RUN) PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool $$tool --error-exitcode 1 \
	    $$([ $$tool = initcheck ] || echo --kernel-name kns=flashbald) \
	    "$(INTERPRETER)" -m flashbald check --device $(DEVICE) || exit 1; \
	done
	$(RUN) $(PYTHON) -m bench --quick --device $(DEVICE) --out "$(OUT)"
endif
