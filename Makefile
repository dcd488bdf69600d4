PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
VERIFIER := $(wildcard $(addprefix src/evalpin/,cas/audit.py ledger/audit.py ledger/chain.py engine/verify/*.py sync/bundle/deploy.py))
ACCOUNTS := $(addprefix src/evalpin/,policies/cases engine/execute/merge.py)
WAVES := $(addprefix src/evalpin/engine/execute/waves/,draw.py rounds.py sampler.py)
LOWEST := .tools/lowest
UV_INSTALL = $(BIN)/uv --native-tls pip install --quiet --python $(LOWEST)

.PHONY: demo test test-all test-lowest lint format docs bench adoption fuzz mutate tools constraints

demo: .venv/demo-ready ## Pin, run, gate, audit and replay the examples
	@PATH="$(CURDIR)/$(BIN):$$PATH" bash examples/demo.sh

test: .venv/dev-ready ## The quick tests
	$(BIN)/pytest -q -n auto -m "not slow" -rs

test-all: tools ## Also real frameworks, servers and a browser, which it installs into .tools/
	$(BIN)/pytest -q -n auto -m slow -rs --dist loadfile
	$(MAKE) test

test-lowest: tools ## The gateway, S3 and Dask, on the lowest versions that pyproject.toml allows
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(UV_INSTALL) --constraint constraints.txt anthropic hypothesis openai pytest pytest-timeout pytest-xdist
	$(UV_INSTALL) --upgrade --resolution lowest-direct --editable '.[aws,s3,cluster]'
	$(LOWEST)/bin/pytest -q -n auto -rs tests/gateway/test_replay.py tests/sync/test_s3.py tests/cluster/test_contract.py \
		tests/gateway/test_clients.py::test_curls_signature_is_made_again_with_the_real_keys \
		tests/gateway/test_cost.py::test_a_suites_cases_get_their_own_calls_and_the_run_all_of_them

lint: .venv/dev-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: .venv/dev-ready
	$(BIN)/ruff check --fix --quiet .
	$(BIN)/ruff format .

docs: .venv/dev-ready ## The manual, in site/
	$(BIN)/mkdocs build --strict

bench: tools ## Measure beside the peers, and rewrite the tables of docs/performance.md
	for script in benchmarks/tools/*.sh; do bash $$script || exit; done
	$(BIN)/python benchmarks/run_all.py

adoption: .venv/dev-ready ## Try published projects as a new user would, and rewrite the table of docs/adoption.md
	$(BIN)/python adoption/run.py $(PROJECTS)

fuzz: .venv/dev-ready ## Fuzz each parser for two minutes
	$(INSTALL) atheris
	$(BIN)/python fuzz/run.py

mutate: .venv/dev-ready ## Break the gate, the accounts, the waves and the verifier in small ways, and count what the tests notice
	$(BIN)/python fuzz/mutate.py src/evalpin/policies --sample 300 -- tests/policies -m "not slow"
	$(BIN)/python fuzz/mutate.py $(ACCOUNTS) --sample 60 -- tests/policies/test_accounts.py tests/merging/test_shards.py
	$(BIN)/python fuzz/mutate.py src/evalpin/policies/sequential --sample 45 -- tests/policies/sequential -m "not slow"
	$(BIN)/python fuzz/mutate.py $(WAVES) --sample 20 -- tests/merging/test_waves.py tests/sequential/test_waves.py -m "not slow"
	$(BIN)/python fuzz/mutate.py $(VERIFIER) --sample 150 -- tests/store tests/sync -m "not slow"

tools: .venv/dev-ready
	for script in .ci/tools/*.sh; do bash $$script || exit; done

constraints: .venv/demo-ready ## Pin the newest versions again
	$(BIN)/uv pip compile --quiet --upgrade --universal --python-version 3.11 --extra dev \
		--no-header --no-annotate pyproject.toml --output-file constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Evalpin needs Python 3.11 or newer; try: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/demo-ready: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable . pytest
	@touch $@

.venv/dev-ready: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/demo-ready
