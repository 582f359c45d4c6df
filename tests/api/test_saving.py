"""What each command leaves in its folder: nothing of the user's is lost, and nothing leaks."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import compositional
from compositional import InputError, compare, diagnose, read_chains, repair
from compositional.display import theme
from compositional.display.charts import gaps
from compositional.experiments.twohop import repair as repairing
from tests.api.test_commands import command

RELEASED = Path(__file__).parents[1] / "releases" / "540474f" / "diagnosis"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def holding(folder, text):
    return [path.name for path, content in contents(folder).items() if text.encode() in content]


def fail(*_, **__):
    raise ValueError("it should not have come to this")


@pytest.mark.parametrize(
    "name", ["diagnose", "repair", "compare", "generate", "generalize", "scrub", "grid"]
)
def test_anothers_folder_is_refused_before_any_work(name, tmp_path, monkeypatch):
    monkeypatch.setattr(compositional, name, fail, raising=False)
    (tmp_path / "thesis.tex").write_text("mine")
    folders = [RELEASED, RELEASED] if name == "compare" else []
    assert "such as thesis.tex" in command(monkeypatch, name, *folders, "--out", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


@pytest.mark.usefixtures("short_fits")
def test_a_repair_keeps_its_adapter_and_names_no_path(scripted, file, tmp_path, monkeypatch):
    monkeypatch.setattr(repairing, "FEWEST_OTHER_CHAINS", 0)
    (scripted / "diary.txt").touch()
    out = tmp_path / "out"
    repair(read_chains(file)[:1], model=scripted).save(out)
    before = contents(out)
    assert not holding(out, tmp_path.name)
    assert not holding(out, "diary")

    nothing = repair(read_chains(file)[1:2], model=scripted)
    with pytest.raises(InputError, match="keeps its earlier adapter"):
        nothing.save(out)
    nothing.save(tmp_path / "new")
    assert not (tmp_path / "new/adapter").exists()

    with pytest.raises(InputError, match="an input of this run"):
        repair(read_chains(file)[1:2], model=out / "adapter").save(out)
    monkeypatch.setattr(compositional, "repair", fail)
    said = command(monkeypatch, "repair", file, "--model", out / "adapter", "--out", out)
    assert "an input of this run" in said
    assert contents(out) == before


def test_a_diagnosis_spares_its_chains_and_names_no_path(scripted, file, tmp_path, monkeypatch):
    out, own = tmp_path / "out", tmp_path / "own.txt"
    own.write_text("Snow is white.\n")
    monkeypatch.setenv("COMPOSITIONAL_MODEL", str(scripted))
    diagnose(file, limit=1, demonstrations=own).save(out, "svg")
    assert not holding(out, tmp_path.name)

    monkeypatch.chdir(out)
    again = diagnose("items.csv")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"items\.csv, which is an input"):
        again.save("out")
    diagnose(file, limit=1).save(out)
    assert not (out / "figures").exists()


def test_another_task_or_seed_drops_no_rows(tiny, corpus, tmp_path, monkeypatch):
    out, data = tmp_path / "out", tmp_path / "data"
    corpus.save(data)
    pairs = data / "objpp2subjpp"
    first = compositional.generalize("sp", data=pairs, scale=tiny)
    first.save(out)
    first.save(out)
    before = contents(out)
    assert not holding(out, tmp_path.name)
    with pytest.raises(InputError, match="the task sp"):
        compositional.generalize("mt", data=pairs, scale=tiny).save(out)
    monkeypatch.setattr(compositional, "generalize", fail)
    for option, message in {"--task=mt": "task sp", "--seed=1": "seed 0"}.items():
        assert message in command(monkeypatch, "generalize", "--data", pairs, option, "--out", out)
    assert contents(out) == before


def altered(folder, **changes):
    shutil.copytree(RELEASED, folder)
    record = json.loads((folder / "diagnose.json").read_bytes())
    (folder / "diagnose.json").write_text(json.dumps(record | changes))
    return folder


@pytest.mark.parametrize("above", ["/home/ada/", "C:\\Users\\ada\\", "~ada/", "../ada/"])
def test_compare_passes_on_no_path_of_an_older_record(tmp_path, above):
    model = above + "tuned"
    listing = "[('ada_notes.txt', 0, 1.5)]"
    old = altered(tmp_path / "a", model=model, description=f"{model}, small", revision=listing)
    found = compare(old, old)
    assert "ada" not in json.dumps(found.about) + str(found)
    assert found.about["diagnoses"][0]["about"]["description"] == "tuned, small"


def test_compare_warns_of_another_dtype(tmp_path):
    first = altered(tmp_path / "a", hardware="A CPU, float16, torch 2.11")
    second = altered(tmp_path / "b", hardware="A CPU, bfloat16, torch 2.11")
    third = altered(tmp_path / "c", hardware="A GPU, float16, torch 2.9")
    [warning] = compare(first, second, third, names=["a", "b", "c"]).warnings
    assert warning.startswith("a and b differ in their dtype: float16 against bfloat16.")


@pytest.mark.parametrize(
    ("module", "name", "others"),
    [
        (theme, "picture", {"report.html", "figures"}),
        (theme, "styled", {"report.html", "figures"}),
        (gaps, "by_model", {"report.html"}),
        (theme, "vega", {"figures"}),
    ],
)
def test_a_chart_that_fails_costs_no_table(module, name, others, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(module, name, fail)
    found = compare(RELEASED, RELEASED)
    found.save(tmp_path, "svg")
    assert "could not be drawn (ValueError: it should not" in capsys.readouterr().err
    tables = {"gaps.csv", "gaps_without_shortcuts.csv", "changed.csv", "compare.json"}
    assert {path.name for path in tmp_path.glob("[!.]*")} == tables | others
    assert list(pd.read_csv(tmp_path / "gaps.csv")["n"]) == list(found.table["n"])


def test_a_figures_data_replaces_only_a_figures(tmp_path):
    figures = compare(RELEASED, RELEASED).figures
    (tmp_path / "survey_data.csv").write_text("mine")
    with pytest.raises(InputError, match=r"would replace .*survey_data\.csv"):
        figures["gap"].save(tmp_path / "survey.svg")
    assert contents(tmp_path) == {tmp_path / "survey_data.csv": b"mine"}
    figures["gap"].save(tmp_path / "gap.svg")
    (tmp_path / "gap_data.csv").write_text("of an earlier figure")
    figures["gap"].save(tmp_path / "gap.svg")
    assert len(pd.read_csv(tmp_path / "gap_data.csv")) == 2
