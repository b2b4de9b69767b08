# Needs only Python 3.11 or newer. Everything is installed in $(VENV).
PYTHON = python3
VENV = .venv
BIN = $(VENV)/bin

example: $(VENV)/has-rvopt
	$(BIN)/rvopt compile examples/average.ll --march rv32im

install: $(VENV)/has-rvopt

test: $(VENV)/has-test
	$(BIN)/pytest -n auto -ra

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

verify-rules: $(VENV)/has-rvopt
	$(BIN)/rvopt verify-rules

benchmark: $(VENV)/has-benchmarks
	$(BIN)/python -m benchmarks

clean:
	rm -rf $(VENV) build dist .hypothesis .mypy_cache .pytest_cache .ruff_cache

$(VENV)/has-pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("rvopt needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	@touch $@

$(VENV)/has-rvopt: pyproject.toml $(VENV)/has-pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@$(BIN)/python -m compileall -q rvopt rewrite isel verify
	@touch $@

# An extra of pyproject.toml.
$(VENV)/has-%: $(VENV)/has-rvopt
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@

.PHONY: example install test lint verify-rules benchmark clean
