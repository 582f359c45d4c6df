import random

import numpy as np
import pandas as pd
import pytest
import torch

from compositional import Study, diagnose, load, read_chains, repair
from compositional.core.modes import usual_modes
from compositional.experiments.twohop import repair as experiment

TEXT, GUIDE = "The author of Emma is", "The author of Dune is"


def generators():
    _, keys, position, *_ = np.random.get_state()
    return torch.get_rng_state().tolist(), keys.tolist(), position, random.getstate()


def test_the_generators_are_left_as_they_were_even_by_a_failure():
    @usual_modes()
    def fail():
        torch.manual_seed(1), np.random.seed(1), random.seed(1)
        raise KeyboardInterrupt

    before = generators()
    with pytest.raises(KeyboardInterrupt):
        fail()
    assert generators() == before


def test_our_own_autocast_sees_each_step_of_training_inside_the_callers():
    layer, found = torch.nn.Linear(2, 1), []
    with torch.autocast("cpu"), usual_modes():
        for _ in range(2):
            with torch.autocast("cpu"):
                found.append(layer(torch.ones(2)).item())
            layer.weight.data += 1
    assert found[1] == pytest.approx(found[0] + 2, abs=0.05)


def test_public_calls_give_their_usual_results_in_any_mode(
    scripted, short_fits, file, tmp_path, monkeypatch
):
    """Part II's calls are in test_generalize_and_scrub.py."""
    monkeypatch.setattr(experiment, "FEWEST_OTHER_CHAINS", 0)
    chains = read_chains(file)[:2]

    def results(cache):
        monkeypatch.setenv("COMPOSITIONAL_CACHE", str(tmp_path / cache))
        model = load(scripted)
        return [
            pd.DataFrame(model.edit([(TEXT, GUIDE)], layers=1).update(1).numpy()),
            model.lens(TEXT, "Austen").table,
            model.lens(TEXT, "Austen", kind="jacobian").table,
            model.patch(TEXT, GUIDE, "Austen", sites="attn_out").table,
            model.steer(TEXT, "Austen", layer=1, track="Austen", max_tokens=2).table,
            Study(model, chains).lens(),
            diagnose(chains, model=model).items,
            repair(chains, model=model, method="lora").items,
        ]

    before = generators()
    usual = results("usual")
    assert generators() == before
    with torch.inference_mode(), torch.no_grad(), torch.autocast("cpu"):
        unusual = results("unusual")
        assert torch.is_inference_mode_enabled()
        assert torch.is_autocast_enabled("cpu")
    for ours, right in zip(unusual, usual, strict=True):
        pd.testing.assert_frame_equal(ours, right, check_exact=True)


def test_a_model_made_in_inference_mode_is_used_where_it_is(tiny_model):
    right = load(tiny_model("gpt2")).lens(TEXT, "Austen", kind="jacobian").table
    with torch.inference_mode():
        made = tiny_model("gpt2")
    assert made.unembedding.is_inference()
    model = load(made.network, tokenizer=made.tokenizer)
    assert model.network is made.network
    assert model.network.lm_head.weight is model.decoder.wte.weight
    model.network.config.changed = True  # So that the lens is fitted again.
    pd.testing.assert_frame_equal(model.lens(TEXT, "Austen", kind="jacobian").table, right)
