SCALE ?= $(or $(COMPOSITIONAL_SCALE),standard)
PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
EXTRAS = book,dev
CHAPTERS ?= book/*.ipynb
BENCH := .venv-bench

BIN := $(VENV)/bin
READY := $(VENV)/.compositional-installed
# Chapters execute in a copy, so that a build never changes the stored outputs.
COPY := _build/source
SPHINX := $(BIN)/jupyter-book build --all --warningiserror --keep-going --quiet --path-output .

.PHONY: book site store store-quick manual test check-quick check-book check-site check-manual check-release bench clean

## Execute every chapter, and write the site to _build/html.
book: $(READY)
	rm -rf $(COPY) _build/html _build/.doctrees
	mkdir -p $(COPY)
	cp -R _config.yml _toc.yml book $(COPY)
	COMPOSITIONAL_SCALE=$(SCALE) $(BIN)/python tools/execute.py $(COPY)/book/*.ipynb
	$(SPHINX) $(COPY)

## Write the site from the stored outputs, executing nothing.
site: $(READY)
	rm -rf _build/html _build/.doctrees
	$(SPHINX) .

## Execute the chapters at the standard scale, and store their outputs in book/.
store:
	$(MAKE) book SCALE=standard
	cp $(COPY)/book/*.ipynb book/
	$(BIN)/python tools/picture.py

## Store the figures that check-quick compares with. ARGS=--weights trains Part II's weights too.
store-quick: $(READY)
	$(BIN)/python tools/quick.py $(ARGS)

## Write the manual's API page and its tables of verdicts, from the code.
manual: $(READY)
	$(BIN)/python tools/manual.py

## Lint, layers, types and the package's tests.
test: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	$(BIN)/pytest

## Execute the chapters at the quick scale, and compare every output with its stored figures, on any
## processor. Part II reads stored weights for that, so real training is then checked by ranges.
check-quick: $(READY)
	$(BIN)/python tools/check_book.py --quick $(CHAPTERS)
	$(BIN)/pytest -m quick

## Execute the chapters again at the standard scale, compare them with their stored outputs, and
## check the site. CHAPTERS="book/02_lens.ipynb" does fewer.
check-book: check-site
	$(BIN)/python tools/check_book.py $(CHAPTERS)

## Every page of the site, in Chromium, with no network.
check-site: site
	command -v chromium || $(BIN)/playwright install chromium
	$(BIN)/pytest -m site

## Run the manual's walk-through, and the examples in the README and the docstrings, on a real model.
check-manual: $(READY)
	$(BIN)/pytest -m manual

## The slow checks: a peer library, planted faults, and installs outside the checkout.
check-release: check-manual
	$(BIN)/python -m pip install --quiet --editable ".[peers]"
	TORCH="$(TORCH)" $(BIN)/pytest -m release

## Each workload beside its peers. ARGS="--brief sweep" runs less; ARGS=--help lists the names.
## It has an environment of its own, since TransformerLens holds transformers back.
bench:
	$(MAKE) $(BENCH)/.compositional-installed VENV=$(BENCH) EXTRAS=bench
	$(BENCH)/bin/python -m benchmarks $(ARGS)

clean:
	rm -rf _build

$(READY): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	@$(BIN)/python -c "import torch" 2>/dev/null || { \
		echo "Installing $(TORCH). On Linux this can be a CUDA build, of several gigabytes."; \
		$(BIN)/python -m pip install --quiet $(TORCH); }
	$(BIN)/python -m pip install --quiet --editable ".[$(EXTRAS)]"
	touch $@
