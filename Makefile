# Each target first makes a virtual environment and installs the project in it, unless that is done.
PYTHON ?= python3
VENV ?= .venv
TORCH ?= 2.13.0
GPU_JOBS ?= 4
MATRIX_TORCH ?= 2.11.0 2.13.0 2.16.0
MATRIX_PYTHON ?= python3.11 python3.12

BIN := $(VENV)/bin
STAMP := $(VENV)/.installed-torch-$(TORCH)
DEMO := build/demo

# Without bytecode, every process compiles torch's sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help install test test-gpu test-contracts test-matrix sweep lint demo docs reference

help:
	@echo "make demo         find a fault in a sample model, fix it, warm a bundle and validate it"
	@echo "make test         run the tests"
	@echo "make test-gpu     run the tests that need a CUDA device, $(GPU_JOBS) at a time (GPU_JOBS)"
	@echo "make test-matrix  torch's contract tests and the demo, for each of $(MATRIX_TORCH) on $(MATRIX_PYTHON)"
	@echo "make sweep        warm and validate 16 public architectures, or those in MODELS"
	@echo "make lint         ruff, mypy and import-linter"
	@echo "make docs         build the manual into build/site, with warnings as errors"
	@echo "make reference    write the generated parts of the manual again"
	@echo "make install      only the set-up that the others begin with"
	@echo "Variables: TORCH=$(TORCH) PYTHON=$(PYTHON) VENV=$(VENV)"

install: $(STAMP)

# Older stamps go first, so that going back to an earlier TORCH installs it again.
$(STAMP): pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	rm -f $(VENV)/.installed-torch-*
	$(BIN)/python -m pip install --compile torch==$(TORCH)
	$(BIN)/python -m pip install --compile torch==$(TORCH) --editable ".[dev]"
	touch $@

test: $(STAMP)
	$(BIN)/python -m pytest -n 2 --dist loadfile

test-gpu: $(STAMP)
	$(BIN)/python -m pytest -m whole_card
	$(BIN)/python -m pytest -m "gpu and not whole_card" -n $(GPU_JOBS)

test-contracts: $(STAMP)
	$(BIN)/magicc doctor
	$(BIN)/python -m pytest tests/dynamo

# An environment for each pair, of several GB where torch has no CPU build.
test-matrix:
	@for torch in $(MATRIX_TORCH); do for python in $(MATRIX_PYTHON); do \
		printf '\n==== torch %s, %s\n' $$torch $$python; \
		$(MAKE) test-contracts demo TORCH=$$torch PYTHON=$$python VENV=build/matrix/$$torch-$$(basename $$python) || exit; \
	done; done

sweep: $(STAMP)
	$(BIN)/python configs/sweep/run.py $(MODELS)

lint: $(STAMP)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(STAMP)
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

reference: $(STAMP)
	$(BIN)/python tools/reference.py
	$(BIN)/python tools/chart.py

# On a copy, because `fix --write` edits the config.
demo: $(STAMP)
	rm -rf $(DEMO)
	mkdir -p $(DEMO)
	cp configs/split_block.yaml configs/multimodal.py $(DEMO)
	@printf '\n== 1. The first request has no audio or text. What does its graph wrongly assume? (exit 1: a fault)\n'
	$(BIN)/magicc inspect-guards $(DEMO)/split_block.yaml --first video=128,audio=0,text=0 --set guards=dropped; test $$? -eq 1
	@printf '\n== 2. Try remedies, and write the best one into the config.\n'
	$(BIN)/magicc fix $(DEMO)/split_block.yaml --write
	@printf '\n== 3. Compile the whole range into a bundle.\n'
	$(BIN)/magicc warm $(DEMO)/split_block.yaml --out $(DEMO)/bundle
	@printf '\n== 4. Show that fresh processes compile nothing and match eager.\n'
	$(BIN)/magicc validate $(DEMO)/bundle
