"""Cutting a PP off in the encoder, against plain forward passes."""

from dataclasses import replace

import pandas as pd
import pytest
import torch
from scipy.stats import binomtest

from compositional import parse
from compositional.models.seq2seq.batches import pack
from compositional.models.seq2seq.decoding import decode
from compositional.models.seq2seq.evaluation import exact_match
from compositional.models.seq2seq.transformer import Architecture
from compositional.models.training import untrained
from compositional.papers.kumon2025 import cases, cuts, tables

PARTS = [  # The words before the PP, its own, and those after it.
    ("Emma saw a cat", "on a bed", "."),
    ("The girl gave a hat", "in a room beside a house", "to Liam ."),
    ("Liam said that a cat saw the girl", "beside a bed", "."),
]
SENTENCES = [parse(" ".join(parts)) for parts in PARTS]


@pytest.fixture(scope="module")
def model():
    pairs = [(s.english, s.logical_form) for s in SENTENCES]
    return untrained(pairs, Architecture(16, 16, layers=2), seed=0).eval().requires_grad_(False)


def seeing(model, text, seen):
    """The last states of the tokens `seen`, in their places, with no other token there."""
    x = model.source_embedding(pack([model.source.encode(text)], model.device))[seen]
    for sublayer in model.encoder:
        if hasattr(block := sublayer.block, "query"):
            q, k, v = (
                each(x).unflatten(1, (model.size.heads, -1)).transpose(0, 1)
                for each in (block.query, block.key, block.value)
            )
            mixed = (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v
            x = sublayer.norm(x + block.out(mixed.transpose(0, 1).flatten(1)))
        else:
            x = sublayer(x)
    return x


def test_each_part_of_a_sentence_has_the_states_of_its_own_pass(model):
    unmodified, cut = [], []
    for before, inside, after in PARTS:
        text, start = f"{before} {inside} {after}", len(before.split()) + 1
        end, places = start + len(inside.split()), torch.arange(len(text.split()) + 2)
        unaware = seeing(model, f"{before} {after}", slice(start + len(after.split()) + 1))[:start]
        rest = seeing(model, text, (places < start) | (places >= end))[start:]
        unmodified += [unaware, seeing(model, text, places)[start:]]
        cut += [unaware, seeing(model, text, slice(start, end)), rest]
    expected = {"unmodified": torch.cat(unmodified), "cut off": torch.cat(cut)}
    torch.testing.assert_close(cuts.changed(model, SENTENCES), expected)


def test_the_encoders_own_states_score_as_the_model_does():
    pairs = [(s.english, "yes") for s in SENTENCES] + [("Emma ran .", "")]
    model = untrained(pairs, Architecture(16, 16, layers=1), seed=0).eval().requires_grad_(False)
    model.head.bias[model.target.encode("")[-1]] = 100  # It ends at once.
    assert decode(model, ["Emma ran ."], 1, 3) == [""]
    states = model.encode(pack([model.source.encode(text) for text, _ in pairs], model.device))
    found = cuts.right(model, pairs, states).tolist()
    assert found == exact_match(model, pairs).tolist() == [False, False, False, True]


def test_the_case_still_gives_the_conditions_of_its_record(tiny):
    now = cases.compute("cuts", "mt", 0, scale=replace(tiny, validated=40)).table
    then = cases.gather("cuts").table.query("model != 'taught'")
    assert [*now, "data"] == list(then)
    keys = ["model", "change", "concept", "control", "split"]
    assert now[keys].values.tolist() == then[keys].drop_duplicates().values.tolist()


def test_the_words_follow_the_table():
    table = cases.gather("cuts").table
    parser = (table["task"] == "sp") & (table["change"] == "cut off")

    def words(kept):
        rows = table.assign(before=table["before"].mask(parser, 50))
        return tables.cuts_in_words(rows.assign(kept=rows["kept"].mask(parser, kept))).data

    assert "parser loses 10% of" in words(45)
    assert "by itself" in words(45)
    assert "by itself" not in words(25)


def test_the_table_gives_the_mean_and_the_span_over_seeds():
    model = {"task": "mt", "data": cases.OURS, "model": "base", "concept": "none"}
    rows = [
        model | {"seed": seed, "change": change, "kept": kept, "before": before}
        for change in ("unmodified", "cut off")
        for seed, kept, before in [(3, 10, 100), (4, 25, 50)]
    ]
    low, high = (
        100 * binomtest(*counts).proportion_ci(method="wilson")[end]
        for end, counts in enumerate([(10, 100), (25, 50)])
    )
    shown = tables.cuts(pd.DataFrame(rows)).data
    assert shown.count(f"30.0 [{low:.1f},\xa0{high:.1f}]") == 2
