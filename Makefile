# Each target sets up what it needs, in .venv. Only Python 3.11+ with its venv module, and make, are assumed.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := install --quiet --constraint constraints.txt
MINIMUM := .venv/minimum
TEST_TOOLS := aiosmtpd|argparse-manpage|axe-playwright-python|build|claude-agent-sdk|hatchling|hypothesis|mcp|playwright|pyte|pytest.*|shtab|uv

.PHONY: try try-web screenshot tools compiled test test-all test-minimum lint format docs bench bench-hour bench-recall chaos chaos-all chaos-hosts soak deb test-packages clean

try: .venv/demo  ## The real daemon and the real Claude Code, against a scripted model.
	@$(BIN)/heartbeatctl demo

try-web: .venv/demo,gateway  ## The web page, with four such agents. It stays up until Ctrl-C.
	@$(BIN)/heartbeatctl demo --web

test:
	@$(MAKE) --no-print-directory --jobs=3 tools lint compiled
	$(BIN)/pytest --numprocesses=4 --dist=loadgroup --quick

test-all: tools lint  ## Every case, on default settings.
	$(BIN)/pytest --numprocesses=4 --dist=loadgroup

# The second install adds the tools, and leaves alone what the first one chose. Tests under systemd have their own environment.
test-minimum: tools .venv/dev  ## The tests of `make test` on the lowest versions that pyproject.toml allows.
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(MINIMUM)
	$(BIN)/uv pip install --quiet --python $(MINIMUM) --resolution lowest-direct --editable '.[gateway,nats,recall]'
	$(BIN)/uv pip install --quiet --python $(MINIMUM) $$(grep -E '^($(TEST_TOOLS))==' constraints.txt)
	$(MINIMUM)/bin/pytest --numprocesses=4 --dist=loadgroup --quick $(ONLY)

tools:  ## The system's programs that the tests use.
	@tests/install-tools

# Or each worker would compile the tests and their libraries for itself. The real run reports any error.
compiled: .venv/dev
	@PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --collect-only >/dev/null || true

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs: .venv/dev  ## Rewrites the parts of the docs that are made from the code.
	PYTHONPATH=tests $(BIN)/python tests/docs/generate.py

screenshot: .venv/dev  ## The README's picture. TO=folder puts one of every screen there instead.
	PYTHONPATH=tests $(BIN)/python tests/docs/screenshot.py $(TO)

bench: .venv/dev  ## ONLY=name runs some of them.
	PYTHONPATH=tests $(BIN)/python -m benchmarks $(ONLY)

bench-hour: .venv/dev  ## The first request after an idle hour.
	PYTHONPATH=tests $(BIN)/python -m benchmarks._idle_hour

bench-recall: .venv/dev  ## What a search finds in LoCoMo, which DATA=path names. MODEL=name tries another model.
	PYTHONPATH=tests $(BIN)/python -m benchmarks._locomo $(DATA) $(MODEL)

chaos: .venv/dev  ## The chaos test at full length.
	CHAOS_MESSAGES=200 $(BIN)/pytest -s --timeout=1800 tests/end_to_end/test_chaos.py

chaos-all: .venv/dev  ## 1,000 SIGKILLs with every feature on. CHAOS_KILLS=N sets another number.
	$(BIN)/pytest -s --timeout=0 tests/end_to_end/chaos.py

chaos-hosts: .venv/dev  ## A pool on three hosts, and a NATS cluster that loses its leader.
	CHAOS_MESSAGES=200 $(BIN)/pytest -s --timeout=1800 tests/gateway/pools/test_chaos.py

soak: .venv/dev  ## 5,000 messages across three agents and a pool, under systemd. Then 100,000 through the gateway.
	$(BIN)/pytest -s --timeout=0 tests/end_to_end/soak.py

deb: .venv/dev  ## A package for this release of Debian, in dist/.
	$(BIN)/python packaging/deb.py dist

test-packages: .venv/dev  ## Installs, upgrades and removes with pipx, uv and dpkg. Slow, and needs root.
	$(BIN)/pytest -m packages --timeout=900 tests/packaging

clean:
	rm -rf .venv build dist

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# uv takes a sixth of pip's time, but knows nothing of a mirror that is set up for pip.
.venv/demo .venv/demo,gateway .venv/dev: .venv/%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip $(INSTALL) uv
	$(BIN)/uv pip $(INSTALL) --python $(BIN)/python --editable '.[$*]' || $(BIN)/pip $(INSTALL) --editable '.[$*]'
	@touch $@
