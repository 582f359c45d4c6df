import copy
import math

import pytest
import torch

from compositional.experiments.seq2seq.subnetworks import subnetwork
from compositional.methods import masks
from compositional.methods.masks import (
    INITIAL_THETA,
    Mask,
    Probing,
    expected_l0,
    find_mask,
    hard_concrete,
    mask_trainer,
    stopping_rule,
)
from compositional.models.seq2seq.batches import pack_pairs
from compositional.models.seq2seq.evaluation import exact_match


@pytest.mark.parametrize("theta", [-2.0, 0.0, INITIAL_THETA])
def test_the_penalty_is_the_chance_that_a_gate_is_open(theta):
    thetas = torch.full((200_000,), theta)
    gates = hard_concrete(
        thetas, torch.rand(200_000, generator=torch.Generator().manual_seed(0)).logit()
    )
    assert (gates.min(), gates.max()) == (0, 1)
    assert (gates > 0).float().mean() == pytest.approx(float(expected_l0(thetas)), abs=0.005)


def test_the_objective_has_the_gradient_of_the_papers_loss(trained, reversals, cpu):
    generator = torch.Generator().manual_seed(0)
    weights = trained.matrices()
    theta = {name: torch.randn(w.shape, generator=generator) for name, w in weights.items()}
    noise = {name: torch.randn(w.shape, generator=generator) for name, w in weights.items()}
    gated, chances_open = {}, []
    for name, weight in weights.items():
        s = torch.sigmoid((noise[name] + theta[name].requires_grad_()) * 3 / 2)
        gated[name] = weight * (1.2 * s - 0.1).clamp(0, 1)
        chances_open.append(torch.sigmoid(theta[name] - 2 / 3 * math.log(0.1 / 1.1)).mean())
    ids = trained.tokenized(reversals[:8])
    batch = pack_pairs(*zip(*ids, strict=True), cpu.device)
    logits = torch.func.functional_call(trained, gated, batch)
    loss = torch.nn.functional.cross_entropy(logits, batch.labels)
    loss += 30 * sum(chances_open) / len(chances_open)
    expected = torch.autograd.grad(loss, list(theta.values()))

    mask_trainer(trained, theta, noise, Probing(1, 8, rate=0.1, penalty=30), cpu).gradients(ids)
    torch.testing.assert_close([values.grad for values in theta.values()], list(expected))


@pytest.mark.parametrize("momentum", [0.0, 0.9])
def test_two_steps_follow_adams_formula(trained, reversals, cpu, momentum):
    weights = trained.matrices()
    theta = {name: torch.zeros_like(w, requires_grad=True) for name, w in weights.items()}
    noise = {name: torch.zeros_like(w) for name, w in weights.items()}
    descent = mask_trainer(trained, theta, noise, Probing(2, 8, 0.2, momentum=momentum), cpu)
    values = next(iter(theta.values()))
    expected = mean = square = torch.zeros_like(values)
    for step in (1, 2):
        descent.step(trained.tokenized(reversals[8 * step : 8 * step + 8]))
        mean = momentum * mean + (1 - momentum) * values.grad
        square = 0.999 * square + 0.001 * values.grad**2
        spread = (square / (1 - 0.999**step)).sqrt() + 1e-8
        expected = expected - 0.2 * mean / (1 - momentum**step) / spread
    torch.testing.assert_close(values.detach(), expected)


def test_each_step_and_matrix_has_its_own_logistic_noise(trained, reversals, cpu, monkeypatch):
    seen = []

    def watched(theta, noise):
        seen.append(noise.flatten().clone())
        return hard_concrete(theta, noise)

    monkeypatch.setattr(masks, "hard_concrete", watched)
    find_mask(trained, reversals[:3], {}, Probing(3, 8, rate=0.1, patience=None), 0, cpu)
    assert len({tuple(noise[:4].tolist()) for noise in seen}) == 3 * len(trained.matrices())
    assert torch.cat(seen).std() == pytest.approx(math.pi / math.sqrt(3), abs=0.05)


