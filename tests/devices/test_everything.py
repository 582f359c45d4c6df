"""Every command and public call on a GPU: a pretend one, and a real one where there is one."""

import copy
import json
from dataclasses import replace
from importlib.util import find_spec

import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

from compositional import (
    InputError,
    Run,
    Study,
    expected_l0,
    generalize,
    hard_concrete,
    leace,
    load,
    repair,
    world,
)
from compositional.cli import app
from compositional.core.hardware import choose
from compositional.data.pairs.concepts import concepts
from compositional.data.pairs.datasets import datasets
from compositional.experiments.seq2seq import settings, trials
from compositional.experiments.twohop import settings as twohop_settings
from compositional.experiments.world.examiner import Examiner
from compositional.models import planted
from compositional.models.seq2seq.transformer import Architecture
from compositional.models.training import Training, train, untrained
from compositional.papers.kumon2025 import evidence
from tests.fixtures.labelled import labelled_texts

TEXT, GUIDE = "The country of the author of Misery is", "The country of Stephen King is"
REPORTS = pytest.mark.skipif(not find_spec("vl_convert"), reason="a report needs vl-convert")


def command(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def test_each_method_agrees_with_the_cpu(composer, short_fits, device, tool):
    rows = tool("gpu.agreement").compared(choose(), "float32", {"composer": composer})
    assert len(rows) == 24
    assert [row for row in rows if not row.passed] == []


def test_a_world_is_trained_and_checked(short_fits, device, monkeypatch):
    """The associator's check has a probe and a swap. After two steps it must fail."""
    short = replace(planted.MECHANISMS["associator"], steps=2)
    monkeypatch.setitem(planted.MECHANISMS, "associator", short)
    monkeypatch.setattr(Examiner, "sample", lambda self, split, _=0: self.world.paths(split)[::60])
    monkeypatch.setattr(Examiner, "knows_facts", lambda _: [True])
    with pytest.raises(InputError, match="fails its own check"):
        world("associator")


# A learned position embedding, capped scores with a window, and two kinds of rotary angle.
@pytest.mark.parametrize("family", ["gpt2", "gemma2", "gemma3_text"])
def test_a_family_gives_the_cpus_patches(tiny_model, family, device):
    model = tiny_model(family)
    there, here = (load(model, device=where) for where in (device, "cpu"))
    assert there.network.device.type == device
    found, expected = (each.patch(TEXT, GUIDE, "a", positions=-1).table for each in (there, here))
    pd.testing.assert_frame_equal(found, expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_the_calls_on_one_prompt(scripted, device, dtype, tmp_path):
    model = load(scripted, dtype=dtype)
    assert (model.network.device.type, str(model.network.dtype)) == (device, f"torch.{dtype}")
    before = model.lens(TEXT, ["King"]).table["score"]
    assert len(model.steer(TEXT, "King", "Oz", layer=1, track=["a"], max_tokens=2).table) == 2
    edit = model.edit([(TEXT, GUIDE), (GUIDE, TEXT)], layers=[1, 2], prefixes=["Also:"])
    with edit.applied(model):
        assert not model.lens(TEXT, ["King"]).table["score"].equals(before)
        assert model.ask(TEXT, max_tokens=2)
    assert len(edit.table) == 2
    assert edit.update(1).any()
    edit.save(tmp_path / "adapter")
    assert (tmp_path / "adapter" / "adapter_model.safetensors").exists()


def test_the_calls_on_heads_give_the_cpus_results(tiny_model, device):
    def tables(model):
        calls = [
            model.attention(TEXT),
            model.patch(TEXT, GUIDE, "a", versus="b", sites="head_out", positions=-1),
            model.attribute(TEXT, GUIDE, "a", exact=1),
            model.knock_out(TEXT, "a", source=1, window=2),
        ]
        [states] = model.activations(TEXT, site="head_out", layers=2)
        return [pd.DataFrame(states[0].numpy()), *(call.table for call in calls)]

    there, here = (load(tiny_model("llama"), device=where) for where in (device, "cpu"))
    for found, expected in zip(tables(there), tables(here), strict=True):
        assert_same_tables(found, expected)


def test_an_eraser_gives_the_cpus_table(tiny_model, device, tmp_path):
    texts, labels = labelled_texts(40)
    given = [[kind == "link" for kind in kinds] for kinds in labels]
    there, here = (load(tiny_model("llama"), device=where) for where in (device, "cpu"))
    found, expected = (
        each.erase(texts, labels, given=given, layers=[0, 2], test=[(TEXT, "a"), (TEXT, "a", "b")])
        for each in (there, here)
    )
    assert_same_tables(found.table, expected.table)
    found.save(tmp_path / "eraser")
    with there.load_eraser(tmp_path / "eraser").applied(there), found.applied(here):
        assert_same_tables(there.lens(TEXT, "King").table, here.lens(TEXT, "King").table)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_a_subnetwork_is_found_and_applied(tiny_model, device, dtype, tmp_path):
    model = load(tiny_model("llama"), device=device, dtype=dtype)
    pairs = [(f"{TEXT} {number}", "a") for number in range(5)]
    before = model.lens(TEXT, "King").table["score"]
    model.subnetwork(pairs, keep=pairs, steps=12, penalty=1e3).save(tmp_path / "mask")
    with model.load_subnetwork(tmp_path / "mask").applied(model):
        assert not model.lens(TEXT, "King").table["score"].equals(before)


def assert_same_tables(found, expected):
    assert len(expected)
    pd.testing.assert_frame_equal(found, expected, rtol=1e-2, atol=1e-3)


def test_a_study_gives_the_cpus_tables(scripted, chains, device, monkeypatch):
    monkeypatch.setattr(Study, "steady", Study.cases)  # Only one prompt variant is scripted.
    small = replace(
        twohop_settings.settings_for(),
        items=2,
        tried_layers=1,
        layer_step=2,
        injection_scales=(2.0,),
    )
    there, here = (
        Study(chains=chains[:40], scale=small, device=where, dtype="float32")
        for where in (device, "cpu")
    )
    assert there.hardware.device.type == device
    for method in (Study.intervention, Study.intervention_as_released, Study.locating):
        assert_same_tables(method(there), method(here))
    # The random model's top tokens are nearly tied, so its outputs are left out.
    scores = ["method", "test", "probability", "leakage"]
    assert_same_tables(there.repairs()[scores], here.repairs()[scores])


def test_a_repair_from_the_cache_is_the_one_that_was_fitted(scripted, short_fits, file, device):
    model, logits = load(dtype="float32"), []
    tokens = torch.tensor([model.tokenizer.encode(TEXT)]).to(device)
    for _ in ("fitted", "cached"):
        with repair(file, model=model, label_free=True).applied():
            logits.append(model.network(tokens).logits.cpu())
    torch.testing.assert_close(*logits)
    assert not torch.allclose(logits[0], model.network(tokens).logits.cpu())


@REPORTS
@pytest.mark.parametrize("name", ["diagnose", "repair"])
def test_the_commands_of_part_one(scripted, short_fits, file, device, tmp_path, name):
    command(name, file, "--out", tmp_path / "out", "--dtype", "float32", "--device", device)
    assert "GPU" in (page := (tmp_path / "out" / "report.html").read_text()) or "NVIDIA" in page


@pytest.fixture
def small(tiny, monkeypatch):
    found = replace(tiny, decoded=1)
    monkeypatch.setitem(settings._SETTINGS, "quick", found)
    return found


@pytest.mark.parametrize(("name", "dtype"), [("generalize", "float16"), ("scrub", "auto")])
def test_the_commands_of_part_two(small, device, tmp_path, name, dtype):
    out = tmp_path / "out"
    command(name, "--task", "mt", "--scale", "quick", "--dtype", dtype, "--out", out)
    hardware = json.loads((out / f"{name}.json").read_text())["hardware"]
    assert hardware == str(choose(device, dtype))


def test_a_run_and_the_functions(small, corpus, device, tmp_path):
    generalize("sp", scale=small).runs["sp", "pp-iobj"].save(tmp_path / "run")
    run, pairs = (
        Run.load(tmp_path / "run"),
        [(s.english, s.logical_form) for s in corpus.train[:30]],
    )
    assert run.model.device.type == device
    sentences = [source for source, _ in pairs]
    labels = [[word == "the" for word in line.split()] for line in sentences]
    erasers = run.fit_erasers(sentences, labels, "subnetwork")
    assert max(erasers.residuals) < 1e-4
    assert run.accuracy(pairs, "subnetwork", erasers).n == 30
    assert max(run.fit_erasers(sentences, labels, erasure="conditional").residuals) < 1e-4
    assert len(run.states(sentences, erasers=erasers)) == 2
    with torch.no_grad():
        run.model.head.bias[2] = 1e3  # The end token: an untrained model would go on and on.
    assert run.output(sentences[0], erasers=erasers, beam=2) == ""
    x = torch.randn(50, 4).to(device)
    assert hard_concrete(x, x).device == expected_l0(x).device == x.device
    if device == "cuda":
        assert leace(x.double(), x[:, :1] > 0)(x.double()).device == x.device


@pytest.mark.parametrize("name", ["erasers", "words", "weights", "errors"])
def test_an_experiment_with_code_of_its_own_gives_the_cpus_table(small, device, name, monkeypatch):
    """Both get the CPU's model and mask, since each device draws its own noise in training."""
    monkeypatch.setattr("compositional.methods.probes.STEPS", 2)
    for function in ("base_model", "subnetwork"):
        monkeypatch.setattr(trials, function, trained_on_the_cpu(getattr(trials, function)))
    tables = []
    for where in (device, "cpu"):
        hardware = choose(where, "float32")
        [trial] = trials.make_trials(small, hardware, task="mt", pattern="pp-iobj")
        tables.append(evidence.EXPERIMENTS[name].rows(trial))
    # These rest on dropout's noise, or on a probe's random start.
    found, expected = (table.drop(columns="mlp", errors="ignore") for table in tables)
    if name == "erasers":
        found, expected = (table[~table["dropout"].astype(bool)] for table in (found, expected))
    assert_same_tables(found, expected)


def trained_on_the_cpu(train_it):
    def on_the_cpu(*arguments, **options):
        first, *rest, hardware = arguments
        if isinstance(first, torch.nn.Module):
            first = copy.deepcopy(first).to("cpu")
        result = train_it(first, *rest, choose("cpu", "float32"), **options)
        return result.to(hardware.device) if isinstance(result, torch.nn.Module) else result

    return on_the_cpu


@pytest.mark.skipif(not find_spec("distributed"), reason="the grid needs Dask")
def test_the_steps_of_a_grid(small, device):
    from compositional.experiments.grid import steps

    [data, *_] = datasets("mt", None, small)
    concept = concepts(data.pattern, None, small)[:1]
    plan = steps.plan(data, concept, small, seed=0, device="auto", dtype="auto")
    run = plan.subnetwork(plan.model())
    assert run.model.device.type == "cpu"  # It travels to other workers.
    assert {step(run)["hardware"] for step in plan.scores} == {str(choose(device))}


def test_dropout_follows_the_seed_and_leaves_the_global_generator(corpus, device):
    pairs, found = [(s.english, s.japanese) for s in corpus.train[:1]] * 8, []
    torch.manual_seed(7)
    expected = torch.rand(3, device=device).tolist()
    torch.manual_seed(7)
    for seed in (0, 0, 1):
        model = untrained(pairs, Architecture(32, 32, layers=1, dropout=0.3), 0).to(device)
        train(model, pairs, Training(5, 8, 1e-3, 1, 1), seed, choose(device, "float32"))
        found.append(model.head.weight.detach().cpu())
    assert 100 * (found[0] - found[1]).norm() < (found[0] - found[2]).norm()
    assert torch.initial_seed() == 7
    assert torch.rand(3, device=device).tolist() == expected


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_two_jobs_share_a_real_gpu(small):
    torch.set_num_threads(2)
    try:
        runs = generalize(scale=small, device="cuda").runs
    finally:
        torch.set_num_threads(1)
    assert [run.model.device.type for run in runs.values()] == ["cuda"] * 4
