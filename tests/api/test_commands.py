"""`diagnose` and `repair`, on a tiny model whose unedited answers are scripted."""

import csv
import io
import json
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM

from compositional import cli, diagnose, load, read_chains, repair
from compositional.core.files import csv_bytes, read_tensors
from compositional.experiments.twohop import accuracy, lens
from compositional.experiments.twohop import repair as repairing
from compositional.models.pretrained.prompts import Prompter

SCRIPT = "</script><script>alert(1)</script>"  # A subject in the file, and each wrong answer.


def command(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["compositional", *map(str, arguments)])
    with pytest.raises(SystemExit) as stop:
        cli.main()
    return stop.value.code


@pytest.fixture
def quick_repairs(short_fits, monkeypatch):
    """Replies are short, and no built-in chains are added to the tests."""
    monkeypatch.setattr(repairing, "FEWEST_OTHER_CHAINS", 0)


def table(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def check(self):
        assert "alert(1)" not in self.texts  # As it would be inside a script of its own.
        assert any(SCRIPT in text for text in self.texts)
        assert not [tag for tag, attributes in self.tags if "src" in attributes]


def test_diagnose(scripted, file, tmp_path, monkeypatch, capsys):
    assert command(monkeypatch, "diagnose", file, "--out", tmp_path / "out") == 0
    assert "fails to compose 2 of those: a gap of 50%" in capsys.readouterr().out
    items = table(tmp_path / "out" / "items.csv")
    assert list(items["subject"]) == ["Misery", "Carrie", SCRIPT, "007", "NA"]
    assert list(items["composed_correct"]) == ["False", "True", "False", "True", "False"]
    assert [bool(kind) for kind in items["error_type"]] == [True, False, True, False, False]
    assert (items["bridge"][2], items["composed_output"][2]) == ("'=1+1", f"'-{SCRIPT}")
    page = Page(tmp_path / "out" / "report.html")
    page.check()
    assert [tag for tag, _ in page.tags].count("details") == 5


@pytest.mark.usefixtures("quick_repairs")
def test_the_flags_for_hops_demonstrations_and_figures(scripted, file, tmp_path, monkeypatch):
    own = tmp_path / "own.txt"
    own.write_text("The sky is blue.\n")
    out = tmp_path / "out"

    def run(name, *options):
        return command(monkeypatch, name, file, "--out", out, *options)

    assert "no figure format 'jpg'" in run("diagnose", "--figures", "svg,jpg")
    assert "hops" in run("diagnose", "--hops", "5")
    assert not out.exists()
    assert run("diagnose", "--limit=2", "--hops=2,3", "--figures=svg") == 0
    names = {path.stem for path in (out / "figures").glob("*.svg")}
    assert {"gap", "lens"} <= names
    assert names == {path.name.removesuffix("_data.csv") for path in out.glob("figures/*.csv")}
    assert json.loads((out / "diagnose.json").read_text())["hops"] == [2, 3]
    out = tmp_path / "repaired"
    assert run("repair", "--limit=1", "--demonstrations", own) == 0
    assert json.loads((out / "repair.json").read_text())["opening"] == "The sky is blue.\n"


def test_hops_may_be_repeated(file, tmp_path, monkeypatch):
    out = tmp_path / "out"
    said = command(monkeypatch, "diagnose", file, "--out", out, "--hops", 3, "--hops", 4)
    assert "has no three- or four-hop chains" in said


@pytest.mark.usefixtures("short_fits")
def test_repair_reports_on_the_edit_that_it_saves(scripted, file, tmp_path, monkeypatch):
    monkeypatch.setenv("COMPOSITIONAL_DTYPE", "float32")  # To compare tightly.
    done = repair(file)
    done.save(tmp_path / "out")
    rows = table(tmp_path / "out" / "repairs.csv")
    assert list(rows.query("test == 'correction'")["subject"]) == ["Misery", SCRIPT]
    assert rows.query("test == 'paraphrase'")["prompt"].iloc[0] == "Misery's author's country is"
    [sibling] = rows.query("test == 'generalization'").itertuples()
    assert (sibling.prompt, sibling.answer) == ("The spouse of the author of Misery is", "Tabitha")
    Page(tmp_path / "out" / "report.html").check()

    monkeypatch.chdir(scripted.parent)  # The adapter names no folder above the model.
    theirs = AutoPeftModelForCausalLM.from_pretrained(tmp_path / "out" / "adapter")
    ids = torch.tensor([Prompter(done._model).composed(read_chains(file)[0]).ids])
    output = theirs.generate(input_ids=ids, max_new_tokens=64, do_sample=False)[0, ids.shape[1] :]
    after = done.items["output_after"][0]
    assert after
    assert done.tokenizer.decode(output).strip().startswith(after)
    assert not torch.allclose(done.model(ids).logits, theirs(ids).logits, atol=0.01)
    with done.applied():
        torch.testing.assert_close(done.model(ids).logits, theirs(ids).logits, atol=1e-4, rtol=0)


@pytest.mark.usefixtures("quick_repairs")
def test_repair_says_what_it_could_not_test(scripted, file):
    chains = read_chains(file)
    assert "generalization test could not be run" in str(repair(chains[:1]))
    assert "nothing to repair" in str(repair(chains[1:2]))


def test_with_no_failures_the_files_are_still_whole(scripted, file, tmp_path):
    for run, name in ((diagnose, "items.csv"), (repair, "repairs.csv")):
        for some in (read_chains(file)[1:2], read_chains(file)[4:]):
            run(some).save(tmp_path / run.__name__)
            assert "subject" in table(tmp_path / run.__name__ / name)


@pytest.mark.usefixtures("quick_repairs")
def test_a_label_free_edit_does_not_depend_on_labels(scripted, file, tmp_path, monkeypatch):
    unlabelled = tmp_path / "unlabelled.csv"
    wrong = tmp_path / "wrong.csv"
    out = tmp_path / "out"
    pd.read_csv(file, keep_default_na=False).drop(columns=["bridge", "answer"]).to_csv(unlabelled)
    wrong.write_text(file.read_text().replace("USA", "Mars").replace("Ian Fleming", "Me"))
    assert "lacks bridge, answer" in command(monkeypatch, "repair", unlabelled, "--out", out)
    saved = []
    for path in (file, unlabelled, wrong):
        assert command(monkeypatch, "repair", path, "--label-free", "--out", out) == 0
        assert json.loads((out / "repair.json").read_text())["edited"] == 2
        saved.append(read_tensors(out / "adapter" / "adapter_model.safetensors")[0])
    for adapter in saved[1:]:
        torch.testing.assert_close(adapter, saved[0], atol=0, rtol=0)
    assert table(out / "repairs.csv")["answer"][0] == "Mars"
    table(wrong).drop(columns="bridge").to_csv(unlabelled)
    assert repair(unlabelled, label_free=True).items["answer"][0] == "Mars"


def test_a_carriage_return_starts_no_row():
    written = csv_bytes(pd.DataFrame({"a": ["x\r=1+1", "\r=2"], "b": [-1, 2]})).decode()
    rows = list(csv.reader(io.StringIO(written, newline="")))
    assert rows[1:] == [["x\n=1+1", "-1"], ["'\n=2", "2"]]


@pytest.mark.usefixtures("quick_repairs")
def test_chains_and_models_in_any_form_give_what_the_files_do(scripted, file, tmp_path):
    expected = diagnose(file, limit=4)
    network = AutoModelForCausalLM.from_pretrained(scripted, dtype=load(scripted).network.dtype)
    network.train()
    frame = pd.read_csv(file, dtype=str, keep_default_na=False)
    for chains, model in [(frame, network), (iter(read_chains(file)), load(scripted))]:
        found = diagnose(chains, model=model, limit=np.int64(4), device=torch.device("cpu"))
        pd.testing.assert_frame_equal(found.items, expected.items)
        pd.testing.assert_frame_equal(found.patches, expected.patches)
        found.save(tmp_path / "out")
        assert json.loads((tmp_path / "out" / "diagnose.json").read_text())["limit"] == 4
    assert len(expected.patches)

    before = {name: weight.clone() for name, weight in network.state_dict().items()}
    done = repair(frame, model=network, seed=np.int32(0))
    pd.testing.assert_frame_equal(done.items, repair(file).items)
    done.save(tmp_path / "repaired")
    assert done.model is network
    assert network.training
    torch.testing.assert_close(network.state_dict(), before, atol=0, rtol=0)


def test_an_interrupted_run_resumes(scripted, file, tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(lens, "read", interrupt)
        assert command(monkeypatch, "diagnose", file, "--out", tmp_path / "out") != 0
    assert not (tmp_path / "out").exists()
    monkeypatch.setattr(accuracy, "ask", interrupt)  # The answers must now come from the cache.
    assert command(monkeypatch, "diagnose", file, "--out", tmp_path / "out") == 0


@pytest.mark.usefixtures("quick_repairs")
def test_earlier_results_stay_whole_if_the_disk_fills(scripted, file, tmp_path, monkeypatch):
    def contents():
        return {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}

    def write(path, content):
        if "report.html" in path.name:
            raise OSError(28, "No space left on device")
        return written(path, content)

    out = tmp_path / "out"
    written = Path.write_bytes
    assert command(monkeypatch, "repair", file, "--limit=1", "--out", out) == 0
    before = contents()
    monkeypatch.setattr(Path, "write_bytes", write)
    assert "No space" in command(monkeypatch, "repair", file, "--limit=2", "--out", out)
    assert contents() == before
