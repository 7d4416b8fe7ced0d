RECIPE ?= pointnav
SPLIT ?= val
AGENT ?= runs/$(basename $(notdir $(RECIPE)))
ARGS ?=
IMAGE ?= auxnav:$(if $(filter pretrained:%,$(AGENT)),$(subst :,-,$(AGENT)),$(basename $(notdir $(RECIPE))))
# onnxruntime and numba-cuda have no builds for a Python newer than the one in .python-version.
PYTHON ?= $(or $(shell command -v python$$(cat .python-version)),python3)
VENV ?= .venv

BIN := $(VENV)/bin
INSTALLED := $(VENV)/.auxnav-installed
# Versions are pinned only in .venv, so that a user's own environment keeps its packages.
PINS := $(if $(filter .venv,$(VENV)),--constraint constraints.txt)
# A checkpoint imports no code by itself, so the files that the user's own recipe names are passed explicitly.
PLUGIN_FLAGS = $(shell test -f "$(RECIPE)" && $(BIN)/python -m auxnav.cli.plugin_flags "$(RECIPE)")
WITH_CUDA := $(if $(shell command -v nvidia-smi),[cuda])

.PHONY: help episodes train local-eval image rehearse push test test-image test-gpu lint bench

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /make \1: /p' Makefile

episodes: $(INSTALLED) ## Sample episodes in your own scenes  ARGS="SCENE... --out FILE"
	$(BIN)/auxnav data episodes $(ARGS)

train: $(INSTALLED) ## Train into runs/RECIPE, or resume  [RECIPE=pointnav] [ARGS=...]
	$(BIN)/auxnav train "$(RECIPE)" $(ARGS)

local-eval: $(INSTALLED) ## Evaluate a run  [SPLIT=val] [RECIPE=...] [AGENT=...] [ARGS=...]
	$(BIN)/auxnav eval "$(AGENT)" $(if $(findstring --episodes,$(ARGS)),,--split "$(SPLIT)")$(PLUGIN_FLAGS) $(ARGS)

image: $(INSTALLED) ## Build a run's submission image  [RECIPE=...] [AGENT=...] [IMAGE=NAME:TAG] [ARGS=...]
	$(BIN)/auxnav image "$(AGENT)" --tag "$(IMAGE)"$(PLUGIN_FLAGS) $(ARGS)

rehearse: $(INSTALLED) ## Verify an image's actions, scores and speed  [RECIPE=...] [IMAGE=...] [ARGS=...]
	$(BIN)/auxnav rehearse "$(IMAGE)"$(PLUGIN_FLAGS) $(ARGS)

push: $(INSTALLED) ## Submit an image to EvalAI  PHASE=SLUG [RECIPE=...] [IMAGE=...] [ARGS=...]
	$(BIN)/auxnav push "$(IMAGE)" --phase "$(PHASE)" $(ARGS)

test-image: $(INSTALLED)-dev ## Test containers and the evalai client; requires root, podman and debootstrap  [ARGS=...]
	AUXNAV_TEST_IMAGES=1 $(BIN)/python -m pytest tests/submission/containers $(ARGS)

test: lint ## Run ruff, mypy and pytest  [ARGS=...]
	OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive $(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal $(ARGS)

test-gpu: $(INSTALLED)-dev ## Run the GPU tests, benchmarks and profile  [ARGS=...]
	$(BIN)/python benchmarks/gpu.py $(ARGS)

lint: $(INSTALLED)-dev ## Run ruff and mypy
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(INSTALLED)-dev ## Measure speed and memory  [ARGS="--habitat PYTHON"]
	$(BIN)/python benchmarks/bench.py $(ARGS)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install $(PINS) --editable ".$(WITH_CUDA)"
	@touch $@

$(INSTALLED)-dev: $(INSTALLED)
	$(BIN)/python -m pip install $(PINS) --editable ".[dev]"
	@touch $@
