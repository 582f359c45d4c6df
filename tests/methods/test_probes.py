import pytest
import torch

from compositional.methods.probes import classify, probe


def test_the_probe_scores_a_known_signal():
    generator = torch.Generator().manual_seed(0)
    x, noise = torch.randn(2, 20_000, 4, generator=generator).double()
    assert probe(x, x + noise) == pytest.approx(0.5, abs=0.02)
    assert probe(x, noise) == pytest.approx(0.0, abs=0.01)
    wide = torch.randn(600, 257, generator=generator).double()
    assert probe(wide[:, 1:], wide[:, :1]) == pytest.approx(0.0, abs=0.03)


def test_only_the_mlp_reads_an_exclusive_or():
    x = torch.randn(2000, 8, generator=torch.Generator().manual_seed(0)).double()
    labels = (x[:, :1] > 0) ^ (x[:, 1:2] > 0)
    assert abs(probe(x, labels)) < 0.02
    assert probe(x, labels, linear=False) > 0.5
    assert probe(x, labels.flip(0), linear=False) < 0.02


def test_the_word_probe_looks_past_a_loud_direction():
    generator = torch.Generator().manual_seed(0)
    classes = torch.tensor([3, 7, 11]).repeat(200)
    x = torch.randn(600, 2, generator=generator).double() * torch.tensor([0.3, 30.0])
    x[:, 0] += classes
    assert classify(x[:300], classes[:300], unseen=x[300:]).equal(classes[300:])
