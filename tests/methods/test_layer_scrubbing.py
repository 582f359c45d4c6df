"""Scrubbing a pretrained model, against plain hooks and the authors' library."""

import numpy as np
import pytest
import torch

from compositional.methods.common.moments import Moments
from compositional.methods.conditional_leace import leace_given
from compositional.methods.layer_scrubbing import LabelledTokens, fit_layer_erasers
from compositional.methods.probes import probe_accuracy
from compositional.models.pretrained import layerwise
from compositional.models.pretrained.prefix_tree import PrefixTree
from tests.fixtures.hooks import plain_logits
from tests.fixtures.labelled import hooked, librarys_erasers, plain_states


def close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=2e-3, rtol=1e-3)


def random_tokens(count):
    rng = np.random.default_rng(0)
    ids = [rng.integers(4, 600, size=rng.integers(8, 20)).tolist() for _ in range(count)]
    classes = np.concatenate(ids) % 3
    return LabelledTokens(ids, classes, given=np.zeros_like(classes))


def test_each_family_has_the_librarys_erasers_in_every_kind_of_pass(
    model_of_each_family, monkeypatch
):
    monkeypatch.setattr(layerwise, "CPU_TOKENS", 150)
    monkeypatch.setattr(layerwise, "IN_MEMORY", 1000)  # So the states wait on the disk.
    model, texts = model_of_each_family, random_tokens(20)
    classes = [[token % 3 for token in ids[1:]] for ids in texts.ids]
    new = list(range(20, 32))
    intact = plain_logits(model, new)
    with hooked(model, librarys_erasers(model, texts.ids, classes, [0, 2, 3])):
        expected = plain_logits(model, new)
    assert (expected - intact).abs().max() > 0.05

    with fit_layer_erasers(model, texts, [0, 2, 3]).applied(model):
        close(plain_logits(model, new), expected)
        tree = PrefixTree(model)
        nodes = tree.add(new)
        tree.run()
        close(tree.logits(nodes), expected)

        padded = torch.tensor([[0, 0, *new[:6]], new[:8]])
        generated = model.network.generate(
            padded,
            attention_mask=(padded > 0).long(),
            max_new_tokens=3,
            min_new_tokens=3,
            do_sample=False,
            output_logits=True,
            return_dict_in_generate=True,
        )
        whole = plain_logits(model, generated.sequences[0, 2:-1].tolist())
        close(torch.stack(generated.logits)[:, 0], whole[-3:])

        cache = model.network(torch.tensor([new[:5]]), use_cache=True).past_key_values
        close(model.network(torch.tensor([new[5:]]), cache=cache).logits[0], expected[5:])
    assert plain_logits(model, new).equal(intact)


def test_the_first_token_is_found_after_padding_with_no_positions(model):
    new = list(range(20, 28))
    with fit_layer_erasers(model, random_tokens(20), [0, 1]).applied(model):
        padded = torch.tensor([[0, 0, 0, *new]])
        logits = model.network(padded, attention_mask=(padded > 0).long()).logits
        close(logits[0, 3:], plain_logits(model, new))


def test_an_outsized_first_token_changes_no_eraser_and_is_left_alone(model):
    texts = random_tokens(20)

    def enlarge(_block, _args, kwargs, x):
        return torch.where(kwargs["position_ids"][..., None] == 0, 1e4 * x, x)

    usual = fit_layer_erasers(model, texts, [1]).by_layer[1].projections[0]
    with model.layers[1].register_forward_hook(enlarge, with_kwargs=True):
        erasers = fit_layer_erasers(model, texts, [1])
    found = erasers.by_layer[1].projections[0]
    close(found.left @ found.right, usual.left @ usual.right)
    before = plain_states(model, texts.ids[0])
    with erasers.applied(model):
        assert plain_states(model, texts.ids[0])[:, 0].equal(before[:, 0])


