"""The four readers, each against a naive version, and the measures that are taken of them."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from compositional import InputError, diagnose, load
from compositional.experiments.twohop import lens_accuracy as readings
from compositional.experiments.twohop import lens_controls as calibration
from compositional.experiments.twohop.names import LENSES, kinds_from
from compositional.methods import jacobian_lens, matching_names, patchscopes
from compositional.methods.steering import directions

TEXT, NAMES = "The author of Misery is", ["France", "Stephen King"]


def run(model, ids, layer, change):
    """A plain pass, in which `change` replaces one layer's output. It gives all, and the logits."""
    seen = []

    def hook(at):
        return lambda _, __, h: seen.append(change(h) if at == layer else h) or seen[-1]

    handles = [block.register_forward_hook(hook(at)) for at, block in enumerate(model.layers)]
    logits = model.network(torch.tensor([ids])).logits[0]
    for handle in handles:
        handle.remove()
    return torch.cat(seen), logits


def states(model, text):
    return run(model, model.tokenizer.encode(text), None, None)[0]


def after_a_name(model, names):
    return torch.stack([states(model, f"We talked about {name}")[:, -1] for name in names], 1)


def tokens(model, text, name):
    ids = model.tokenizer.encode(f"{text} {name}")[len(model.tokenizer.encode(text)) :]
    return [token for token in ids if model.tokenizer.decode(token).strip()]


def scores(model, kind, names=NAMES):
    """[layers, positions, names]"""
    table = load(model).lens(TEXT, names, kind=kind).table
    return torch.tensor(table["score"].to_numpy().copy()).view(len(model.layers), -1, len(names))


def test_matching_names_is_its_cosine(model):
    usual = after_a_name(model, matching_names.STOCK).mean(1, keepdim=True)
    own, theirs = states(model, TEXT) - usual, after_a_name(model, NAMES) - usual
    expected = F.cosine_similarity(own[:, :, None], theirs[:, None], dim=-1)
    assert torch.allclose(scores(model, "names").float(), expected, atol=1e-4)


def test_the_jacobian_lens_gives_the_slope_that_a_small_step_shows(model):
    """By finite differences: a step along the direction raises d·h by more than one across it."""
    encoder, layer = jacobian_lens.Encoder(model), 1
    [d] = directions(model, [tokens(model, "We talked about", "France")])
    along = jacobian_lens.Jacobian(encoder).direction(d)[layer]
    across = torch.randn(len(d), generator=torch.Generator().manual_seed(0))
    across = F.normalize(across - (across @ along) * along, dim=0)

    def slope(unit, step=2e-3):
        total = 0.0
        for passage in jacobian_lens.PASSAGES:
            ids = model.tokenizer.encode(passage)[: jacobian_lens.TOKENS]
            where = torch.zeros(len(ids), 1)
            where[jacobian_lens.AVERAGED] = step
            up, down = (run(model, ids, layer, (sign * where * unit).add)[0] for sign in (1, -1))
            total += float(((up - down)[-1] @ d).sum())
        return total

    assert abs(slope(across)) < 0.02 * slope(along)


def test_the_jacobian_lens_scores_by_cosine_and_ends_at_the_unembedding(tiny_model):
    model = tiny_model("llama")
    d = directions(model, [tokens(model, "We talked about", name) for name in NAMES])
    own = states(model, TEXT)[-1] - after_a_name(model, matching_names.STOCK)[-1].mean(0)
    assert torch.allclose(scores(model, "jacobian")[-1].float(), F.normalize(own) @ d.T, atol=1e-4)


def test_patchscopes_is_a_plain_patched_pass(model):
    own, target = states(model, TEXT), model.tokenizer.encode(patchscopes.TARGET)
    firsts = [tokens(model, patchscopes.TARGET, name)[0] for name in NAMES]
    found = scores(model, "patchscopes").float()
    for layer, position in [(0, 2), (2, -1)]:
        place = torch.arange(len(target))[:, None] == len(target) - 2
        _, logits = run(model, target, layer, _put(place, own[layer, position]))
        assert torch.allclose(found[layer, position], logits[-1].log_softmax(-1)[firsts], atol=1e-3)


