"""Each file that release 540474f wrote opens whole. write_540474f.py says how they were made."""

import json
from hashlib import sha256

import pandas as pd
import pytest
import torch
from peft import PeftConfig, PeftModel
from safetensors import safe_open
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from compositional import Run, Study, generalize, read_chains, scrub
from compositional.experiments.twohop.error_types import logit_lens_error_types
from compositional.papers.kumon2025 import claims as kumon_claims
from compositional.papers.kumon2025 import evidence as kumon_evidence
from compositional.papers.kumon2025.charts import erasure
from compositional.papers.kumon2025.origins import pooled
from compositional.papers.li2024 import charts as li_charts
from compositional.papers.li2024 import claims as li_claims
from compositional.papers.li2024 import evidence as li_evidence
from compositional.papers.recordings import open_recorded, recorded_in

RUN = "results/mt_pp-iobj.safetensors"
ADAPTER = "repaired/adapter/adapter_model.safetensors"
TABLES = {"errors", "lens", "intervention", "intervention_as_released", "locating", "repairs"}
UNCALIBRATED = {"intervention", "locating"}  # They open, and nothing computes them any more.


@pytest.fixture(scope="module")
def answers(stored):
    return json.loads((stored / "answers.json").read_bytes())


@pytest.fixture(scope="module")
def written(stored, demonstrations, command, scheduler, tmp_path_factory):
    """What today's code writes, when asked as the release was."""
    out, data = tmp_path_factory.mktemp("written"), stored / "data"
    command("generate --out {} --train 60 --dev 5 --test 5 --gen 10 --concepts 20", out / "data")
    for name, folder in {"diagnose": "diagnosis", "repair": "repaired"}.items():
        line = name + " {} --demonstrations {} --out {}"
        command(line, stored / "chains.csv", demonstrations, out / folder)
    given, pattern = "--task mt --data {} --out {}", data / "dobjpp2iobjpp"
    command(f"generalize {given}", pattern, out / "results")
    command(f"scrub {given} --concepts {{}}", pattern, out / "results", data)
    command(f"grid {given} --concepts {{}} --scheduler {scheduler}", pattern, out / "grid", data)

    study = Study(chains=read_chains(stored / "chains.csv"), demonstrations=demonstrations)
    tables = {name: li_evidence.compute(study, name) for name in TABLES - UNCALIBRATED}
    found = li_evidence.to_record(study, tables, "14 chains")
    found.record(out / "recorded/twohop/run.json", "record", "today")
    for name, table in {"accuracy": "accuracy", "authors_scrubbing": "scrubbing"}.items():
        found = kumon_evidence.compute(table, data=data, task="mt")
        found.record(out / f"recorded/seq2seq/{name}.json", "record", "today")
    return out


def header(path):
    with safe_open(path, "pt") as file:
        return file.metadata()


def keys(record, above=""):
    """Every key, at any depth."""
    found = {above + key for key in record}
    for key, value in record.items():
        if isinstance(value, dict) and key != "models":  # Those keys are the tasks that were run.
            found |= keys(value, f"{above}{key}.")
    return found


def lines(verdicts):
    rows = verdicts.itertuples()
    return sorted(f"{r.estimate:.4f} {r.low:.4f} {r.high:.4f} {r.n} {r.verdict}" for r in rows)


def test_a_run_gives_the_releases_outputs(stored, answers):
    run = Run.load(stored / RUN, "cpu")
    assert (run.task, run.pattern, run.seed) == ("mt", "pp-iobj", 0)
    assert run.mask.kept == answers["kept"]
    train = generalize("mt", data=stored / "data").datasets["mt", "pp-iobj"].train
    for model, outputs in answers["outputs"].items():
        assert {source: run.output(source, model) for source in outputs} == outputs
        assert run.accuracy(train, model).estimate == answers["accuracy"][model]


def test_a_run_loses_nothing_when_saved_again(stored, tmp_path):
    Run.load(stored / RUN).save(again := tmp_path / "again.safetensors")
    torch.testing.assert_close(load_file(again), load_file(stored / RUN), rtol=0, atol=0)
    then, now = (json.loads(header(path)["record"]) for path in (stored / RUN, again))
    del then["format_version"]
    assert then["mask_history"]
    assert {key: now[key] for key in then} == then


def test_a_data_folder_gives_the_releases_sets(stored, answers):
    found = {
        " ".join(key): sha256(json.dumps([d.train, d.test, d.gen]).encode()).hexdigest()
        for key, d in generalize(data=stored / "data").datasets.items()
    }
    assert found == answers["datasets"]


