"""Exact match."""

from collections.abc import Sequence

import torch
from torch import Tensor

from compositional.seq2seq.data.pairs import Pair
from compositional.seq2seq.model.batches import UNKNOWN, pack_pairs
from compositional.seq2seq.model.transformer import Transformer

BATCH_SIZE = 64


@torch.no_grad()
def exact_match(model: Transformer, pairs: Sequence[Pair]) -> Tensor:
    """Whether greedy decoding gives each target exactly.

    It does if and only if the target's token comes top at every position under teacher
    forcing, so one forward pass is enough.
    """
    correct = torch.zeros(len(pairs), dtype=torch.bool)
    order = sorted(range(len(pairs)), key=lambda index: len(pairs[index][1]))
    for start in range(0, len(order), BATCH_SIZE):
        chosen = order[start : start + BATCH_SIZE]
        sources = [model.source.encode(pairs[index][0]) for index in chosen]
        targets = [model.target.encode(pairs[index][1]) for index in chosen]
        batch = pack_pairs(sources, targets, model.device)
        # A target word that training never showed cannot be produced.
        missed = (model(batch).argmax(-1) != batch.labels) | (batch.labels == UNKNOWN)
        wrong = batch.target.sentences[missed]
        correct[chosen] = torch.bincount(wrong.cpu(), minlength=batch.size) == 0
    return correct