def _put(place, state):
    return lambda h: torch.where(place, state, h)


@pytest.mark.parametrize("kind", LENSES)
def test_a_names_score_is_the_same_in_any_company_and_is_drawn(tiny_model, kind):
    model = tiny_model("llama")
    assert torch.allclose(scores(model, kind, NAMES[1:]), scores(model, kind)[..., 1:], atol=1e-4)
    reading = load(model).lens(TEXT, NAMES, kind=kind.upper())
    assert ("rank" in reading.table) == (kind in ("logit", "patchscopes"))
    assert len(reading.chart.to_dict()["facet"]["sort"]) == 2


def test_a_name_is_fitted_once_and_the_model_is_left_as_it_was(tiny_model, monkeypatch):
    model, fitted = tiny_model("llama"), []
    model.network.train().requires_grad_(True)
    fit = jacobian_lens.Jacobian.direction
    monkeypatch.setattr(jacobian_lens.Jacobian, "direction", lambda *a: fitted.append(1) or fit(*a))
    with torch.inference_mode():
        first = scores(model, "jacobian")
    with torch.no_grad():
        again = scores(model, "jacobian", [*NAMES, "Peru"])
    assert len(fitted) == 3
    assert torch.allclose(first, again[..., :2], atol=1e-6)
    assert model.network.training
    assert all(w.requires_grad and w.grad is None for w in model.network.parameters())


def test_kinds_as_people_type_them(tiny_model):
    assert kinds_from("Names, logit") == kinds_from(["logit", "names,LOGIT"]) == ["logit", "names"]
    for wrong in ("tuned", [], "", 3, [None]):
        with pytest.raises(InputError, match="kind"):
            diagnose(kind=wrong, model="no/model")
    with pytest.raises(InputError, match="norm=False is for the logit lens"):
        load(tiny_model("llama")).lens(TEXT, NAMES, kind="names", norm=False)


@given(st.integers(0, 1000), st.integers(4, 15))
def test_first_is_the_share_of_all_draws_of_rivals(seed, names):
    row = np.random.default_rng(seed).integers(0, 9, names).astype(float)
    draws = list(combinations(row[1:], min(names, readings.AMONG) - 1))
    expected = np.mean([row[0] > max(draw) for draw in draws])
    assert readings.first(row[None], np.array([0])) == pytest.approx([expected])


def test_a_name_that_always_scores_high_gains_nothing():
    own = np.array([0, 0, 0, 1, 2, 3])
    found = np.eye(4)[own] + np.array([50, 0, 0, 0])
    assert list(readings.first(found, own)) == [1, 1, 1, 0, 0, 0]
    assert list(readings.first(readings.centred(found, own), own)) == [1] * 6


def read(written, shuffled=0.0, bridges=12):
    firsts = {"written": written, "shuffled": shuffled}
    return pd.DataFrame(
        {"chain": b, "bridge_id": b, "reader": "names", "prompt": prompt, "layer": layer}
        | {"chance": 1 / 12, "first": firsts.get(prompt, b % 2 if layer in (2, 3, 4) else 0)}
        for b in range(bridges)
        for layer in range(8)
        for prompt in ("written", "shuffled", "composed")
    )


@pytest.mark.parametrize(
    ("rows", "sees"),
    [(read(0.9), True), (read(0.4), False), (read(0.9, 0.5), False), (read(1, bridges=7), False)],
)
def test_a_reader_must_find_written_names_and_no_others(rows, sees):
    assert calibration.accuracy(rows)["blind"].eq(not sees).all()
    assert list(calibration.seen(rows)["bridge_seen"]) == [False, True] * 6 * sees
