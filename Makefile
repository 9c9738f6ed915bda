# Every target sets up .venv first. None needs root.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: quickstart setup extras test lint docs peers

quickstart: setup
	$(BIN)/worldmodel train env=dmc:cartpole-swingup steps=20000

setup: .venv/.installed

# The optional packages. Box2D has no wheel: it needs a C++ compiler, and swig on the PATH.
extras: setup
	$(BIN)/python -m pip install --requirement requirements-extras.txt
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m pip install --no-build-isolation box2d-py==2.3.8

test: setup
	$(BIN)/python -m pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: setup
	$(BIN)/python scripts/settings_page.py

# For scripts/benchmarks/compare.py, each on the newest Python that has wheels for all that it needs.
PEERS_PYTHON ?= python3.14
SHEEPRL_PYTHON ?= python3.12
peers: setup
	$(PEERS_PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --requirement scripts/benchmarks/peers.txt
	.venv-peers/bin/python -m pip install --no-deps dm-control==1.0.54
	$(SHEEPRL_PYTHON) -m venv .venv-sheeprl
	.venv-sheeprl/bin/python -m pip install --requirement scripts/benchmarks/peers-sheeprl.txt

.venv/.installed: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 14) or sys.exit("Python 3.14 or later is needed. Try: make PYTHON=python3.14")'
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --requirement requirements.txt --editable .
	$(BIN)/python -m pip install --no-deps dm-control==1.0.54
	touch $@
