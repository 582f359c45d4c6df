import json
import os
import subprocess
import sys

import pandas as pd
import pytest

from compositional import Run, cli
from compositional.experiments.seq2seq import settings


@pytest.fixture
def run(monkeypatch, tiny):
    """Run the command here, with `quick` made tiny, and give its exit code or message."""
    monkeypatch.setitem(settings._SETTINGS, "quick", tiny)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["compositional", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code

    return run


def test_parse_reads_lines_and_goes_on_past_a_bad_one():
    done = subprocess.run(
        [sys.executable, "-m", "compositional", "parse", "--json", "Emma ran", "-"],
        input="\ufeffThe wug ran.\r\n\r\nLiam slept.\r\n".encode(),
        capture_output=True,
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
    )
    first, second, third = map(json.loads, done.stdout.splitlines())
    assert first == {
        "sentence": "Emma ran",
        "logical_form": "run . agent 1 Emma",
        "japanese": "エマ が 走 った 。",
    }
    assert second == {"sentence": "The wug ran.", "error": 'Not in the lexicon: "wug".'}
    assert (third["sentence"], done.returncode, done.stderr) == ("Liam slept.", 1, b"")


def test_generate_generalize_and_scrub(run, tmp_path, capsys):
    data, out = tmp_path / "data", tmp_path / "out"
    sizes = ["--train=500", "--dev=10", "--test=10", "--gen=20", "--concepts=60"]
    assert run("generate", "--out", data, *sizes) == 0
    common = ["--data", data / "objpp2subjpp", "--task=sp", "--scale=quick", "--out", out]
    common += ["--width=24", "--depth=2", "--heads=3", "--steps=5"]
    assert run("generalize", *common) == 0
    assert run("scrub", "--concepts", data / "scrub", *common) == 0
    size = Run.load(out / "sp_pp-subj.safetensors").model.size
    assert (size.width, size.layers, size.heads) == (24, 2, 3)
    for name in ("generalize", "scrub"):
        settings = json.loads((out / f"{name}.json").read_text())["settings"]
        assert (settings["training"]["sp"]["steps"], settings["architecture"]["sp"]["width"]) == (
            5,
            24,
        )
    assert set(pd.read_csv(out / "accuracy.csv")["pattern"]) == {"pp-subj"}
    assert pd.read_csv(out / "scrubbing.csv")["concept"].nunique() == 9
    assert "dependency_subjmod" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--scale=huge", "no scale 'huge'"),
        ("--device=tpu", "no device 'tpu'"),
        ("--task=qa", "no task 'qa'"),
        ("--heads=5", "a multiple of heads, 5"),
        ("--data=nowhere", "nowhere is not a folder"),
        (f"--out={__file__}/out", "cannot be written"),
    ],
)
def test_a_mistake_gives_one_message_and_writes_nothing(run, tmp_path, option, message):
    assert message in run("generalize", "--out", tmp_path / "out", option)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import compositional.cli; compositional.parse('Emma ran')", "torch"),
        ("from compositional.display.report import comparison, diagnosis, repair", "torch"),
        ("from compositional import compare, is_right", "torch"),
        ("from compositional import Chain, read_chains", "torch"),
        ("from compositional.papers.li2024 import claims", "torch"),
        ("from compositional.papers.kumon2025 import claims", "torch"),
        ("from compositional import *", "altair IPython compositional.display"),
    ],
)
def test_layers_import_only_what_they_need(code, absent):
    listing = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    modules = subprocess.run(listing, capture_output=True, text=True, check=True).stdout.split()
    assert "compositional" in modules
    assert not set(modules) & set(absent.split())
