"""`diagnose` and `repair`, on a tiny model whose unedited answers are scripted."""

import csv
import io
import json
import sys
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import pandas as pd
import pytest
import torch
from peft import AutoPeftModelForCausalLM

from compositional import cli, diagnose, read_chains, repair
from compositional.api import repair as repairing
from compositional.core.files import csv_bytes, read_tensors
from compositional.twohop.editing import whitening
from compositional.twohop.experiments import editors, hops, lens, settings, study, summaries
from compositional.twohop.model.prompts import Prompter

SCRIPT = "</script><script>alert(1)</script>"
ROWS = [
    ("subject", "first_hop", "bridge", "second_hop", "answer"),
    ("Misery", "the author of {}", "Stephen King", "the country of {}", "USA"),
    ("Carrie", "the author of {}", "Stephen King", "the spouse of {}", "Tabitha"),
    (SCRIPT, "the author of {}", "=1+1", "the country of {}", "@Oz <img src=x>"),
    ("007", "the creator of {}", "Ian Fleming", "the country of {}", "England"),
    ("NA", "the author of {}", "Nobody", "the country of {}", "Nowhere"),
]


@pytest.fixture
def file(tmp_path):
    with (tmp_path / "chains.csv").open("w", newline="") as opened:
        csv.writer(opened).writerows(ROWS)
    return tmp_path / "chains.csv"


@pytest.fixture
def scripted(tiny_model, file, chains, tmp_path, monkeypatch):
    """The model's folder. It fails the file's chains 1 and 3, and our even-numbered ones."""
    model, script = tiny_model("llama"), {}
    model.network.save_pretrained(tmp_path / "tiny")
    model.tokenizer.save_pretrained(tmp_path / "tiny")
    prompter, theirs = Prompter(model), read_chains(file)
    for chain in [*chains[:120], *theirs[:4]]:
        fails = chain.id % 2 == (chain in theirs)
        script[prompter.first_hop(chain).ids] = chain.bridge.name
        script[prompter.guide(chain).ids] = chain.answer.name
        script[prompter.composed(chain).ids] = f"-{SCRIPT}" if fails else chain.answer.name
    asked = hops.ask

    def ask(model, queries):
        asked(model, [query for query in queries if query.changes])
        for query in queries:
            query.output = query.output if query.changes else script.get(query.prompt, "")

    monkeypatch.setattr(hops, "ask", ask)
    monkeypatch.setitem(whitening.PROSE, "fit", ["The ferry left late.", "Most colds clear up."])
    small = replace(settings.settings_for("quick"), model=str(tmp_path / "tiny"), layer_step=1)
    monkeypatch.setitem(settings._SETTINGS, "standard", replace(small, spared=10, located=2))
    return tmp_path / "tiny"


def command(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["compositional", *map(str, arguments)])
    with pytest.raises(SystemExit) as stop:
        cli.main()
    return stop.value.code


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
    assert list(items["subject"]) == [row[0] for row in ROWS[1:]]
    assert list(items["composed_correct"]) == ["False", "True", "False", "True", "False"]
    assert [bool(kind) for kind in items["error_type"]] == [True, False, True, False, False]
    assert (items["bridge"][2], items["composed_output"][2]) == ("'=1+1", f"'-{SCRIPT}")
    page = Page(tmp_path / "out" / "report.html")
    page.check()
    assert [tag for tag, _ in page.tags].count("details") == 2


def test_repair_reports_on_the_edit_that_it_saves(scripted, file, tmp_path, monkeypatch):
    monkeypatch.setattr("compositional.hardware._has_bf16", lambda _: False)  # To compare tightly.
    done = repair(file)
    done.save(tmp_path / "out")
    rows = table(tmp_path / "out" / "repairs.csv")
    assert list(rows.query("test == 'correction'")["subject"]) == ["Misery", SCRIPT]
    assert rows.query("test == 'paraphrase'")["prompt"].iloc[0] == "Misery's author's country is"
    [sibling] = rows.query("test == 'generalization'").itertuples()
    assert (sibling.prompt, sibling.answer) == ("The spouse of the author of Misery is", "Tabitha")
    Page(tmp_path / "out" / "report.html").check()

    theirs = AutoPeftModelForCausalLM.from_pretrained(tmp_path / "out" / "adapter")
    ids = torch.tensor([Prompter(done._model).composed(read_chains(file)[0]).ids])
    output = theirs.generate(input_ids=ids, max_new_tokens=10, do_sample=False)[0, ids.shape[1] :]
    after = done.items["output_after"][0]
    assert after
    assert done.tokenizer.decode(output).strip().startswith(after)
    assert not torch.allclose(done.model(ids).logits, theirs(ids).logits, atol=0.01)
    with done.applied():
        torch.testing.assert_close(done.model(ids).logits, theirs(ids).logits, atol=1e-4, rtol=0)


