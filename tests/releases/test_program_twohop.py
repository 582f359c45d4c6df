"""A program for release 540474f: chains, `diagnose`, `repair` and `Study`.

The stored model knows both hops of 13 of the 14 stored chains, and fails to compose five.
"""

import json
import shutil

import pandas as pd
import pytest
import torch
from peft import PeftConfig, PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from compositional import InputError, diagnose, read_chains, repair
from compositional.twohop.study import Study

FAILURES = [1, 3, 7, 9, 11]
PROMPTS = ("first_hop", "second_hop", "composed")
ITEMS = {
    *("chain", "subject", "bridge", "answer", "relations", "bridge_id", "outcome", "error_type"),
    *(f"{prompt}_{part}" for prompt in PROMPTS for part in ("correct", "prompt", "output")),
    *("names_bridge", "is_short_cut", "short_cut_output", "bridge_rank"),
}
REPAIRS = {
    *("chain", "subject", "bridge", "bridge_id", "test", "kind", "prompt", "answer"),
    *("output_before", "correct_before", "output_after", "correct_after"),
}
ABOUT = {"format_version", "model", "limit", "style", "seed", "settings", "hardware", "opening"}
ROW = {
    "subject": "The Trial",
    "first_hop": "the author of {}",
    "bridge": "Franz Kafka",
    "second_hop": "the city of birth of {}",
    "answer": "Prague",
}
UNLABELLED = "subject,first_hop,second_hop\nThe Trial,the author of {},the city of birth of {}\n"


@pytest.fixture(scope="module")
def chains(stored):
    return stored / "chains.csv"


@pytest.fixture(scope="module")
def model(stored):
    return str(stored / "model")


@pytest.fixture(scope="module")
def found(chains, model):
    return diagnose(str(chains), model=model)


@pytest.fixture(scope="module")
def done(chains, model):
    return repair(str(chains), model=model)


@pytest.fixture
def mquake(tmp_path):
    def case(number, *names):
        return {
            "case_id": number,
            "single_hops": [{"answer": name, "answer_alias": []} for name in names[1:]],
            "orig": {
                "triples": [["Q1", "P50", "Q2"], ["Q2", "P19", "Q3"]],
                "triples_labeled": [[names[0], "author", names[1]], [names[1], "born", names[2]]],
            },
        }

    cases = [
        case(40, "Ulysses", "James Joyce", "Dublin"),
        case(41, "Inferno", "Dante", "Florence"),
        case(42, "Of", "three", "hops", "here"),
    ]
    (path := tmp_path / "MQuAKE-CF-3k.json").write_text(json.dumps(cases))
    return path


