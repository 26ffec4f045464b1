# make VERB [CONFIG=configs/cassava.yaml] [FOLD=0] [SET="key=value ..."]

CONFIG ?= configs/cassava.yaml
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
VERBS := download folds shards train predict ensemble run submit kernel bundle rehearse doctor audit report runs auto sweep

.DEFAULT_GOAL := help
.PHONY: help setup demo selftest test test-all lint bench $(VERBS)

help: ## List these targets
	@echo 'make TARGET [CONFIG=$(CONFIG)] [FOLD=0] [SET="key=value ..."]'
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-10s%s\n", $$1, $$2}' $(MAKEFILE_LIST)

setup: $(READY) ## Create .venv from requirements.txt (every other target does this first)

demo: $(READY) ## Run the whole pipeline on handwritten digits, with nothing to download
	@$(BIN)/python -m foldwise.commands.demo $(SET)

selftest: $(READY) ## Check foldwise on this machine's hardware, and write a page for a bug report
	@$(BIN)/foldwise selftest $(SET)

download: ## Fetch the competition's files from Kaggle
folds: ## Split the training rows into stratified folds
shards: ## Decode the images once and pack them
train: ## Train FOLD, or every fold; run it again to resume
predict: ## Predict the out-of-fold and test rows with TTA [IMAGES=folder] [TABLE=file]
ensemble: ## Blend folds and runs into submissions/NAME.csv
run: ## All of the above; nothing is sent
submit: ## Send the submission and wait for its score [MESSAGE=text] [AGAIN=1]
kernel: ## Train on Kaggle's TPU and pull the run back
bundle: ## Pack the blend for a code competition's offline rerun
rehearse: ## Run that bundle here, and project its time and memory
doctor: ## Say what would waste the device [TARGET=v5e-8]
audit: ## Look for wrong labels, copies, and a test set unlike the training set
runs: ## Compare the runs on the rows that they share
auto: ## Choose and train models for a submission, within HOURS=2
sweep: ## Train the trials of the config's sweep section [HOURS=2]
report: ## Write one HTML page about every run

# Only from the command line: a variable such as TARGET may be in the environment for another reason.
given = $(if $(filter command line,$(origin $1)),$($1))
quoted = '$(subst ','\'',$1)'
OPTIONS = $(if $(FOLD),--fold $(FOLD)) $(if $(call given,TARGET),--target $(TARGET)) \
	$(if $(call given,IMAGES),--images $(call quoted,$(IMAGES))) $(if $(call given,TABLE),--table $(call quoted,$(TABLE))) \
	$(if $(call given,MESSAGE),--message $(call quoted,$(MESSAGE))) $(if $(call given,AGAIN),--again) \
	$(if $(call given,HOURS),--hours $(call quoted,$(HOURS)))

$(VERBS): $(READY)
	@$(BIN)/foldwise $@ $(call quoted,$(CONFIG)) $(SET) $(OPTIONS)

test: $(READY) ## Run the tests, but for the slow ones [ARGS="-k resume"]
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow" $(ARGS)

test-all: $(READY) ## Run all of them, and the device tests on Kaggle's and Colab's versions of torch
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)
	.ci/test-stacks --all

lint: $(READY) ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY) ## Measure speed and memory beside the peers [ARGS="feed packing"]
	$(BIN)/python -m benchmarks $(ARGS)

INSTALL := UV_NATIVE_TLS=1 $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python

$(READY): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' || \
		{ echo "foldwise needs Python 3.11 to 3.13. Name one: make setup PYTHON=python3.12" >&2; exit 2; }
	@echo "Setting up .venv. The first time, this downloads about 4 GB." >&2
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --disable-pip-version-check $$(grep '^uv==' requirements.txt) >&2
	@$(INSTALL) --requirement requirements.txt --editable .
	@if $(BIN)/python -c 'from foldwise.device.hardware import tpu_chips; exit(not tpu_chips())'; then \
		$(INSTALL) --constraint requirements.txt --editable '.[tpu]'; fi
	@touch $@
