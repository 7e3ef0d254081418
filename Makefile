BIN := .venv/bin
CXX_SOURCES = $(shell find csrc tests -name '*.cpp' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh')
# The folder of data sets that the benchmarks read; see docs/benchmarks.md.
DATA ?= ../shared/data
WERROR ?= OFF

.PHONY: install build test lint format demo peers bench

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

bench:
	$(BIN)/python -m bench $(DATA)
