"""The logit lens (nostalgebraist 2020): read each layer as if it were the last.

Every layer adds to one vector for each token, the residual stream h. After the last layer the model
normalises h, and multiplies it by the unembedding W_U to score each token. The lens does the same
after every layer l, to see what the model would say if it stopped there:

    lens_l = W_U · norm(h_l)

So its last row is the model's own output. It sees only what lines up with W_U: a layer may hold a
name in a form that the lens cannot read, and a low rank does not show that the name is absent.

>>> from compositional import load
>>> from compositional.twohop.model.encoding import Encoder
>>> model = load("HuggingFaceTB/SmolLM2-360M")
>>> encoder = Encoder(model)
>>> prompt = encoder.typed("The Eiffel Tower is in the city of")
>>> [logits] = read(model, [(prompt, prompt.last)])
>>> [paris] = encoder.words(prompt, "Paris")
>>> first, *_, last = ranks(logits[:, 0], paris).tolist()
>>> first > 100, last
(True, 1)
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from compositional.twohop.model.encoding import Prompt
from compositional.twohop.model.forest import Forest
from compositional.twohop.model.pretrained import Model
from compositional.twohop.model.scoring import UNEMBEDDED

BATCH_SIZE = 40


class Followed(NamedTuple):
    """The first three are [layers, positions, tokens followed]."""

    logits: Tensor
    log_probabilities: Tensor
    ranks: Tensor
    top: Tensor  # [layers, positions]: the likeliest token of all.


def read(
    model: Model, prompts: Sequence[tuple[Prompt, int]], norm: bool = True
) -> Iterator[Tensor]:
    """For each (prompt, position), the lens's logits from there on: [layers, tokens, vocabulary].

    `norm=False` gives the raw lens of Li et al.'s release, which skips the final norm.
    """
    for start in range(0, len(prompts), BATCH_SIZE):
        forest = Forest(model)
        paths = [forest.add(prompt.ids)[at:] for prompt, at in prompts[start : start + BATCH_SIZE]]
        forest.run()
        for nodes in paths:
            states = forest.read("resid_post", nodes)
            yield model.logits(states.flatten(0, 1), norm).unflatten(0, states.shape[:2])


def follow(model: Model, prompt: Prompt, tokens: Sequence[int], norm: bool = True) -> Followed:
    """Some tokens at every layer and position. However long the prompt, few rows are held whole."""
    forest = Forest(model)
    nodes = forest.add(prompt.ids)
    forest.run()
    states, parts = forest.read("resid_post", nodes), []
    for rows in states.flatten(0, 1).split(UNEMBEDDED):
        logits = model.logits(rows, norm)
        own = logits[:, list(tokens)]
        places = torch.stack([ranks(logits, token) for token in tokens], -1)
        parts.append((own, own - logits.logsumexp(-1, keepdim=True), places, logits.argmax(-1)))
    columns = zip(*parts, strict=True)
    return Followed(*(torch.cat(each).unflatten(0, states.shape[:2]).cpu() for each in columns))


def ranks(logits: Tensor, token: int) -> Tensor:
    """1 for the top token. A tie counts against it, so that a flat row ranks nothing high."""
    return (logits >= logits[..., token, None]).sum(-1)
