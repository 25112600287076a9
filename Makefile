# Each target works alone on a machine with Python 3.12 to 3.14, g++ and make, and no ROS.
# The ROS wheels have no build for 3.15, so the Python in .python-version comes first.
PYTHON ?= $(shell command -v python$(shell cat .python-version) || echo python3)
VENV ?= .venv
BIN := $(VENV)/bin
BUILD_INPUTS := .python-version pyproject.toml setup.py package.xml CMakeLists.txt $(wildcard msg/* srv/*)

export ROS_AUTOMATIC_DISCOVERY_RANGE ?= LOCALHOST

.PHONY: install demo test lint bench docs

install: $(VENV)/.installed

# Editable: a change to the Python code needs no new build, a change to a message does.
$(VENV)/.installed: $(BUILD_INPUTS)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --no-compile --editable ".[standalone,test]"
	touch $@

$(VENV)/.peers: $(VENV)/.installed
	$(BIN)/python -m pip install --editable ".[bench]"
	touch $@

demo: install
	$(BIN)/mmloc demo $(ARGS)

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy --num-workers 2

test: lint
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

bench: $(VENV)/.peers
	$(BIN)/python benchmarks/run.py $(ARGS)

docs: install
	$(BIN)/python docs/settings.py > docs/settings.md
