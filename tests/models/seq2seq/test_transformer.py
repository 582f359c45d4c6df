import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from compositional.models.seq2seq.batches import pack, pack_pairs, shuffled
from compositional.models.seq2seq.decoding import decode
from compositional.models.seq2seq.evaluation import exact_match


def reference(model, source, target):
    """The same weights in torch's own layers, on one sentence with no padding."""
    size = model.size

    def embed(embedding, ids):
        waves = [
            [
                (math.cos if i % 2 else math.sin)(at / 10_000 ** (2 * (i // 2) / size.width))
                for i in range(size.width)
            ]
            for at in range(len(ids))
        ]
        return embedding.table.weight[ids] * size.width**0.5 + torch.tensor(waves)

    def build(kind, attentions, feed_forward):
        layer = kind(size.width, size.heads, size.feed_forward).eval()
        for name, sublayer in zip(("self_attn", "multihead_attn"), attentions, strict=False):
            theirs, ours = getattr(layer, name), sublayer.block
            parts = (ours.query, ours.key, ours.value)
            theirs.in_proj_weight.data = torch.cat([part.weight for part in parts])
            theirs.in_proj_bias.data = torch.cat([part.bias for part in parts])
            theirs.out_proj = ours.out
        layer.linear1, layer.linear2 = feed_forward.block.up, feed_forward.block.down
        for number, sublayer in enumerate([*attentions, feed_forward], 1):
            setattr(layer, f"norm{number}", sublayer.norm)
        return layer

    memory = embed(model.source_embedding, source)
    for attention, feed_forward in zip(model.encoder[::2], model.encoder[1::2], strict=True):
        memory = build(nn.TransformerEncoderLayer, [attention], feed_forward)(memory)
    x = embed(model.target_embedding, target)
    causal = nn.Transformer.generate_square_subsequent_mask(len(target))
    for ours in model.decoder:
        attentions = [ours.attention, ours.cross_attention]
        x = build(nn.TransformerDecoderLayer, attentions, ours.feed_forward)(x, memory, causal)
    return model.head(x)


def test_a_packed_batch_gives_the_logits_of_torchs_transformer(transformer, corpus):
    sources = [transformer.source.encode(s.english) for s in corpus.train[:12]]
    targets = [transformer.target.encode(s.japanese) for s in corpus.train[:12]]
    batch = pack_pairs(sources, targets, transformer.device)
    assert len(batch.target.cells) < 12
    logits = transformer(batch)
    for index, (source, target) in enumerate(zip(sources, targets, strict=True)):
        own = batch.target.sentences == index
        assert batch.labels[own].tolist() == target[1:]
        torch.testing.assert_close(
            logits[own], reference(transformer, source, target[:-1]), atol=1e-4, rtol=0
        )


@given(st.lists(st.lists(st.integers(4, 99), min_size=1, max_size=70), min_size=1, max_size=30))
def test_packing_loses_nothing(sequences):
    rows = pack(sequences, torch.device("cpu"))
    for index, ids in enumerate(sequences):
        assert rows.tokens[rows.sentences == index].tolist() == ids
        assert rows.positions[rows.sentences == index].tolist() == list(range(len(ids)))
        assert rows.tokens[rows.cells[rows.owners == index]].tolist() == ids
    assert rows.cells.flatten()[rows.places].tolist() == list(range(len(rows.tokens)))


@pytest.mark.parametrize(("count", "size"), [(12, 4), (3, 8)])
def test_an_epoch_shows_each_pair_once(count, size):
    stream = shuffled(count, size, seed=0)
    epoch = [index for _ in range(math.ceil(count / size)) for index in next(stream)]
    assert sorted(epoch) == list(range(count))


def test_exact_match_agrees_with_greedy_decoding(trained, reversals):
    longer = [(f"{s} a b", f"b a {t}") for s, t in reversals[:40]]
    cut_short = [(s, t[:-2]) for s, t in reversals[:20] if len(t) > 2]
    pairs = reversals[:140] + longer + cut_short
    outputs = decode(trained, [source for source, _ in pairs], beam=1, max_tokens=12)
    decoded = [output == target for output, (_, target) in zip(outputs, pairs, strict=True)]
    assert 100 < sum(decoded) < len(pairs) - 20
    assert exact_match(trained, pairs).tolist() == decoded


def test_an_unseen_target_word_is_never_right(trained, monkeypatch):
    def oracle(batch):
        return nn.functional.one_hot(batch.labels, len(trained.target)).float()

    monkeypatch.setattr(trained, "forward", oracle)
    assert exact_match(trained, [("a", "a"), ("a", "z")]).tolist() == [True, False]
