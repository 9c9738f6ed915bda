# Every target sets up .venv first. None needs root.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: quickstart setup test lint docs peers

quickstart: setup
	$(BIN)/worldmodel train env=dmc:cartpole-swingup steps=20000

setup: .venv/.installed

test: setup
	$(BIN)/python -m pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: setup
	$(BIN)/python scripts/settings_page.py

# For scripts/benchmarks/compare.py.
peers: setup
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --requirement scripts/benchmarks/peers.txt

.venv/.installed: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --requirement requirements.txt --editable .
	$(BIN)/python -m pip install --no-deps $$(grep -o '^dm-control==[0-9.]*' requirements.txt)
	touch $@
