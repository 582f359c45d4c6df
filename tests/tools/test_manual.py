"""The manual agrees with the code, and its examples run. Those on a real model are marked."""

import doctest
import importlib
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from compositional import cli
from compositional.core import cache

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "book" / "manual" / "own.md"
SOURCES = sorted((ROOT / "compositional").rglob("*.py"))
METHODS = sorted((ROOT / "compositional" / "methods").glob("[a-z]*.py"))
WARM = cache.folder()  # The check of real training needs the model that one example trains.


def examples():
    """Each method, and any other module that has some. Those that take a real model are marked."""
    for path in SOURCES:
        code = path.read_text(encoding="utf-8")
        if ">>>" in code or path in METHODS:
            name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
            slow = "HuggingFaceTB" in code or 'scale="quick"' in code
            yield pytest.param(name, marks=[pytest.mark.manual] * slow)


def test_the_generated_pages_are_up_to_date(tool):
    for path, text in tool("manual").pages().items():
        assert path.read_text(encoding="utf-8") == text, "Run `make manual`."


def test_a_gpus_record_becomes_a_table(tool, monkeypatch):
    manual = tool("manual")
    monkeypatch.setattr(manual, "GPU_RECORD", manual.GPU_RECORD.with_name("rehearsal.json"))
    assert "| Methods within 1% of the CPU's fp32, in float32 |" in manual.gpu_check()


def test_the_contributing_pages_map_has_only_files_that_exist():
    page = (ROOT / "book" / "manual" / "contributing.md").read_text(encoding="utf-8")
    named = set(re.findall(r"`([\w/]+/\w+\.py)`", page))
    assert named
    homes = (ROOT, ROOT / "compositional")
    assert [name for name in named if not any((home / name).is_file() for home in homes)] == []


def blocks(*headings):
    """The language and the code of each block, in the sections of own.md that start so."""
    sections = PAGE.read_text("utf-8").split("\n## ")
    text = "".join(section for section in sections if section.startswith(headings))
    return re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL)


@pytest.mark.manual
def test_from_a_spreadsheet_to_an_adapter(tmp_path):
    """It takes half of check-manual's time, so it stands first."""
    printed = []
    for language, block in blocks("1.", "2.", "3.", "4."):
        if language == "text":
            (tmp_path / "chains.csv").write_text(block, encoding="utf-8")
            continue
        arguments = ["-c", block] if language == "python" else ["-m", *shlex.split(block)]
        done = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        printed.append(done.stdout)
    diagnosed, repaired, generated = printed
    assert "Of 6 chains" in diagnosed
    assert "passed the check for harm" in repaired
    assert "with another second hop" in repaired
    corrections = pd.read_csv(tmp_path / "repaired" / "repairs.csv").query("test == 'correction'")
    assert corrections["correct_after"].mean() > 0.5
    before, after = generated.split("The capital of Mali")[1:]
    assert ("Prague" in before, "Prague" in after) == (False, True)


@pytest.mark.parametrize("module", list(examples()))
def test_the_docstrings_examples_run(module, stored_weights, monkeypatch):
    monkeypatch.setenv("COMPOSITIONAL_DTYPE", "float32")
    if module.endswith("api.world"):
        monkeypatch.setenv("COMPOSITIONAL_DEVICE", "cpu")
        stored_weights.cache_composer()
    if module.endswith("generalize"):
        monkeypatch.setenv("COMPOSITIONAL_CACHE", str(WARM))
        monkeypatch.delenv("COMPOSITIONAL_DTYPE")
    failed, attempted = doctest.testmod(importlib.import_module(module))
    assert attempted > failed == 0


@pytest.mark.manual
@pytest.mark.parametrize("page", ["README.md", "book/manual/api.md"])
def test_a_pages_first_example_runs(page, capsys):
    block = re.search(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)[1]
    exec(block, {})
    printed = capsys.readouterr().out
    if page == "README.md":
        assert printed.split() == ["Syria", "Damascus", "Aleppo"]
    else:
        assert "Prague" in printed


