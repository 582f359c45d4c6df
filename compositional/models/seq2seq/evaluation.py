"""Exact match."""

from collections.abc import Sequence

import torch
from torch import Tensor

from compositional.core.hardware import ran_out
from compositional.data.pairs import Pair
from compositional.models.seq2seq.batches import UNKNOWN, pack_pairs
from compositional.models.seq2seq.transformer import Transformer

BATCH_SIZE = 64
CUDA_BATCH_SIZE = 512  # With fewer, a GPU waits for Python.


@torch.no_grad()
def exact_match(model: Transformer, pairs: Sequence[Pair]) -> Tensor:
    """Whether greedy decoding gives each target exactly: [pair], on the CPU.

    It does if and only if the target's token comes top at every position under teacher
    forcing, so one forward pass is enough.
    """
    size = CUDA_BATCH_SIZE if model.device.type == "cuda" else BATCH_SIZE
    order = sorted(range(len(pairs)), key=lambda index: len(pairs[index][1]))
    by_length = [pairs[index] for index in order]
    mistakes = [
        _mistakes(model, by_length[start : start + size]) for start in range(0, len(pairs), size)
    ]
    correct = torch.zeros(len(pairs), dtype=torch.bool)
    if mistakes:  # They are read back once, so that a GPU's queue never runs dry.
        correct[order] = torch.cat(mistakes).cpu() == 0
    return correct


def _mistakes(model: Transformer, pairs: list[Pair]) -> Tensor:
    """For each pair, its number of wrong tokens. If memory runs out, each half is taken alone."""
    sources = [model.source.encode(source) for source, _ in pairs]
    targets = [model.target.encode(target) for _, target in pairs]
    try:
        batch = pack_pairs(sources, targets, model.device)
        predicted = model(batch).argmax(-1)  # [target token]
        # A target word that training never showed cannot be produced.
        missed = (predicted != batch.labels) | (batch.labels == UNKNOWN)
        counts = missed.new_zeros(batch.size, dtype=torch.float32)
        return counts.index_add_(0, batch.target.sentences, missed.float())
    except RuntimeError as error:
        if not ran_out(error) or len(pairs) == 1:
            raise
    half = len(pairs) // 2
    return torch.cat([_mistakes(model, pairs[:half]), _mistakes(model, pairs[half:])])