def test_a_data_folders_concepts_are_erased(stored):
    data = stored / "data"
    checks = scrub("mt", data=data, concepts=data / "scrub", erasure="plain", check=False).checks
    assert checks.groupby("pattern")["concept"].agg(set).to_dict() == {
        "pp-iobj": {"constituency", "dependency_iobjmod"},
        "pp-subj": {"dependency"},
    }
    assert checks["residual"].max() < 1e-3 < checks["variance_removed"].min()


def test_the_adapter_gives_the_releases_logits(stored, monkeypatch):
    monkeypatch.chdir(stored)
    name = PeftConfig.from_pretrained("repaired/adapter").base_model_name_or_path
    tokenizer = AutoTokenizer.from_pretrained(name)
    base = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    model = PeftModel.from_pretrained(base, "repaired/adapter")
    opening = json.loads((stored / "repaired/repair.json").read_bytes())["opening"]
    expected = load_file("logits.safetensors")
    assert len(expected) == 5
    for text, logits in expected.items():
        prompt = tokenizer(opening + text, return_tensors="pt")
        assert torch.allclose(model(**prompt).logits[0, -1], logits, atol=1e-3)
        with model.disable_adapter():
            assert not torch.allclose(model(**prompt).logits[0, -1], logits, atol=0.1)


def test_a_recorded_folder_opens_and_gets_the_releases_verdicts(stored, answers):
    folder = stored / "recorded/twohop"
    [run], [inside] = recorded_in(folder), recorded_in(folder.parent)
    assert run.about == inside.about == json.loads((folder / "run.json").read_bytes())
    assert set(run.tables) == TABLES
    for name, table in run.tables.items():
        assert len(table)
        assert table.equals(pd.read_csv(folder / f"{name}.csv.gz"))
    verdicts = li_claims.judged(li_evidence.Compared("repairs", {"stored": run}))
    assert lines(verdicts) == answers["verdicts"]["repairs"]
    # Its other tables have no calibration, so they get no verdict. The lens is still drawn.
    assert li_charts.lens(li_evidence.Compared("lens", {"stored": run})).to_dict()["vconcat"]


@pytest.mark.parametrize("name", ["accuracy", "authors_scrubbing"])
def test_a_recorded_table_opens_and_gets_the_releases_verdicts(stored, answers, name):
    run = open_recorded(path := stored / f"recorded/seq2seq/{name}.json")
    assert run.about == json.loads(path.read_bytes())
    assert run.table.equals(pd.read_csv(path.with_suffix(".csv")))
    if name == "accuracy":
        assert lines(kumon_claims.judged(name, run)) == answers["verdicts"][name]
    else:  # Its eraser fails calibration, so the table is drawn, and gets no verdict.
        rows = pooled([run]).table.query("split == 'gen'")
        assert erasure.by_concept(rows, "Stored", {"model": "Model"}).to_dict()["layer"]


def test_todays_tables_have_the_releases_columns_in_order(stored, written):
    names = [path.relative_to(stored) for path in stored.glob("*/**/*.csv*")]
    names = [name for name in names if name.name.removesuffix(".csv.gz") not in UNCALIBRATED]
    assert len(names) == 13
    for name in names:
        then, now = (list(pd.read_csv(root / name)) for root in (stored, written))
        assert [column for column in now if column in then] == then, name


def test_todays_records_have_the_releases_keys(stored, written):
    paths = [path for path in stored.glob("*/**/*.json") if path.parent.name != "model"]
    assert len(paths) == 10
    for path in paths:
        name = path.relative_to(stored)
        then, now = (keys(json.loads((root / name).read_bytes())) for root in (stored, written))
        if "settings.bystanders" in then:  # Part I's settings are no part of the format.
            then = {key for key in then if not key.startswith("settings.")}
        then.discard("settings.widths")  # Only an experiment of the book read it.
        assert not then - now, name
    assert set(header(written / ADAPTER)) >= set(header(stored / ADAPTER))


def test_the_same_seed_and_sizes_give_the_same_data(stored, written):
    names = [path.relative_to(stored) for path in stored.glob("data/**/*.txt")]
    assert len(names) == 30
    for name in names:
        assert (written / name).read_bytes() == (stored / name).read_bytes(), name


def test_todays_diagnosis_finds_what_the_release_found(stored, written):
    then, now = (pd.read_csv(root / "diagnosis/items.csv") for root in (stored, written))
    # Version 1 of the table had False where a short-cut was not tested.
    assert now["is_short_cut"].isna().equals(now["outcome"] != "failure")
    now["is_short_cut"] = now["is_short_cut"].eq(True)
    # These two rest on near ties, which bf16 breaks in another way.
    same = then.columns.drop(["bridge_rank", "short_cut_output", "error_type"])
    pd.testing.assert_frame_equal(now[same], then[same])
    # Version 1 of the table took the type of error from the logit lens.
    assert list(logit_lens_error_types(now)) == list(then["error_type"].fillna(""))
