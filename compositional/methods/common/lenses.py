"""A *reader* says how strongly a residual state holds each of some names.

The four readers are of two sorts. One turns the state into logits over the vocabulary, and follows
each name's first token. The other has a direction for each name at each layer, and measures how
nearly the state points that way. Only the second sort gives a direction to push along.

A reader may be blind in some layers. Before you trust a low score, check that it can read a name
that the prompt spells out, at that layer of that model.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

from compositional.models.pretrained.batching import in_batches
from compositional.models.pretrained.model import Model
from compositional.models.pretrained.prefix_tree import PrefixTree
from compositional.models.pretrained.scoring import Ids


class Reader(Protocol):
    def scores(self, states: Tensor, layer: int) -> Tensor:
        """From one layer's states, [rows, width], to [rows, names]. Higher is stronger."""


@dataclass(frozen=True, eq=False, repr=False)
class TokenLens:
    """A name's score is the logit of its first token, so it compares names within one row."""

    # From one layer's states to the logits of some tokens, or with None, of the whole vocabulary.
    logits: Callable[[Tensor, int, list[int] | None], Tensor]
    tokens: list[int]

    def scores(self, states: Tensor, layer: int) -> Tensor:
        return self.logits(states, layer, self.tokens)


@dataclass(frozen=True, eq=False, repr=False)
class DirectionLens:
    """A name's score is the cosine between its direction and the state, less the usual state."""

    directions: Tensor  # [layers, names, width], of unit length.
    usual: Tensor  # [layers, width]

    def scores(self, states: Tensor, layer: int) -> Tensor:
        return F.normalize(states.float() - self.usual[layer], dim=-1) @ self.directions[layer].T


def last_states(model: Model, texts: Sequence[Ids]) -> Tensor:
    """The residual stream at each text's last token: [layers, texts, width], in fp32."""

    def harvest(forest: PrefixTree, some: list[Ids]) -> Tensor:
        return forest.read("resid_post", [forest.add(ids)[-1] for ids in some]).float()

    return torch.cat(list(in_batches(model, texts, PrefixTree.add, harvest)), dim=1)
