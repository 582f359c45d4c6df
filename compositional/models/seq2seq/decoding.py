"""Beam search. With a beam of one it is greedy decoding."""

from collections.abc import Sequence

import torch

from compositional.models.seq2seq.batches import END, START, Ids, pack_rows
from compositional.models.seq2seq.transformer import Transformer

BATCH_SIZE = 16


@torch.no_grad()
def decode(model: Transformer, sentences: Sequence[str], beam: int, max_tokens: int) -> list[str]:
    """For each source, the likeliest output that the search finds, with no length penalty."""
    outputs = []
    for start in range(0, len(sentences), BATCH_SIZE):
        sources = [model.source.encode(line) for line in sentences[start : start + BATCH_SIZE]]
        outputs += [model.target.decode(ids) for ids in _search(model, sources, beam, max_tokens)]
    return outputs


def _search(model: Transformer, sources: list[Ids], beam: int, max_tokens: int) -> list[Ids]:
    memories = model.encode(pack_rows(sources, model.device)).split([len(s) for s in sources])
    # Each source's hypotheses, as (log-probability, tokens), best first.
    beams: list[list[tuple[float, Ids]]] = [[(0.0, [START])] for _ in sources]
    for length in range(1, max_tokens + 1):
        # A longer hypothesis is never likelier, so a search is over once its best one has ended.
        live = [
            (at, score, ids)
            for at, hypotheses in enumerate(beams)
            for score, ids in hypotheses
            if END not in (ids[-1], hypotheses[0][1][-1])
        ]
        if not live:
            break
        owners, _, prefixes = zip(*live, strict=True)
        source = pack_rows([sources[at] for at in owners], model.device)
        memory = torch.cat([memories[at] for at in owners])
        logits = model.decode(pack_rows(prefixes, model.device), source, memory)
        gains, tokens = logits[length - 1 :: length].log_softmax(-1).topk(beam)
        beams = [[each for each in hypotheses if each[1][-1] == END] for hypotheses in beams]
        for (at, score, ids), more, last in zip(live, gains.tolist(), tokens.tolist(), strict=True):
            beams[at] += [(score + g, [*ids, token]) for g, token in zip(more, last, strict=True)]
        beams = [sorted(hypotheses, reverse=True)[:beam] for hypotheses in beams]
    return [[token for token in hypotheses[0][1][1:] if token != END] for hypotheses in beams]
