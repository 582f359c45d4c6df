import ast
import tomllib
from importlib import import_module
from inspect import ismodule
from pathlib import Path

import nbformat
import pytest

import compositional
from compositional.display.chapters import CHART

ROOT = Path(__file__).parents[2]
CHAPTERS = sorted((ROOT / "book").glob("*.ipynb"))
CPU = "CPU (AVX2, 1 thread), float32, torch 2.13.0+cpu"


def text(words):
    return {"text/html": words, "text/plain": "A table"}


def chart(digit, value, field="x"):
    name = f"data-{digit * 32}"
    return {CHART: {"name": name, "datasets": {name: [{field: value}]}}, "image/png": digit}


def layers(**values):
    """A chart with its data sets sorted by name, as in a saved notebook."""
    sets = {f"data-{digit * 32}": [{"x": value}] for digit, value in values.items()}
    spec = {"layer": [{"name": name} for name in sets], "datasets": dict(sorted(sets.items()))}
    return {CHART: spec}


@pytest.mark.parametrize("form", ["shown", "figures"])
@pytest.mark.parametrize(
    ("new", "old", "same"),
    [
        (text("<td>42.5 [40.4, 44.7]</td>"), text("<td>42.4 [40.4, 44.7]</td>"), True),
        (text("<td>42.5 [40.4, 44.7]</td>"), text("<td>42.3 [40.4, 44.7]</td>"), False),
        (text("n = 600"), text("n = 601"), False),
        (text("-1.5"), text("1.5"), False),
        (text("reproduced"), text("not reproduced"), False),
        (text("1.5 and 2.5"), text("1.5 and "), False),
        (text("the median rank is 16,408"), text("the median rank is 16,411"), True),
        (text("the median rank is 16,408"), text("the median rank is 15,408"), False),
        (text("6e-07 was left"), text("1e-06 was left"), True),
        (text("6e-07 was left"), text("1e-02 was left"), False),
        (text(f"on a chip {CPU}. 1.0"), text(f"on Another(R) 2.60GHz {CPU}. 1.0"), True),
        (text(f"on a chip {CPU}. 1.0"), text(f"on a chip {CPU}. 2.0"), False),
        (text(f"0.5 on a chip {CPU}"), text(f"0.7 on a chip {CPU}"), False),
        (text(f"<td>A chip {CPU}</td><td>3"), text(f"<td>B @ 2.60GHz {CPU}</td><td>3"), True),
        (text(f"here | A chip {CPU} | 3 |"), text(f"here | B @ 2.60GHz {CPU} | 3 |"), True),
        (text(f"here | A chip {CPU} | 3 |"), text(f"here | A chip {CPU} | 4 |"), False),
        (text(f"1 | 2 | A chip {CPU} |"), text(f"1 | 5 | A chip {CPU} |"), False),
        (text(f"A chip {CPU} | 3 |"), text(f"B @ 2.60GHz {CPU} | 3 |"), True),
        (text(f"<td>0.5 on a chip {CPU}</td>"), text(f"<td>0.7 on a chip {CPU}</td>"), False),
        (text(f"on 30 items on a chip {CPU}"), text(f"on 40 items on a chip {CPU}"), False),
        (chart("a", 0.5), chart("b", 0.5001), True),
        (chart("a", 0.5), chart("b", 0.501), False),
        (chart("a", 0.5), chart("b", None), False),
        (chart("a", 0.5), chart("b", float("nan")), False),
        (chart("a", 1, "rank"), chart("b", 2, "rank"), False),
        (text("rank, and 1.9 nats"), text("rank, and 0.1 nats"), False),
        (chart("a", 900), chart("b", 901), False),
        (chart("a", 900, "rank"), chart("b", 901, "rank"), True),
        (chart("a", 900, "rank"), chart("b", 920, "rank"), False),
        (layers(a=1, b=2), layers(d=1, c=2), True),
        (layers(a=1, b=2), layers(b=2, a=1), False),
        (layers(a=1), layers(a=1, b=2), False),
        (text("a"), {"text/plain": "b"}, False),
    ],
)
def test_only_rounding_is_forgiven(tool, form, new, old, same):
    module = tool("figures")
    new, old = (getattr(module, form)([{"data": each}]) for each in (new, old))
    assert (not list(module.differences(new, old))) == same
    assert (not list(module.differences(old, new))) == same


def test_printed_text_is_compared_whole_and_progress_is_not(tool):
    pieces = [("stdout", "a\n"), ("stderr", "half way\n"), ("stdout", "b\n")]
    outputs = [{"name": name, "text": words} for name, words in pieces]
    assert tool("figures").figures(outputs) == ["a\nb\n"]


@pytest.mark.parametrize("path", CHAPTERS, ids=lambda path: path.stem)
def test_a_chapter_is_stored_as_run_in_order_at_the_standard_scale(path):
    notebook = nbformat.read(path, 4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    hardware = notebook.metadata["computed_on"].partition(";")[0]
    [begins] = (cell for cell in cells if "page.begin(" in cell.source)
    assert f"`standard` settings, on {hardware}" in begins.outputs[-1].data["text/markdown"]


@pytest.mark.parametrize("path", CHAPTERS, ids=lambda path: path.stem)
def test_each_cell_has_its_quick_figures(tool, path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    stored = tool("quick").stored(path)
    assert list(stored) == [cell.id for cell in cells]
    assert [bool(stored[cell.id]) for cell in cells] == [bool(cell.outputs) for cell in cells]


@pytest.mark.parametrize("path", CHAPTERS, ids=lambda path: path.stem)
def test_a_chapter_takes_from_the_library_only_what_is_public(path):
    cells = [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    nodes = list(ast.walk(ast.parse("\n".join(cells))))
    modules, used = {}, []
    for node in nodes:
        if isinstance(node, ast.Import):
            assert not [name for name in node.names if name.name.startswith("compositional")]
        elif isinstance(node, ast.ImportFrom) and node.module == "compositional":
            assert {name.name for name in node.names} <= set(compositional.__all__)
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("compositional"):
            assert f"{node.module}.".startswith("compositional.papers.")
            source = import_module(node.module)
            for name in node.names:
                value = getattr(source, name.name, None)
                if value is None or ismodule(value):
                    modules[name.asname or name.name] = import_module(f"{node.module}.{name.name}")
                else:
                    used.append(value)
    used += [
        getattr(modules[node.value.id], node.attr)
        for node in nodes
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in modules
    ]
    functions = [value for value in used if callable(value)]
    assert functions
    for function in functions:  # None is handed on from the library.
        assert function.__module__.startswith("compositional.papers.")


def test_every_range_belongs_to_a_chapter():
    ranges = tomllib.loads((ROOT / "tools" / "ranges.toml").read_text(encoding="utf-8"))
    assert set(ranges) <= {path.stem for path in CHAPTERS}
