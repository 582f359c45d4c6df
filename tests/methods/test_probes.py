import torch

from compositional.methods.probes import classify, probe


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
    assert classify(x[:300], classes[:300], x[300:]).equal(classes[300:])
