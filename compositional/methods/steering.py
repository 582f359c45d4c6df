"""Steering: move the residual stream toward a name or away from it, and watch the answer.

A name's direction d is the one that the logit lens reads as its tokens: the mean of their rows of
the unembedding W_U, centred, times the final norm's gain. At one layer, steering with strength α
adds that share of the stream's own length along a unit direction:

    h ← h + α ‖h‖ d

If the model answers by way of the bridge, then turning one bridge into another should bring the
other's answer. Any steering does some damage, so the control steers as strongly to a third name.

The intervention in Li et al.'s release is `lower_logits`. It lowers the bridge's logits v = W_U h
by Δv:

    h ← h + pinv(W_U) Δv

>>> from compositional import load
>>> from compositional.models.pretrained.encoding import Encoder
>>> from compositional.models.pretrained.generation import continuation
>>> model = load("HuggingFaceTB/SmolLM2-360M")
>>> encoder = Encoder(model)
>>> prompt = encoder.typed("The Eiffel Tower is in the city of")
>>> rome, paris = directions(model, [encoder.words(prompt, name) for name in ("Rome", "Paris")])
>>> change = steer(prompt, layer=28, strength=0.4, direction=F.normalize(rome - paris, dim=0))
>>> continuation(model, prompt.ids, max_tokens=1)
' Paris'
>>> continuation(model, prompt.ids, max_tokens=1, changes=(change,))
' Rome'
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
    """For each name's tokens, the unit vector that the unembedding reads as them: [name, width]."""
    centre = model.unembedding.mean(0, dtype=torch.float32)
    means = torch.stack([model.unembedding[list(tokens)].float().mean(0) for tokens in names])
    return F.normalize((means - centre) * model.gain, dim=1)


def steer(
    prompt: Prompt, *, layer: int, strength: float, direction: Tensor, start: int | None = None
) -> Change:
    """h + α ‖h‖ d, up to the prompt's last token. By default it starts at the subject's last.

    `direction` is [width], and of unit length.
    """

    def apply(rows: Rows) -> Tensor:
        h = rows.output  # [token, width]
        return h + strength * h.norm(dim=-1, keepdim=True) * direction

    first = prompt.subject if start is None else start
    return Change("resid_post", layer, apply, first=first, last=prompt.last)


def inverse_gram(model: Model) -> Tensor:
    """pinv(WᵀW): [width, width]. As pinv(W) = pinv(WᵀW) Wᵀ, pinv(W) is never formed."""
    parts = (part.float() for part in model.unembedding.chunk(4))  # Widened a quarter at a time.
    gram = torch.stack([w.T @ w for w in parts]).sum(0)
    return torch.linalg.pinv(gram.cpu().double(), hermitian=True).float().to(gram.device)


def lower_logits(
    model: Model, prompt: Prompt, *, layer: int, tokens: Ids, inverse: Tensor
) -> Change:
    """h + pinv(W_U) Δv at the last token, where Δv lowers the tokens' logits to the least of all.

    `inverse` is from `inverse_gram`.
    """
    ids = sorted(set(tokens))

    def apply(rows: Rows) -> Tensor:
        h = rows.output  # [1, width]
        v = model.logits(h, norm=False)  # [1, vocabulary]
        delta_v = v.amin(-1, keepdim=True) - v[:, ids]  # It is zero for every other token.
        return h + delta_v @ model.unembedding[ids].float() @ inverse

    return Change("resid_post", layer, apply, first=prompt.last, last=prompt.last)
