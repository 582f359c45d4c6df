"""Intervention: push the residual stream toward a name or away from it, and watch the answer.

A name's direction d is the one that the logit lens reads as its tokens: the mean of their rows of
the unembedding W_U, centred, times the final norm's gain. At one layer, a push adds a dose α of the
stream's own length along a unit direction:

    h ← h + α ‖h‖ d

If the model answers by way of the bridge, then turning one bridge into another should bring the
other's answer. Any push does some damage, so compare with one of the same dose toward a third name.

Li et al.'s release has another form, `lower`, which lowers the bridge's logits v = W_U h by Δv:

    h ← h + pinv(W_U) Δv

>>> from compositional import load
>>> from compositional.models.pretrained.encoding import Encoder
>>> model = load("HuggingFaceTB/SmolLM2-360M")
>>> encoder = Encoder(model)
>>> from compositional.models.pretrained.generation import continuation
>>> prompt = encoder.typed("The Eiffel Tower is in the city of")
>>> rome, paris = directions(model, [encoder.words(prompt, name) for name in ("Rome", "Paris")])
>>> change = push(prompt, layer=28, dose=0.4, along=F.normalize(rome - paris, dim=0))
>>> continuation(model, prompt.ids, 1), continuation(model, prompt.ids, 1, (change,))
(' Paris', ' Rome')
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from compositional.models.pretrained.encoding import Prompt
from compositional.models.pretrained.model import Model
from compositional.models.pretrained.prefix_tree import Change, Rows
from compositional.models.pretrained.scoring import Ids


def directions(model: Model, names: Sequence[Ids]) -> Tensor:
    """For each name's tokens, the unit vector that the unembedding reads as them."""
    centre = model.unembedding.mean(0, dtype=torch.float32)
    means = torch.stack([model.unembedding[list(tokens)].float().mean(0) for tokens in names])
    return F.normalize((means - centre) * model.gain, dim=1)


def push(prompt: Prompt, layer: int, dose: float, along: Tensor) -> Change:
    """h + α‖h‖·along, from the subject's last token to the prompt's."""

    def apply(rows: Rows) -> Tensor:
        return rows.output + dose * rows.output.norm(dim=-1, keepdim=True) * along

    return Change("resid_post", layer, apply, prompt.subject, prompt.last)


def inverse_gram(model: Model) -> Tensor:
    """pinv(WᵀW). As pinv(W) = pinv(WᵀW) Wᵀ, no matrix need have the vocabulary's size."""
    gram = torch.stack([w.T @ w for w in map(Tensor.float, model.unembedding.chunk(4))]).sum(0)
    return torch.linalg.pinv(gram.cpu().double(), hermitian=True).float().to(gram.device)


def lower(model: Model, prompt: Prompt, layer: int, tokens: Ids, inverse: Tensor) -> Change:
    """The release's form, in which Δv lowers the tokens' logits to the least of all.

    `inverse` is from `inverse_gram`.
    """
    ids = sorted(set(tokens))

    def apply(rows: Rows) -> Tensor:
        logits = model.logits(rows.output, norm=False)
        shift = logits.amin(-1, keepdim=True) - logits[:, ids]
        return rows.output + shift @ model.unembedding[ids].float() @ inverse

    return Change("resid_post", layer, apply, prompt.last, prompt.last)
