"""Patchscopes (Ghandeharioun et al. 2024): let the model itself say what a state holds.

A *target* prompt shows the model a few names, each followed by itself, and ends in a placeholder
and a colon. The state to be read takes the placeholder's place, at the layer that it came from:

    h_{l, placeholder} ← h_l

The model's next token is then its reading of h_l. Nothing is fitted, but each state costs a forward
pass. The model may work a name out for itself from the state, in the layers that are left, so this
shows that the state is enough to name it, and not that the name was there. After the last layer
none are left, and the reader is blind.

>>> from compositional import load
>>> from compositional.methods.common.lenses import last_states
>>> model = load("HuggingFaceTB/SmolLM2-360M")
>>> encoder = Encoder(model)
>>> states = last_states(model, [encoder.typed("I have read all of Stephen King").ids])
>>> reader = patchscope(encoder, ["Stephen King", "Leo Tolstoy"])
>>> [[king, tolstoy]] = reader.scores(states[10], layer=10).tolist()
>>> king > tolstoy
True
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from compositional.methods.common.lenses import TokenLens
from compositional.models.pretrained.batching import in_batches
from compositional.models.pretrained.encoding import Encoder
from compositional.models.pretrained.prefix_tree import Change, Changes, PrefixTree

TARGET = "Mali: Mali\nAda Lovelace: Ada Lovelace\nBombardier: Bombardier\nthat:"


def patchscope(encoder: Encoder, names: Sequence[str]) -> TokenLens:
    model, target = encoder.model, encoder.typed(TARGET)
    placeholder = target.last - 1

    def plant(forest: PrefixTree, patch: Changes) -> int:
        return forest.add(target.ids, patch)[-1]

    def logits(states: Tensor, layer: int, tokens: list[int] | None) -> Tensor:
        def harvest(forest: PrefixTree, some: list[Changes]) -> Tensor:
            return forest.logits([plant(forest, patch) for patch in some], tokens)

        patches: list[Changes] = [
            (Change("resid_post", layer, h, placeholder, placeholder),)
            for h in states.to(model.network.dtype)
        ]
        return torch.cat(list(in_batches(model, patches, plant, harvest)))

    return TokenLens(logits, [encoder.words(target, name)[0] for name in names])