def test_read_chains(chains, tmp_path):
    chain = read_chains(chains)[2]
    assert (chain.subject, chain.bridge.name, chain.answer.name) == (
        "The Trial",
        "Franz Kafka",
        "Prague",
    )
    assert (chain.first.name, chain.second.name) == (ROW["first_hop"], ROW["second_hop"])
    assert read_chains(str(chains), True) == read_chains(path=chains, labelled=True)

    (path := tmp_path / "unlabelled.csv").write_text(UNLABELLED)
    assert [each.subject for each in read_chains(path, False)] == ["The Trial"]
    with pytest.raises(InputError, match="bridge"):
        read_chains(path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.tsv", "\t".join(ROW) + "\n" + "\t".join(ROW.values())),
        ("a.csv", f"\ufeffMy chains\n\nNote;{';'.join(ROW).upper()}\nx;{';'.join(ROW.values())}"),
        ("a.jsonl", json.dumps(ROW)),
        ("a.json", json.dumps([ROW | {"answer": ["Prague", "Praha"], "bridge_aliases": ["K"]}])),
    ],
    ids=["tsv", "spreadsheet", "lines", "list"],
)
def test_each_kind_of_file(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8")
    [chain] = read_chains(tmp_path / name)
    assert (chain.subject, chain.answer.name) == ("The Trial", "Prague")


def test_aliases_wordings_and_text_like_a_formula(tmp_path):
    row = ROW | {"first_hop": "the author of {}|the writer of {}"}
    row |= {"answer": "=007", "bridge_aliases": "Kafka|K", "answer_aliases": "Praha|Prague"}
    pd.DataFrame([row]).to_csv(tmp_path / "own.csv", index=False)
    diagnose(tmp_path / "own.csv").save(tmp_path / "out")
    [item] = pd.read_csv(tmp_path / "out/items.csv", dtype=str).itertuples()
    assert (item.answer, item.outcome) == ("'=007", "failure")
    assert item.first_hop_prompt == "The author of The Trial is"


def test_a_diagnosis(found, model, tmp_path):
    items = found.items.set_index("chain")
    assert set(found.items) >= ITEMS
    assert list(items.index[items["outcome"] == "failure"]) == FAILURES
    assert list(items.loc[[2, 14], "outcome"]) == ["success", "a hop unknown"]
    assert items.loc[[1, 3, 7], ["composed_output", "error_type"]].values.tolist() == [
        ["Leo Tolstoy", "incomplete reasoning"],
        ["Paris", "hasty answer"],
        ["Nowhere", "short-cut"],
    ]
    assert items.loc[FAILURES, "bridge_rank"].ge(1).all()
    assert set(found.lens["layer"]) == {0, 1, 2, 3}
    assert found.lens["bridge"].ge(1).all()
    assert set(found.patches["chain"]) == set(FAILURES)
    assert found.patches["gain"].abs().max() > 0
    assert set(found.about) >= ABOUT
    assert (found.about["model"], found.about["settings"]["name"]) == (model, "quick")
    assert "fails to compose 5" in str(found)

    found.save(folder=tmp_path)
    assert list(pd.read_csv(tmp_path / "items.csv")) == list(found.items)
    assert json.loads((tmp_path / "diagnose.json").read_bytes())["opening"].endswith("Bamako.\n")
    assert "The Trial" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("call", [diagnose, repair])
def test_every_argument(call, chains, model, monkeypatch):
    monkeypatch.setenv("COMPOSITIONAL_MODEL", "overruled")
    some = [chain for chain in read_chains(chains) if chain.subject in ("Faust", "Ulysses")]
    options = {"limit": 3, "style": "question", "seed": 1}
    result = call(chains=some, model=model, scale="standard", device="cpu", **options)
    assert options.items() <= result.about.items()
    assert result.about["settings"]["name"] == "standard"
    assert result.items.filter(like="prompt").iloc[0, 0].startswith("Q: What is the")


def test_the_built_in_chains_and_the_model_from_the_environment(model):
    result = diagnose(limit=2)
    assert (len(result.items), result.about["model"]) == (2, model)
    assert "nothing to repair" in str(repair(None, limit=2))


def test_a_repair(done):
    assert set(done.items) >= REPAIRS
    assert set(done.items["test"]) == {"correction", "paraphrase", "generalization", "specificity"}
    kinds = {"same relations", "other relations", "same subject", "built-in"}
    assert set(done.items.query("test == 'specificity'")["kind"]) == kinds
    corrections = done.items.query("test == 'correction'")
    assert list(corrections["chain"]) == FAILURES

    [row] = done.table.query("test == 'correction'").itertuples()
    assert (row.before, row.n, row.broken) == (0, 5, 0)
    assert row.mended == corrections["correct_after"].sum() > 0
    assert row.estimate == pytest.approx(row.mended / 5)
    assert {"low", "high"} <= set(done.table)
    assert set(done.about) >= ABOUT | {"layers", "perplexity_change"}
    assert "Edited 5 of 14 chains" in str(done)


def test_applied_edits_the_model_and_always_restores_it(done):
    prompt = done.tokenizer("The author of Faust is", return_tensors="pt").to(done.model.device)
    before = done.model(**prompt).logits
    with done.applied():
        assert not torch.equal(done.model(**prompt).logits, before)
    with pytest.raises(KeyError), done.applied():
        raise KeyError
    assert torch.equal(done.model(**prompt).logits, before)


def test_the_adapter_loads_in_plain_transformers(done, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done.save("repaired")
    config = PeftConfig.from_pretrained("repaired/adapter")
    name, revision = config.base_model_name_or_path, config.revision
    assert revision is None
    tokenizer = AutoTokenizer.from_pretrained(name, revision=revision)
    base = AutoModelForCausalLM.from_pretrained(name, revision=revision, dtype="float32")
    adapted = PeftModel.from_pretrained(base, "repaired/adapter")

    def says(text):
        prompt = tokenizer(done.about["opening"] + text, return_tensors="pt")
        return tokenizer.decode(adapted.generate(**prompt, max_new_tokens=8)[0]).split(text)[1]

    mended = list(done.items.query("test == 'correction' and correct_after").itertuples())
    assert any(says(row.prompt).startswith(f" {row.answer}") for row in mended)
    with adapted.disable_adapter():
        assert all(says(row.prompt).startswith(f" {row.output_before}") for row in mended)


def test_a_label_free_repair(tmp_path, command):
    (path := tmp_path / "unlabelled.csv").write_text(UNLABELLED)
    items = repair(path, label_free=True).items.query("test == 'correction'")
    assert items[["bridge", "answer"]].values.tolist() == [["Franz Kafka", "Prague"]]
    assert "no labels" in command("repair {} --label-free --out {}", path, tmp_path / "out")


def test_study_on_mquake(mquake, model):
    study = Study(chains=read_chains(mquake), style="question")
    assert study.errors()["error_type"].value_counts().to_dict() == {"short-cut": 1, "": 1}
    for named in (Study(model, read_chains(mquake)), Study(model=model, chains=study.chains)):
        outcomes = named.errors().set_index("chain")["outcome"]
        assert outcomes.to_dict() == {40: "failure", 41: "success"}


@pytest.mark.parametrize(
    ("name", "table", "columns"),
    [("diagnose", "items.csv", ITEMS), ("repair", "repairs.csv", REPAIRS)],
    ids=["diagnose", "repair"],
)
def test_the_commands(command, chains, model, tmp_path, name, table, columns):
    own = shutil.copytree(model, tmp_path / "own")
    options = "--limit 3 --style question --scale standard --device cpu --seed 1"
    printed = command(f"{name} {{}} --model {{}} --out {{}} {options}", chains, own, tmp_path)
    assert "3 chains" in printed
    assert set(pd.read_csv(tmp_path / table)) >= columns
    assert (tmp_path / "report.html").stat().st_size
    about = json.loads((tmp_path / f"{name}.json").read_bytes())
    assert [about[key] for key in ("model", "limit", "style", "seed")] == [
        str(own),
        3,
        "question",
        1,
    ]
    assert about["settings"]["name"] == "standard"


def test_with_no_failure_the_adapter_changes_nothing(command, model, tmp_path):
    assert "nothing to repair" in command("repair --limit 2 --out {}", tmp_path)
    base, ids = AutoModelForCausalLM.from_pretrained(model), torch.arange(5)[None]
    before = base(ids).logits
    assert torch.equal(PeftModel.from_pretrained(base, tmp_path / "adapter")(ids).logits, before)


@pytest.mark.parametrize("mistake", [{"style": "poem"}, {"limit": 0}, {"scale": "huge"}], ids=str)
def test_unusable_input_raises_a_value_error(chains, mistake):
    [name] = mistake
    with pytest.raises(InputError, match=name) as raised:
        diagnose(chains, **mistake)
    assert isinstance(raised.value, ValueError)
