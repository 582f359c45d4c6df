from dataclasses import replace

import numpy as np
import pytest
import torch

from compositional.data.grammar.corpus import Sizes
from compositional.data.pairs.concepts import concepts
from compositional.methods.leace import Projection
from compositional.methods.probes import probe
from compositional.methods.scrubbing import Encoded, fit_erasers


@pytest.fixture(scope="module")
def labelled(tiny):
    sizes = Sizes(train=1500, dev=1, test=1, gen=1, concepts=300)
    settings = replace(tiny, sizes=sizes, fitted=160, probed=140)
    return {concept.name: concept for concept in concepts("pp-iobj", None, settings)}


def cross_covariance(x, z):
    return np.linalg.norm(np.cov(x.T, z.T)[: x.shape[1], x.shape[1] :])


def test_states_come_in_the_order_of_the_labels(transformer, labelled, hooked):
    sentences = labelled["dependency"].held_out.sentences
    expected = hooked(transformer, sentences)
    assert len(expected) == 6
    for ours, naive in zip(Encoded(transformer, sentences).states(), expected, strict=True):
        torch.testing.assert_close(ours, naive, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["constituency", "dependency_iobjmod"])
def test_the_concept_is_gone_at_every_site_of_a_forward_pass(transformer, labelled, hooked, name):
    concept = labelled[name].fitted
    before = hooked(transformer, concept.sentences)
    erasers = fit_erasers(transformer, concept)
    with erasers.applied(transformer):
        after = hooked(transformer, concept.sentences)
    torch.testing.assert_close(
        list(Encoded(transformer, concept.sentences).states(erasers)), after, atol=1e-3, rtol=0
    )
    for old, new in zip(before, after, strict=True):
        # The forward pass is in fp32, whose rounding leaves about 1e-6.
        assert cross_covariance(new, concept.labels) < 1e-5 * cross_covariance(old, concept.labels)


def test_a_probe_fails_after_erasure_but_not_after_the_control(transformer, labelled):
    concept = labelled["dependency"]

    def readable():
        sites = Encoded(transformer, concept.held_out.sentences).states()
        return [probe(x, concept.held_out.labels) for x in sites]

    assert min(readable()) > 0.1
    with fit_erasers(transformer, concept.fitted).applied(transformer):
        assert max(readable()) < 0.02
    control = concept.fitted.shuffled(0)
    assert control.labels.sum(0).equal(concept.fitted.labels.sum(0))
    with fit_erasers(transformer, control).applied(transformer):
        assert readable()[0] > 0.1


def test_after_an_exception_our_hooks_are_gone_and_the_users_remain(transformer, labelled):
    erasers = fit_erasers(transformer, labelled["dependency"].held_out)
    theirs = transformer.encoder[0].register_forward_hook(lambda *_: None)
    with pytest.raises(KeyError), erasers.applied(transformer):
        raise KeyError
    assert [key for sublayer in transformer.encoder for key in sublayer._forward_hooks] == [
        theirs.id
    ]


def test_an_eraser_that_does_nothing_is_caught(transformer, labelled, monkeypatch):
    monkeypatch.setattr(Projection, "amounts", lambda self, x, *_: 0 * x @ self.right.T)
    with pytest.raises(ArithmeticError, match="site 0"):
        fit_erasers(transformer, labelled["dependency"].held_out)
