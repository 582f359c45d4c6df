"""Patchscopes (Ghandeharioun et al. 2024): let the model itself say what a state holds.

A *target* prompt shows the model a few names, each followed by itself, and ends in a placeholder
and a colon. The state to be read takes the placeholder's place, at the layer that it came from:

    h_{l, placeholder} ← h_l

The model's next token is then its reading of h_l. Nothing is fitted, but each state costs a forward
pass. The model may work a name out for itself from the state, in the layers that are left, so this
shows that the state is enough to name it, and not that the name was there. After the last layer
none are left, and the lens is blind.

>>> from compositional import load
>>> from compositional.methods.common.lenses import last_states
>>> model = load("HuggingFaceTB/SmolLM2-360M")
>>> encoder = Encoder(model)
>>> states = last_states(model, [encoder.typed("I have read all of Stephen King").ids])
>>> lens = Patchscope(encoder, ["Stephen King", "Leo Tolstoy"])
>>> [[king, tolstoy]] = lens.scores(states[10], layer=10).tolist()
>>> king > tolstoy
True
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from compositional.methods.common.lenses import TokenLens
from compositional.models.pretrained.batching import in_batches
from compositional.models.pretrained.encoding import Encoder
from compositional.models.pretrained.prefix_tree import Change, PrefixTree

TARGET = "Mali: Mali\nAda Lovelace: Ada Lovelace\nBombardier: Bombardier\nthat:"


class Patchscope(TokenLens):
    def __init__(self, encoder: Encoder, names: Sequence[str]) -> None:
        self.model = encoder.model
        self.target = encoder.typed(TARGET)
        super().__init__(first_tokens=[encoder.words(self.target, name)[0] for name in names])

    def logits(self, states: Tensor, layer: int, tokens: list[int] | None = None) -> Tensor:
        """The logits after the target prompt, with each state in turn as its placeholder."""
        placeholder = self.target.last - 1
        patches = [
            Change("resid_post", layer, h, first=placeholder, last=placeholder)
            for h in states.to(self.model.network.dtype)
        ]

        def last_node(tree: PrefixTree, patch: Change) -> int:
            return tree.add(self.target.ids, (patch,))[-1]

        def read(tree: PrefixTree, batch: list[Change]) -> Tensor:
            return tree.logits([last_node(tree, patch) for patch in batch], tokens)

        return torch.cat(list(in_batches(self.model, patches, last_node, read)))
