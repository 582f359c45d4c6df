"""Knock-out and the interchange, against what each must do by its definition."""

from contextlib import ExitStack

import pytest
import torch

from compositional.methods.seq2seq_interventions import (
    Prefixes,
    interchanged,
    knocked_out,
    mean_difference,
    sites,
)
from compositional.models.seq2seq.decoding import decode


@pytest.fixture
def pairs(corpus):
    return [(s.english, " ".join(s.japanese.split()[:3])) for s in corpus.train[:9]]


def test_a_choice_is_the_token_that_greedy_decoding_writes_next(trained):
    sources = ["a b c", "f e d c", "b d"]
    outputs = [output.split() for output in decode(trained, sources, 1, 8)]
    pairs = [(source, output[0]) for source, output in zip(sources, outputs, strict=True)]
    assert Prefixes(trained, pairs).choices() == [output[1] for output in outputs]


def test_a_word_is_found_among_the_packed_tokens(transformer, pairs):
    prefixes = Prefixes(transformer, pairs)
    ids = prefixes.batch.source.tokens[prefixes.at_words([1] * len(pairs))].tolist()
    assert transformer.source.decode(ids).split() == [source.split()[1] for source, _ in pairs]


@pytest.mark.parametrize("side", ["encoder", "decoder"])
def test_an_interchange_takes_the_donors_value_along_one_direction_only(transformer, pairs, side):
    prefixes = Prefixes(transformer, pairs)
    tokens = prefixes.last if side == "decoder" else prefixes.at_words([1] * len(pairs))
    site = sites(transformer, side)[1]
    before = prefixes.states([site], tokens)
    [d] = mean_difference(before[:, :4], before[:, 4:])
    donors = before[0].roll(1, dims=0)
    with interchanged(site, tokens, d, donors):
        [after] = prefixes.states([site], tokens)
    assert not torch.allclose(after, before[0], atol=1e-3)
    torch.testing.assert_close(after @ d, donors @ d)
    others = torch.eye(len(d)) - torch.outer(d, d)
    torch.testing.assert_close(after @ others, before[0] @ others)
    assert torch.equal(prefixes.states([site], tokens), before)


def test_a_word_that_both_sides_cannot_attend_to_has_no_effect(transformer, pairs):
    def logits(first_word, *sides):
        changed = [(f"{first_word} {source.partition(' ')[2]}", own) for source, own in pairs]
        prefixes = Prefixes(transformer, changed)
        hidden = prefixes.batch.source.positions == 1
        with ExitStack() as changes:
            for side in sides:
                changes.enter_context(knocked_out(transformer, side, hidden))
            return transformer(prefixes.batch)

    both = ("encoder", "decoder")
    torch.testing.assert_close(logits("The", *both), logits("A", *both))
    for side in both:  # The other side still lets it through.
        assert not torch.allclose(logits("The", side), logits("A", side), atol=1e-3)
