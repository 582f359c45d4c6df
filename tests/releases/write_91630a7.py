"""How `91630a7/` was written. It runs on release 91630a7 alone, and no test runs it.

Never write those files again with a later release: they stand for what users have on disk. All are
as the release wrote them, but for these changes:

- The base model is named by a relative path. In places the release wrote an absolute one.
- To stay small, the reports and all but one concept are left out.

The model and the chains are those in `540474f/`. answers.json and logits.safetensors hold what the
release gave for the stored files.
"""

import json
import os
import shutil
import sys
import tempfile
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

import torch
from compositional.seq2seq.experiments import settings
from safetensors.torch import save_file

from compositional import Run, Study, cli, generalize, load, read_chains
from compositional.papers.li2024 import evidence

MODEL, CHAINS = "../540474f/model", "../540474f/chains.csv"
PATTERN = "data/dobjpp2iobjpp"


def command(line):
    sys.argv = ["compositional", *line.split()]
    try:
        cli.main()
    except SystemExit as stop:
        if stop.code:
            raise


def write_part_one():
    command(f"diagnose {CHAINS} --model {MODEL} --out diagnosis")
    command(f"repair {CHAINS} --model {MODEL} --out repaired")
    command(f"diagnose {CHAINS} --model repaired/adapter --out diagnosis_after")
    command("compare diagnosis diagnosis_after --out comparison")

    study = Study(MODEL, read_chains(CHAINS))
    tables = {name: evidence.compute(study, name) for name in (*evidence.TABLES, "repairs")}
    run = evidence.to_record(study, tables, "14 chains")
    run.record(Path("recorded/run.json"), "record", "91630a7")

    edited = load("repaired/adapter")
    logits = {}
    with torch.no_grad():
        for chain in study.chains[:5]:
            text = study.prompts(chain)["composed"]
            tokens = edited.tokenizer(text, return_tensors="pt")
            logits[text] = edited.network(**tokens).logits[0, -1].clone()
    save_file(logits, "logits.safetensors")


def write_part_two():
    quick = settings.settings_for("quick")
    size = replace(quick.architecture["mt"], width=16, feed_forward=32, layers=1)
    training = replace(quick.training["mt"], steps=1000, rate=1e-2, weight_decay=0.0)
    settings._SETTINGS["quick"] = replace(
        quick,
        architecture=dict.fromkeys(("mt", "sp"), size),
        training=dict.fromkeys(("mt", "sp"), training),
        probing=replace(quick.probing, steps=20, check_every=10, patience=None, rate=0.3),
    )
    command("generate --out data --seed 1 --train 60 --dev 5 --test 5 --gen 10 --concepts 20")
    shutil.rmtree("data/objpp2subjpp")
    shutil.rmtree("data/scrub/objpp2subjpp")
    for folder in list(Path("data/scrub").glob("*/*")):
        if folder.name != "leace_dependency_iobjmod":
            shutil.rmtree(folder)
    command(f"generalize --task mt --data {PATTERN} --out results")
    command(f"scrub --task mt --data {PATTERN} --concepts data/scrub --out results")

    run = Run.load("results/mt_pp-iobj.safetensors")
    data = generalize("mt", data=PATTERN).datasets["mt", "pp-iobj"]
    models = ("base", "subnetwork")
    sources = [source for source, _ in data.train[:4]]
    return {
        "outputs": {model: {each: run.output(each, model) for each in sources} for model in models},
        "accuracy": {model: run.accuracy(data.train, model).estimate for model in models},
        "kept": run.mask.kept,
        "data": sha256(json.dumps([data.train, data.test, data.gen]).encode()).hexdigest(),
    }


if __name__ == "__main__":
    folder = Path(__file__).with_name("91630a7").resolve()
    folder.mkdir()
    os.chdir(folder)
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(COMPOSITIONAL_CACHE=cache, COMPOSITIONAL_SCALE="quick")
        os.environ.update(COMPOSITIONAL_DTYPE="float32")
        write_part_one()
        answers = write_part_two()
    Path("answers.json").write_text(json.dumps(answers, indent=2, ensure_ascii=False))
    for path in Path().glob("*/report.html"):
        path.unlink()
    for path in Path().rglob("*.json"):
        path.write_text(path.read_text().replace(str(folder.parent), ".."))
