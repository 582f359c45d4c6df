"""What the editors that learn by gradient are taught, and their two losses."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from compositional.models.pretrained.encoding import Prompt


class Lesson(NamedTuple):
    """A prompt, and the tokens that should follow it."""

    prompt: Prompt
    answer: tuple[int, ...]

    @property
    def ids(self) -> tuple[int, ...]:
        """What the model reads to be scored on every token of the answer."""
        return (*self.prompt.ids, *self.answer[:-1])


def surprisal(logits: Tensor, lessons: Sequence[Lesson]) -> Tensor:
    """Each lesson's mean over its answer's tokens, from a row of logits for each of those."""
    tokens = torch.tensor([t for lesson in lessons for t in lesson.answer], device=logits.device)
    losses = F.cross_entropy(logits, tokens, reduction="none")
    return torch.stack([own.mean() for own in losses.split([len(x.answer) for x in lessons])])


def divergence(before: Tensor, after: Tensor) -> Tensor:
    """KL(before ‖ after) for each row of logits, in nats."""
    before, after = before.log_softmax(-1), after.log_softmax(-1)
    return (before.exp() * (before - after)).sum(-1)
