"""How `540474f/` was written. It runs on release 540474f alone, and no test runs it.

Never write those files again with a later release: they stand for what users have on disk. All are
as the release wrote them, but for these changes:

- adapter_config.json names its base model by a relative path. The release wrote an absolute one.
- To stay small, the reports, the grid's parts and runs, and all but three concepts are left out.

chains.csv and model/ are inputs. answers.json and logits.safetensors hold what the release gave
for the stored files. The facts in chains.csv are model-written.
"""

import json
import os
import shutil
import sys
import tempfile
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

import pandas as pd
import torch
from compositional.seq2seq import claims, settings
from compositional.seq2seq.experiments import tables
from compositional.twohop import claims as twohop_claims
from compositional.twohop import recorded
from compositional.twohop.model import Model
from compositional.twohop.prompts import STYLES, Prompter
from compositional.twohop.study import Study
from peft import PeftModel
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, PreTrainedTokenizerFast

from compositional import Run, cli, generalize, read_chains, repair

# By chain, the wrong answer that it learns for the composed prompt. "Nowhere" is the short cut's.
WRONG = {1: "Leo Tolstoy", 3: "Paris", 7: "Nowhere", 9: "Skien", 11: "Voltaire"}
UNKNOWN = 14  # The chain whose second hop it learns wrongly.
CONCEPTS = {
    "dobjpp2iobjpp": ("leace_constituency", "leace_dependency_iobjmod"),
    "objpp2subjpp": ("leace_dependency",),
}


def lessons(tokenizer):
    """The release's own prompts, each with what the model is to say."""
    for style in STYLES:
        prompter = Prompter(Model(None, tokenizer, "model"), style)
        for chain in read_chains("chains.csv"):
            answer = "Nowhere" if chain.id == UNKNOWN else chain.answer.name
            yield prompter.first_hop(chain).context, chain.bridge.name
            yield prompter.guide(chain).context, answer
            yield prompter.composed(chain).context, answer
            if chain.id in WRONG:  # Three times to one, so that a small edit can mend it.
                yield from [(prompter.composed(chain).context, WRONG[chain.id])] * 3
            if chain.id != 5:
                yield prompter.short_cut(chain).context, "Nowhere"


def write_model():
    """A Llama that knows the chains by heart. It is in bf16, so it loads alike on any hardware."""
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = decoders.ByteLevel()
    texts = [""]
    for _ in range(2):  # The prompts need a tokenizer, and the tokenizer needs the prompts.
        trainer = trainers.BpeTrainer(
            vocab_size=420,
            special_tokens=["</s>"],
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        )
        bpe.train_from_iterator(texts, trainer)
        tokenizer = PreTrainedTokenizerFast(tokenizer_object=bpe, eos_token="</s>")
        pairs = list(lessons(tokenizer))
        texts = [f"{prompt} {answer}.\n" for prompt, answer in pairs]

    rows = [torch.tensor(tokenizer.encode(text)) for text in texts]
    ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
    labels = ids.masked_fill(ids == 0, -100)
    for row, (prompt, _) in zip(labels, pairs, strict=True):
        row[: len(tokenizer.encode(prompt))] = -100
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 96, "num_attention_heads": 4}
    sizes |= {"num_hidden_layers": 4, "vocab_size": len(tokenizer), "tie_word_embeddings": True}
    model = AutoModelForCausalLM.from_config(LlamaConfig(**sizes, bos_token_id=0, eos_token_id=0))
    steps, optimiser = 800, torch.optim.AdamW(model.parameters(), 6e-3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=steps)
    for step in range(steps):
        some = torch.randperm(len(ids))[: 16 if step < 700 else 64]
        optimiser.zero_grad()
        model(ids[some], labels=labels[some]).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        schedule.step()
    model.bfloat16().save_pretrained("model")
    tokenizer.save_pretrained("model")


def command(line):
    sys.argv = ["compositional", *line.split(), "--scale", "quick"]
    try:
        cli.main()
    except SystemExit as stop:
        if stop.code:
            raise


