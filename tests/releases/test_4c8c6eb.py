"""An eraser and a subnetwork from commit 4c8c6eb open whole. write_4c8c6eb.py made them."""

import json
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from compositional import load

STORED = Path(__file__).with_name("4c8c6eb")


@pytest.mark.parametrize(
    ("name", "unchanged", "changed"),
    [("eraser", "intact", "erased"), ("subnetwork", "whole model", "subnetwork")],
)
def test_it_has_its_table_and_gives_the_same_logits(stored, name, unchanged, changed):
    answers = json.loads((STORED / "answers.json").read_bytes())
    logits = load_file(STORED / "logits.safetensors")
    model = load(stored / "model", device="cpu", dtype="float32")
    opened = getattr(model, f"load_{name}")(STORED / name)

    table = pd.DataFrame(answers[name])
    now = pd.DataFrame(json.loads(opened.table.to_json(orient="records")))
    pd.testing.assert_frame_equal(now[table.columns], table)

    tokens = model.tokenizer(answers["text"], return_tensors="pt")
    assert not torch.allclose(logits[changed], logits[unchanged], atol=0.1)
    for condition in table["condition"]:
        with opened.applied(model, condition):
            found = model.network(**tokens).logits[0, -1]
        assert torch.allclose(found, logits[condition], atol=1e-3)
