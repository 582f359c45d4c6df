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
>>> states = last_states(model, [prompt.ids])[:, 0]
>>> continuation(model, prompt.ids, 1, (copy_in(model, states[28], 24, prompt.last),))
' Paris'
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from compositional.models.pretrained.model import Model
from compositional.models.pretrained.prefix_tree import Change


def copy_in(model: Model, state: Tensor, layer: int, position: int) -> Change:
    return Change("resid_post", layer, state.to(model.network.dtype), position, position)


def as_far(early: Tensor, late: Tensor, generator: torch.Generator) -> Tensor:
    """The control: a state as far from `early` as `late` is."""
    noise = torch.randn(len(early), generator=generator).to(early.device)  # Alike on any device.
    return early + (late - early).norm() * F.normalize(noise, dim=0)
