name: Checks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  # The default build for Linux has CUDA, and takes gigabytes.
  TORCH: torch==2.13.0 --index-url https://download.pytorch.org/whl/cpu

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # The tests that compare with the authors' data skip, since it is not in the repository.
      - run: make test
      - run: make check-manual
      - run: make check-quick
  book:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make check-book
