"""How `4c8c6eb/` was written. It runs on commit 4c8c6eb alone, and no test runs it.

Never write those files again with a later release: they stand for what users have on disk. To stay
small, the CSV files, which are never read back, are left out.

The model and the chains are those in `540474f/`. logits.safetensors and answers.json hold what that
commit gave for the stored files.
"""

import json
import os
from pathlib import Path

import torch
from safetensors.torch import save_file

from compositional import load, read_chains

TEXT = "The capital of the country of Lyon is"

if __name__ == "__main__":
    folder = Path(__file__).with_name("4c8c6eb").resolve()
    folder.mkdir()
    os.chdir(folder)
    model = load("../540474f/model", device="cpu", dtype="float32")
    chains = read_chains("../540474f/chains.csv")
    texts, hops, pairs = [], [], []
    for chain in chains:
        for count in (1, 2):
            phrase = chain.nested(count).wordings[0].format(chain.subject)
            texts += [f"{opening} {phrase} is" for opening in ("So", "And", "But")]
            hops += [count] * 3
        pairs.append((texts[-1], chain.answer.name))
    results = {
        "eraser": model.erase(texts, hops, layers=[1, 2]),
        "subnetwork": model.subnetwork(pairs, steps=20, penalty=10.0),
    }

    logits, tables = {}, {}
    tokens = model.tokenizer(TEXT, return_tensors="pt")
    for name, result in results.items():
        result.save(name)
        tables[name] = json.loads(result.table.to_json(orient="records"))
        for condition in result.table["condition"]:
            with result.applied(model, condition), torch.no_grad():
                logits[condition] = model.network(**tokens).logits[0, -1].clone()
    save_file(logits, "logits.safetensors")
    Path("answers.json").write_text(json.dumps({"text": TEXT, **tables}, indent=2))
    for path in Path().glob("*/*.csv"):
        path.unlink()