def test_repair_says_what_it_could_not_test(scripted, file):
    chains = read_chains(file)
    assert "generalization test could not be run" in str(repair(chains[:1]))
    assert "nothing to repair" in str(repair(chains[1:2]))


def test_with_no_failures_the_files_are_still_whole(scripted, file, tmp_path):
    for run, name in ((diagnose, "items.csv"), (repair, "repairs.csv")):
        for some in (read_chains(file)[1:2], read_chains(file)[4:]):
            run(some).save(tmp_path / "out")
            assert "subject" in table(tmp_path / "out" / name)


def test_a_label_free_edit_does_not_depend_on_labels(scripted, file, tmp_path, monkeypatch):
    bare, wrong = tmp_path / "bare.csv", tmp_path / "wrong.csv"
    pd.read_csv(file, keep_default_na=False).drop(columns=["bridge", "answer"]).to_csv(bare)
    wrong.write_text(file.read_text().replace("USA", "Mars").replace("Ian Fleming", "Me"))
    assert "lacks bridge, answer" in command(monkeypatch, "repair", bare, "--out", tmp_path)
    saved = []
    for path in (file, bare, wrong):
        assert command(monkeypatch, "repair", path, "--label-free", "--out", tmp_path) == 0
        assert json.loads((tmp_path / "repair.json").read_text())["edited"] == 2
        saved.append(read_tensors(tmp_path / "adapter" / "adapter_model.safetensors")[0])
    torch.testing.assert_close(saved[1:], saved[:1] * 2, atol=0, rtol=0)
    assert table(tmp_path / "repairs.csv")["answer"][0] == "Mars"
    table(wrong).drop(columns="bridge").to_csv(bare)
    assert repair(bare, label_free=True).items["answer"][0] == "Mars"


def test_a_carriage_return_starts_no_row():
    written = csv_bytes(pd.DataFrame({"a": ["x\r=1+1", "\r=2"], "b": [-1, 2]})).decode()
    rows = list(csv.reader(io.StringIO(written, newline="")))
    assert rows[1:] == [["x\n=1+1", "-1"], ["'\n=2", "2"]]


def test_no_scored_prompt_enters_the_edit_or_the_whitening(scripted, chains, monkeypatch):
    used, fit = set(), repairing._fit

    def spy(prompter, edited, layers, spared):
        used.update(prompt.text for prompt in spared)
        for chain in edited:
            used.add(prompter.first_hop(chain).text)
            used.update(
                f(chain, w).text for f in (prompter.composed, prompter.guide) for w in (0, 2)
            )
        return fit(prompter, edited, layers, spared)

    monkeypatch.setattr(repairing, "_fit", spy)
    rows = repair(chains[:120], limit=40).items
    scored = rows[rows["test"] != "correction"]
    assert {*scored["test"]} == {"paraphrase", "generalization", "specificity"}
    assert {*rows["prompt"]} & used == {*rows["prompt"]} - {*scored["prompt"]}


def test_every_method_of_the_comparison_runs_on_held_out_bridges(scripted, chains):
    entries = [("creme", 1), ("creme", 3), *((method, 3) for method in editors.RECIPES)]
    small = replace(settings.settings_for(), edits=3, bystanders=6)
    rows = study.Study(None, chains[:120], scale=small).editors(entries, ["Glaciers form."])
    assert not any(editors.validates(chains[int(at)]) for at in rows["chain"].dropna())
    found = summaries.editors(rows.assign(source="s"))
    corrected = found[found["measure"] == "correction"]
    assert list(zip(corrected["method"], corrected["edits"], strict=True)) == entries
    assert set(corrected["n"]) == {3}
    assert found.query("measure == 'perplexity'")["estimate"].nunique() >= len(entries) - 2


def test_an_interrupted_run_resumes(scripted, file, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(lens, "read", interrupt)
        assert command(monkeypatch, "diagnose", file, "--out", tmp_path / "out") != 0
    assert not (tmp_path / "out").exists()
    monkeypatch.setattr(hops, "ask", interrupt)  # The answers must now come from the cache.
    assert command(monkeypatch, "diagnose", file, "--out", tmp_path / "out") == 0


def test_earlier_results_stay_whole_if_the_disk_fills(scripted, file, tmp_path, monkeypatch):
    def contents():
        return {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}

    def write(path, content):
        if "report.html" in path.name:
            raise OSError(28, "No space left on device")
        return written(path, content)

    out, written = tmp_path / "out", Path.write_bytes
    assert command(monkeypatch, "repair", file, "--out", out) == 0
    before = contents()
    monkeypatch.setattr(Path, "write_bytes", write)
    assert "No space" in command(monkeypatch, "repair", file, "--limit=2", "--out", out)
    assert contents() == before
