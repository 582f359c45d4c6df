"""Beam search. With a beam of one it is greedy decoding."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from compositional.models.seq2seq.batches import END, START, Ids, pack_rows
from compositional.models.seq2seq.transformer import Transformer

BATCH_SIZE = 16


class Hypothesis(NamedTuple):
    """An output so far. Hypotheses sort by their log-probability."""

    log_probability: float
    ids: Ids

    @property
    def has_ended(self) -> bool:
        return self.ids[-1] == END


@torch.no_grad()
def decode(model: Transformer, sentences: Sequence[str], beam: int, max_tokens: int) -> list[str]:
    """For each source, the likeliest output that the search finds, with no length penalty."""
    outputs = []
    for start in range(0, len(sentences), BATCH_SIZE):
        sources = [model.source.encode(line) for line in sentences[start : start + BATCH_SIZE]]
        for ids in _beam_search(model, sources, beam=beam, max_tokens=max_tokens):
            outputs.append(model.target.decode(ids))
    return outputs


def _beam_search(
    model: Transformer, sources: list[Ids], *, beam: int, max_tokens: int
) -> list[Ids]:
    encoded = model.encode(pack_rows(sources, model.device))
    memories = encoded.split([len(ids) for ids in sources])  # For each source: [token, width]
    beams = [[Hypothesis(0.0, [START])] for _ in sources]  # For each source, best first.
    for length in range(1, max_tokens + 1):
        live = _live(beams)
        if not live:
            break
        prefixes = pack_rows([hypothesis.ids for _, hypothesis in live], model.device)
        source = pack_rows([sources[index] for index, _ in live], model.device)
        memory = torch.cat([memories[index] for index, _ in live])
        logits = model.decode(prefixes, source, memory)  # [hypothesis × length, vocabulary]
        top = logits[length - 1 :: length].log_softmax(-1).topk(beam)  # [hypothesis, beam]
        scores, tokens = top.values.tolist(), top.indices.tolist()

        candidates = [[each for each in hypotheses if each.has_ended] for hypotheses in beams]
        for row, (index, hypothesis) in enumerate(live):
            for score, token in zip(scores[row], tokens[row], strict=True):
                longer = Hypothesis(hypothesis.log_probability + score, [*hypothesis.ids, token])
                candidates[index].append(longer)
        beams = [sorted(hypotheses, reverse=True)[:beam] for hypotheses in candidates]
    best = [hypotheses[0] for hypotheses in beams]
    return [each.ids[1:-1] if each.has_ended else each.ids[1:] for each in best]


def _live(beams: list[list[Hypothesis]]) -> list[tuple[int, Hypothesis]]:
    """The hypotheses to extend, each with its source's index."""
    live = []
    for index, hypotheses in enumerate(beams):
        # A longer hypothesis is never likelier, so a search is over once its best one has ended.
        if not hypotheses[0].has_ended:
            live += [(index, each) for each in hypotheses if not each.has_ended]
    return live
