"""The training examples of the editors that learn by gradient, and their two losses."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from compositional.models.pretrained.encoding import Prompt


class Example(NamedTuple):
    """A prompt, and the tokens that should follow it."""

    prompt: Prompt
    answer: tuple[int, ...]

    @property
    def ids(self) -> tuple[int, ...]:
        """What the model reads to be scored on every token of the answer."""
        return (*self.prompt.ids, *self.answer[:-1])


def answer_loss(logits: Tensor, examples: Sequence[Example]) -> Tensor:
    """−log p(answer | prompt), as a mean over the answer's tokens: [example].

    logits: [token, vocabulary], for the tokens of one answer after another.
    """
    tokens = [token for example in examples for token in example.answer]
    losses = F.cross_entropy(logits, torch.tensor(tokens, device=logits.device), reduction="none")
    lengths = [len(example.answer) for example in examples]
    return torch.stack([own.mean() for own in losses.split(lengths)])


def kl_divergence(*, before: Tensor, after: Tensor) -> Tensor:
    """KL(before ‖ after) in nats: [token]. Both are logits: [token, vocabulary]."""
    log_p = before.log_softmax(-1)
    log_q = after.log_softmax(-1)
    return (log_p.exp() * (log_p - log_q)).sum(-1)