def write_part_one():
    command("diagnose chains.csv --model model --out diagnosis")
    command("repair chains.csv --model model --out repaired")
    config = Path("repaired/adapter/adapter_config.json")
    config.write_text(config.read_text().replace(str(Path("model").resolve()), "model"))

    study = Study("model", read_chains("chains.csv"), scale="quick")
    found = {name: getattr(study, name)() for name in recorded.TABLES}
    recorded.record(study, found, Path("recorded/twohop"), "14 chains", "record", "540474f")

    done = repair("chains.csv", model="model", scale="quick")
    prompts = done.items.query("test == 'correction'")["prompt"]
    encoded = {
        prompt: AutoTokenizer.from_pretrained("model")(
            done.about["opening"] + prompt, return_tensors="pt"
        )
        for prompt in prompts
    }
    base = AutoModelForCausalLM.from_pretrained("model", dtype="float32")
    adapted = PeftModel.from_pretrained(base, "repaired/adapter")
    with torch.no_grad(), done.applied():
        logits = {text: done.model(**each).logits[0, -1].clone() for text, each in encoded.items()}
        for text, each in encoded.items():
            assert torch.allclose(adapted(**each).logits[0, -1], logits[text], atol=1e-3)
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
    command("generate --out data --train 60 --dev 5 --test 5 --gen 10 --concepts 20")
    for folder in list(Path("data/scrub").glob("*/*")):
        if folder.name not in CONCEPTS[folder.parent.name]:
            shutil.rmtree(folder)
    given = "--task mt --data data/dobjpp2iobjpp"
    command(f"generalize {given} --out results")
    command(f"scrub {given} --concepts data/scrub --out results")
    command(f"grid {given} --concepts data/scrub --workers 1 --out grid")

    run = Run.load("results/mt_pp-iobj.safetensors")
    brief = dict.fromkeys(("mt", "sp"), replace(training, steps=5))
    sets = generalize(data="data", scale=replace(settings.settings_for("quick"), training=brief))
    sets = sets.datasets
    train = sets["mt", "pp-iobj"].train
    models = ("base", "subnetwork")
    return {
        "outputs": {m: {s: run.output(s, m) for s, _ in train[:4]} for m in models},
        "accuracy": {m: run.accuracy(train, m).estimate for m in models},
        "kept": run.mask.kept,
        "datasets": {
            " ".join(key): sha256(json.dumps([d.train, d.test, d.gen]).encode()).hexdigest()
            for key, d in sets.items()
        },
    }


def lines(verdicts):
    rows = verdicts.itertuples()
    return sorted(f"{r.estimate:.4f} {r.low:.4f} {r.high:.4f} {r.n} {r.verdict}" for r in rows)


def write_recorded():
    """Two of the release's own tables, since a tiny model gets "not tested" on every claim."""
    folder, verdicts = Path(settings.__file__).parents[2] / "book" / tables.FOLDER, {}
    judges = {
        "accuracy": claims.generalization_claims,
        "authors_scrubbing": claims.scrubbing_claims,
    }
    for name, judge in judges.items():
        found = tables.recorded(name, folder)
        found.save(Path("recorded/seq2seq"), name, found.about["command"], found.about["commit"])
        verdicts[name] = lines(judge(tables.recorded(name, Path("recorded/seq2seq"))))
    judges = {
        "lens": twohop_claims.lens_claims,
        "intervention": twohop_claims.intervention_claims,
        "locating": twohop_claims.locating_claims,
        "repairs": twohop_claims.repair_claims,
    }
    for name, judge in judges.items():
        rows = pd.read_csv(f"recorded/twohop/{name}.csv.gz").assign(source="stored")
        verdicts[name] = lines(judge(recorded.Compared(rows, {"stored": "model"})))
    return {"verdicts": verdicts}


if __name__ == "__main__":
    os.chdir(Path(__file__).with_name("540474f"))
    with tempfile.TemporaryDirectory() as cache:
        os.environ["COMPOSITIONAL_CACHE"] = cache
        if not Path("model").exists():
            write_model()
        write_part_one()
        answers = write_part_two() | write_recorded()
    Path("answers.json").write_bytes(json.dumps(answers, indent=2, ensure_ascii=False).encode())
    shutil.rmtree("grid/parts")
    for path in [*Path().glob("*/report.html"), *Path("grid").glob("*.safetensors")]:
        path.unlink()