@pytest.mark.manual
def test_the_readmes_first_commands_diagnose_a_world(tmp_path, monkeypatch):
    """It is the one check that trains a planted model in full."""
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "README.md").read_text("utf-8")
    lines = re.findall(r"^(?:\.venv/bin/)?compositional (.*)", text, re.MULTILINE)[:2]
    commands = [shlex.split(line, comments=True) for line in lines]
    assert [words[0] for words in commands] == ["world", "diagnose"]
    for words in commands:
        done = CliRunner().invoke(cli.app, words, catch_exceptions=False)
        assert done.exit_code == 0, done.output
    items = pd.read_csv(tmp_path / "diagnosis" / "items.csv")
    composes = items.groupby("relations")["composed_correct"].mean()
    assert composes["trained"] > 0.9
    assert composes["first fact unseen"] < composes["held out"]


@pytest.mark.manual
def test_from_a_public_set_to_a_comparison_and_a_figure(tmp_path, authors, monkeypatch, capsys):
    shutil.copytree(authors.with_name("memory_injections"), tmp_path / "memory_injections" / "data")
    monkeypatch.chdir(tmp_path)
    (_, clone), (_, commands), (_, program) = blocks("5.")
    assert clone.endswith("/memory_injections\n")
    # In this process, since to import torch for each command would double the time.
    runs = [
        CliRunner().invoke(cli.app, shlex.split(line)[1:], catch_exceptions=False)
        for line in commands.replace("\\\n", "").splitlines()
    ]
    assert [run.exit_code for run in runs] == [0, 0, 0]
    base, _, compared = (run.stdout for run in runs)
    exec(program, {})
    assert "The first hop was" in base
    assert "of 12 chains changed" in compared
    assert "points against SmolLM2-135M" in compared
    assert "chat template" in compared
    assert "Tuned" in capsys.readouterr().out
    assert (tmp_path / "comparison/figures/gap.pdf").read_bytes().startswith(b"%PDF")
    assert ">Tuned<" in (tmp_path / "gap.svg").read_text(encoding="utf-8")
    # The figure's numbers are those of the two diagnoses, whose rows are the same chains.
    outcomes = pd.concat(
        [pd.read_csv(tmp_path / f"{n}/items.csv")["outcome"] for n in ("base", "tuned")], axis=1
    )
    known = outcomes[(outcomes != "a hop unknown").all(axis=1)]
    gaps = pd.read_csv(tmp_path / "gap_data.csv")["estimate"]
    assert list(gaps) == pytest.approx(list((known == "failure").mean()))


@pytest.mark.manual
def test_from_a_prompt_to_its_heads(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    [(_, block)] = blocks("Look inside")
    exec(block, names := {})
    assert names["best"]["exact"] > 1
    assert "Correlation" in capsys.readouterr().out
    assert sorted(path.name for path in tmp_path.glob("*.png")) == ["head.png", "knock_out.png"]


@pytest.mark.manual
def test_from_labelled_sentences_to_an_eraser_and_a_subnetwork(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [(_, block)] = blocks("Erase a concept")
    exec(block, names := {})
    scores = names["eraser"].table.set_index("condition")[["probe", "accuracy"]]
    assert (scores.loc["erased"] + 0.1 < scores.drop("erased").min()).all()
    accuracy = names["mask"].table.set_index("condition")["accuracy"]
    assert accuracy["whole model"] <= accuracy["subnetwork"] > accuracy["random mask"]
    assert sorted(path.name for path in tmp_path.glob("*.png")) == ["gender.png", "pronouns.png"]


@pytest.mark.manual
def test_from_pairs_to_a_subnetwork_and_an_erasure(tmp_path, monkeypatch):
    """The margins are wide, since training takes another path on each kind of processor."""
    monkeypatch.chdir(tmp_path)
    text, names = PAGE.with_name("pairs.md").read_text("utf-8"), {}
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(block, names)

    scores = names["trained"].table.pivot(index="model", columns="split", values="accuracy")
    assert scores.loc[["base", "subnetwork"], "test"].min() > 0.9
    assert scores.loc["subnetwork", "gen"] > 0.8
    assert scores["gen"].drop("subnetwork").max() < 0.6

    run, pink = names["run"], names["pink"]
    assert run.accuracy(pink, "base").estimate < 0.5 < run.accuracy(pink, "subnetwork").estimate
    assert "\nthe pink" not in "\n" + Path("colours/gen.tsv").read_text()

    verdicts = names["erased"].verdicts.query("split == 'test'")
    assert list(verdicts["verdict"]) == ["harms", "harms"]
    assert max(sentence.pp_depth for sentence in names["corpus"].train) == 2
