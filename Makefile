PYTHON ?= python3
PREFIX ?= $(HOME)/.local
SOAK_SECONDS ?= 180
DEV := .venv/bin
CROWDED := tests/store/test_races.py tests/store/test_faults.py

.PHONY: install uninstall clients lint check test suite soak bench recall demo reference

install:
	@sh install.sh "$(PYTHON)" "$(PREFIX)"

# The data, in TELAR_HOME, stays. The last folder is what keeps this machine guarded.
uninstall:
	rm -rf "$(PREFIX)/lib/telar-cli" "$(PREFIX)/bin/telar" "$${XDG_STATE_HOME:-$$HOME/.local/state}/telar"

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(DEV)/pip install --quiet --editable '.[dev]'
	touch $@

# The pinned agent clients, about 1 GB. Without them, `make test` skips their tests.
clients:
	npm install --prefix tests/clients --no-package-lock --no-audit --no-fund

lint: .venv/ready
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy

check: lint
	$(DEV)/pytest --numprocesses 3 --ignore=tests/project/test_package.py tests/project tests/commands/test_english.py

test: lint
	$(MAKE) suite

# The tests that start dozens of processes run alone, or they would starve those that have a deadline.
suite: .venv/ready
	$(DEV)/pytest --numprocesses 3 $(addprefix --ignore=,$(CROWDED))
	$(DEV)/pytest $(CROWDED)

soak: .venv/ready
	SOAK_SECONDS=$(SOAK_SECONDS) $(DEV)/pytest -rP tests/store/test_faults.py tests/store/test_cluster.py tests/commands/test_fuzz.py

bench: .venv/ready
	$(DEV)/python tests/bench/run.py

recall: .venv/ready
	$(DEV)/python tests/bench/recall.py $(REPOS)
	$(DEV)/python tests/bench/nagging.py $(REPOS)

demo: .venv/ready
	PATH="$(CURDIR)/$(DEV):$$PATH" bash docs/tour.sh

reference: .venv/ready
	$(DEV)/python docs/reference.py > docs/reference.md
	$(DEV)/python docs/glossary.py > docs/glossary.md
