"""Back-patching (Biran et al. 2024): does the bridge come too late to be used?

The second hop has to be made by the layers that are left once the first is done. If a model works
out the bridge late, those may no longer hold the second fact. So copy a token's state from a later
layer s into an earlier layer t of the same run, which gives it the layers between once more:

    h_t ← h_s,  t < s

Any large change shakes some answers loose, and the best of many pairs of layers flatters a method.
The control moves the state just as far, ‖h_s − h_t‖, in a random direction.

>>> from compositional import load
>>> from compositional.methods.common.lenses import last_states
>>> from compositional.models.pretrained.encoding import Encoder
>>> from compositional.models.pretrained.generation import continuation
>>> model = load("HuggingFaceTB/SmolLM2-360M")
>>> prompt = Encoder(model).typed("The Eiffel Tower is in the city of")
>>> states = last_states(model, [prompt.ids])[:, 0]  # [layer, width]
>>> patch = back_patch(model, states[28], layer=24, position=prompt.last)
>>> continuation(model, prompt.ids, max_tokens=1, changes=(patch,))
' Paris'
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from compositional.models.pretrained.model import Model
from compositional.models.pretrained.prefix_tree import Change


def back_patch(model: Model, state: Tensor, *, layer: int, position: int) -> Change:
    """h_layer ← state, [width], at that position."""
    state = state.to(model.network.dtype)
    return Change("resid_post", layer, state, first=position, last=position)


def random_control(*, early: Tensor, late: Tensor, generator: torch.Generator) -> Tensor:
    """A state as far from `early` as `late` is, in a random direction. All are [width]."""
    noise = torch.randn(len(early), generator=generator).to(early.device)  # Alike on any device.
    return early + (late - early).norm() * F.normalize(noise, dim=0)
