"""A *lens* says how strongly a state of the residual stream holds each of some names.

The four lenses are of two sorts. `LogitLens` and `Patchscope` turn the state into logits over the
vocabulary, and follow each name's first token. `JacobianLens` and `MatchingNames` have a direction
for each name at each layer, and measure how nearly the state points that way. Only the second sort
gives a direction to steer along.

A lens may be blind in some layers. Before you trust a low score, run a positive control: check that
it can read a name that the prompt spells out, at that layer of that model.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from compositional.models.pretrained.batching import in_batches
from compositional.models.pretrained.model import Model
from compositional.models.pretrained.prefix_tree import PrefixTree
from compositional.models.pretrained.scoring import Ids


class Lens(ABC):
    @abstractmethod
    def scores(self, states: Tensor, layer: int) -> Tensor:
        """From one layer's states, [row, width], to [row, name]. Higher is stronger."""


class TokenLens(Lens):
    """A name's score is the logit of its first token, so it compares names within one row."""

    def __init__(self, first_tokens: list[int]) -> None:
        self.first_tokens = first_tokens

    @abstractmethod
    def logits(self, states: Tensor, layer: int, tokens: list[int] | None = None) -> Tensor:
        """From one layer's states, [row, width], to [row, token]. By default, for every token."""

    def scores(self, states: Tensor, layer: int) -> Tensor:
        return self.logits(states, layer, self.first_tokens)


class DirectionLens(Lens):
    """A name's score is the cosine between its direction and the state, less the usual state."""

    def __init__(self, *, directions: Tensor, usual: Tensor) -> None:
        self.directions = directions  # [layer, name, width], of unit length.
        self.usual = usual  # [layer, width]

    def scores(self, states: Tensor, layer: int) -> Tensor:
        centred = states.float() - self.usual[layer]
        return F.normalize(centred, dim=-1) @ self.directions[layer].T


def last_states(model: Model, texts: Sequence[Ids]) -> Tensor:
    """The residual stream at each text's last token: [layer, text, width], in fp32."""

    def read(tree: PrefixTree, batch: list[Ids]) -> Tensor:
        last_nodes = [tree.add(ids)[-1] for ids in batch]
        return tree.read("resid_post", last_nodes).float()

    return torch.cat(list(in_batches(model, texts, PrefixTree.add, read)), dim=1)