def test_a_mask_covers_attention_and_feed_forward_matrices_alone(transformer):
    width, inner = transformer.size.width, transformer.size.feed_forward
    expected = 3 * (3 * 4 * width**2 + 2 * 2 * width * inner)
    assert sum(weight.numel() for weight in transformer.matrices().values()) == expected


def test_a_mask_prunes_inside_its_context_and_always_restores(transformer):
    before = transformer.fingerprint()
    mask = Mask({name: weight > 0 for name, weight in transformer.matrices().items()})
    assert mask.kept == pytest.approx(0.5, abs=0.02)

    def fail_inside():
        with mask.applied(transformer):
            assert all(
                weight.min() == 0 < weight.max() for weight in transformer.matrices().values()
            )
            raise KeyError

    with pytest.raises(KeyError):
        fail_inside()
    assert transformer.fingerprint() == before


def test_the_stopping_rule():
    rows = [(0, 0.99, 0.4), (1, 0.97, 0.8), (2, 0.94, 0.8), (3, 0.93, 0.95), (4, 0.95, 0.7)]
    history = [dict(zip(("step", "dev", "gen"), row, strict=True)) for row in rows]
    for tolerance, step in {0.05: 2, 0.10: 3, 0.0: 0}.items():
        assert stopping_rule(history, Probing(4, 1, 1.0, tolerance=tolerance))["step"] == step
    assert stopping_rule(history, Probing(4, 1, 1.0, patience=None))["step"] == 4


def test_a_mask_prunes_the_weights_that_break_a_model(trained, reversals, cpu):
    broken = copy.deepcopy(trained)
    name = "decoder.0.feed_forward.block.down.weight"
    broken.matrices()[name][:6, :6] = 8.0
    before = broken.fingerprint()
    validation = {"dev": reversals[:100], "gen": reversals[100:200]}
    settings = Probing(steps=160, batch_size=32, rate=0.1, penalty=0.1, check_every=20)
    mask = find_mask(broken, reversals[300:], validation, settings, 0, cpu)
    assert broken.fingerprint() == before
    assert exact_match(broken, reversals[200:300]).float().mean() < 0.3
    with mask.applied(broken):
        assert exact_match(broken, reversals[200:300]).float().mean() > 0.7
        [chosen] = [check for check in mask.history if check["step"] == mask.step]
        assert exact_match(broken, validation["gen"]).double().mean() == chosen["gen"]
    assert mask.keep[name][:6, :6].float().mean() < mask.kept - 0.2


def test_training_stops_when_pruning_has_ruined_the_model(trained, reversals, cpu):
    validation = {"dev": reversals[:50], "gen": reversals[50:100]}
    settings = Probing(500, 8, rate=1.0, penalty=1e4, check_every=5, patience=2)
    mask = find_mask(trained, reversals, validation, settings, 0, cpu)
    assert [check["step"] for check in mask.history] == [0, 5, 10]
    assert (mask.step, mask.kept) == (0, 1.0)


@pytest.mark.parametrize(("patience", "step"), [(None, 13), (9, 6)])
def test_a_resumed_search_finds_the_same_mask(
    trained, reversals, cpu, interrupt, monkeypatch, patience, step
):
    # The rule takes a pruned mask from before the interruption, which only the checkpoint holds.
    if patience:
        monkeypatch.setattr(masks, "stopping_rule", lambda history, _: history[:3][-1])
    validation = {"dev": reversals[:30], "gen": reversals[30:60]}
    settings = Probing(13, 8, rate=0.4, check_every=3, patience=patience)
    unbroken = find_mask(trained, reversals, validation, settings, 0, cpu)
    saves = interrupt(3)
    with pytest.raises(KeyboardInterrupt):
        subnetwork(trained, reversals, validation, settings, 0, cpu)
    resumed = subnetwork(trained, reversals, validation, settings, 0, cpu)
    assert len(saves) == 5
    assert (resumed.step, resumed.history) == (step, unbroken.history)
    assert resumed.kept < 1
    assert all(resumed.keep[name].equal(keep) for name, keep in unbroken.keep.items())
