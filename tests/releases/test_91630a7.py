"""Each file that release 91630a7 wrote opens whole. write_91630a7.py says how they were made."""

import json
from hashlib import sha256
from pathlib import Path

import pandas as pd
import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from compositional import Run, compare, generalize, load, repair, scrub
from compositional.papers.recordings import recorded_in

STORED = Path(__file__).with_name("91630a7")
MODEL, CHAINS = "../540474f/model", "../540474f/chains.csv"
PATTERN = "data/dobjpp2iobjpp"


@pytest.fixture(autouse=True)
def inside_the_folder(monkeypatch):
    """The stored files name their base model by a relative path."""
    monkeypatch.chdir(STORED)
    monkeypatch.setenv("COMPOSITIONAL_DTYPE", "float32")


@pytest.fixture
def answers():
    return read_json("answers.json")


def read_json(path):
    return json.loads(Path(path).read_bytes())


def test_a_data_folder_gives_the_releases_sets_and_its_concept(answers):
    data = generalize("mt", data=PATTERN).datasets["mt", "pp-iobj"]
    sets = json.dumps([data.train, data.test, data.gen])
    assert sha256(sets.encode()).hexdigest() == answers["data"]
    checks = scrub("mt", data=PATTERN, concepts="data/scrub").checks
    assert set(checks["concept"]) == {"dependency_iobjmod"}


def test_a_run_gives_the_releases_outputs(answers):
    run = Run.load("results/mt_pp-iobj.safetensors", "cpu")
    assert run.mask.kept == answers["kept"]
    train = generalize("mt", data=PATTERN).datasets["mt", "pp-iobj"].train
    for model, outputs in answers["outputs"].items():
        assert {source: run.output(source, model) for source in outputs} == outputs
        assert run.accuracy(train, model).estimate == answers["accuracy"][model]


def test_the_adapter_gives_the_releases_logits_here_and_in_peft():
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    base = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
    in_peft = PeftModel.from_pretrained(base, "repaired/adapter")
    here = load("repaired/adapter").network
    expected = load_file("logits.safetensors")
    assert len(expected) == 5
    for text, logits in expected.items():
        prompt = tokenizer(text, return_tensors="pt")
        assert torch.allclose(here(**prompt).logits[0, -1], logits, atol=1e-3)
        assert torch.allclose(in_peft(**prompt).logits[0, -1], logits, atol=1e-3)
        with in_peft.disable_adapter():
            assert not torch.allclose(in_peft(**prompt).logits[0, -1], logits, atol=0.1)


def test_two_diagnoses_give_the_releases_comparison(tmp_path):
    compare("diagnosis", "diagnosis_after", known_to_all=True).save(tmp_path)
    for name in ("gaps.csv", "changed.csv"):
        then, now = pd.read_csv(f"comparison/{name}"), pd.read_csv(tmp_path / name)
        pd.testing.assert_frame_equal(now[then.columns], then)
    then, now = read_json("comparison/compare.json"), read_json(tmp_path / "compare.json")
    for key in ("shared", "known", "warnings"):
        assert now[key] == then[key]
    # The release's records named the model by its path, and listed its folder.
    for record in (now, then):
        for diagnosis in record["diagnoses"]:
            for key in ("model", "description", "revision"):
                del diagnosis["about"][key]
    assert now["diagnoses"] == then["diagnoses"]


def test_the_releases_adapter_widens_the_gap_once_its_lost_hops_count():
    found = compare("diagnosis", "diagnosis_after")
    assert "Damaged: 9 (1 broken, and 8 with a hop lost)" in str(found).splitlines()[0]
    assert list(found.table["estimate"]) == pytest.approx([5 / 13, 10 / 13])


def test_todays_repair_has_the_releases_columns_keys_and_corrections(demonstrations, tmp_path):
    out = tmp_path / "out"
    repair(CHAINS, model=MODEL, demonstrations=demonstrations).save(out)
    for name in ("repairs.csv", "further.csv", "open_text.csv"):
        then, now = pd.read_csv(f"repaired/{name}"), pd.read_csv(out / name)
        assert [column for column in now if column in then] == list(then)
    assert set(read_json(out / "repair.json")) >= set(read_json("repaired/repair.json"))

    then, now = pd.read_csv("repaired/repairs.csv"), pd.read_csv(out / "repairs.csv")
    corrections = [rows[rows["test"] == "correction"] for rows in (then, now)]
    for column in ("prompt", "output_before", "correct_before"):
        assert list(corrections[0][column]) == list(corrections[1][column])


def test_a_recorded_run_opens_with_every_table():
    [run] = recorded_in("recorded")
    assert run.about == read_json("recorded/run.json")
    files = sorted(Path("recorded").glob("*.csv.gz"))
    assert len(run.tables) == len(files) == 9
    for file in files:
        assert run.tables[file.name.removesuffix(".csv.gz")].equals(pd.read_csv(file))