def test_an_eraser_fitted_inside_another_comes_after_it_and_before_other_hooks(model):
    texts = random_tokens(20)
    others = texts._replace(classes=np.concatenate(texts.ids) % 2)
    model.network(torch.tensor([[5]]), output_hidden_states=True)  # It leaves hooks of its own.
    with (
        fit_layer_erasers(model, texts, [1]).applied(model),
        fit_layer_erasers(model, others, [1]).applied(model),
    ):
        passes = [model.network(torch.tensor([i]), output_hidden_states=True) for i in texts.ids]
    x = torch.cat([each.hidden_states[2][0, 1:] for each in passes])
    odd = torch.tensor([token % 2 == 1 for ids in texts.ids for token in ids[1:]])
    close(x[odd].mean(0), x[~odd].mean(0))


def test_moments_in_batches_are_those_of_a_regression_on_the_cells():
    rng = np.random.default_rng(0)
    cells = rng.integers(3, size=200)
    x, z = 1e6 + rng.normal(size=(200, 4)) + cells[:, None], rng.normal(size=(200, 2))
    moments = Moments(cells=4)
    for rows in (slice(0, 0), slice(0, 7), slice(7, 200)):
        moments.add(*(torch.tensor(each[rows]) for each in (x, z, cells)))
    design, both = np.eye(3)[cells], np.hstack([x, z])
    means = np.linalg.lstsq(design, both)[0]
    expected = np.cov((both - design @ means).T)
    np.testing.assert_allclose(moments.sigma_xx, expected[:4, :4], atol=1e-8)
    np.testing.assert_allclose(moments.sigma_xz, expected[:4, 4:], atol=1e-8)
    np.testing.assert_allclose(moments.x_means, [*means[:, :4], x.mean(0)], rtol=1e-12)


def test_given_classes_keep_their_means_and_what_is_beyond_them_goes():
    generator = torch.Generator().manual_seed(0)
    given = torch.arange(3000) % 2
    label = (torch.rand(3000, generator=generator) < 0.2 + 0.6 * given).long()
    directions = torch.tensor([[3.0, 1, 0, 0], [1, 3, 0, 0]])  # They overlap.
    x = (
        torch.randn(3000, 4, generator=generator)
        + torch.stack([given, label], 1).float() @ directions
    )
    x, z, nowhere = x.double(), label[:, None].double(), torch.zeros_like(given)
    erased = x - leace_given(Moments.of(x, z, given)).change(x, nowhere, nowhere)
    plain = x - leace_given(Moments.of(x, z)).change(x, nowhere, nowhere)
    for fixed in (given == 0, given == 1):
        close(erased[fixed].mean(0), x[fixed].mean(0))
        assert (plain[fixed].mean(0) - x[fixed].mean(0)).norm() > 1
    beyond = z - torch.stack([z[given == 0].mean(0), z[given == 1].mean(0)])[given]
    assert (erased.T @ beyond).norm() < 1e-6 * (x.T @ beyond).norm()
    folds = torch.arange(3000) // 750
    assert probe_accuracy(x, label, given=given, folds=folds) > 0.92
    assert probe_accuracy(erased, label, given=given, folds=folds) == pytest.approx(0.8, abs=0.02)


def test_the_probes_accuracy_is_the_best_possible_for_two_gaussians():
    classes = torch.arange(8000) % 2
    x = torch.randn(8000, 6, generator=torch.Generator().manual_seed(0)).double()
    x[:, 0] += 2 * classes
    x[:, 1] *= 1e5  # An outsized feature, which says nothing.
    found = probe_accuracy(x, classes, given=0 * classes, folds=torch.arange(8000) // 2000)
    assert found == pytest.approx(0.841, abs=0.015)  # Φ(1)


def test_repeated_tokens_do_not_make_the_probe_worse_than_the_majority():
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(200, 100, generator=generator).double().repeat_interleave(10, dim=0)
    classes = (torch.rand(200, generator=generator) < 0.15).long().repeat_interleave(10)
    found = probe_accuracy(x, classes, given=0 * classes, folds=torch.arange(2000) // 500)
    assert found == pytest.approx(1 - classes.double().mean().item(), abs=0.02)
