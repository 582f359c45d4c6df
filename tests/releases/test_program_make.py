"""The `make` targets, their variables and the tools that the manual of release 540474f showed."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TARGETS = {"book", "site", "store", "test", "bench"}
TARGETS |= {"check-book", "check-site", "check-manual", "check-release"}


def test_the_makefile_has_each_target_and_reads_each_variable():
    text = (ROOT / "Makefile").read_text()
    assert set(re.findall(r"^([\w-]+):", text, re.MULTILINE)) >= TARGETS
    assert set(re.findall(r"\$\((\w+)\)", text)) >= {"SCALE", "CHAPTERS", "ARGS", "TORCH"}


@pytest.mark.parametrize("name", ["check_book", "compare_with_authors", "recheck_facts", "record"])
def test_each_tool_is_there(name):
    assert (ROOT / "tools" / f"{name}.py").is_file()
