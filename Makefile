PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-long lint docs

demo: .venv/installed
	$(BIN)/calib run studies/fopi-400/study.toml --out results/fopi-400

test: .venv/installed-test
	$(BIN)/pytest -n 2 --dist worksteal

test-long: .venv/installed-test
	$(BIN)/pytest -n 2 --dist worksteal -m "long and not slow"

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy calib
	$(BIN)/lint-imports --no-cache

docs: .venv/installed-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . build/site
	@echo "The manual: build/site/docs/index.html"

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-test: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[test]"
	touch $@

.venv/installed-lint: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[test,lint]"
	touch $@

.venv/installed-docs: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[docs]"
	touch $@
