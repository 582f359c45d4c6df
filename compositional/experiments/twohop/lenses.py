"""The four readers by name. The Jacobian lens's directions are fitted once, and kept."""

from collections.abc import Sequence

import torch
from torch import Tensor

from compositional.core.cache import Result, cached
from compositional.core.checkpoints import Checkpoint
from compositional.core.progress import progress
from compositional.experiments.twohop.caching import identity
from compositional.methods.common.lenses import DirectionLens, TokenLens
from compositional.methods.jacobian_lens import Jacobian
from compositional.methods.logit_lens import logit_lens
from compositional.methods.matching_names import BEFORE, matching_names, usual_state
from compositional.methods.patchscopes import patchscope
from compositional.methods.steering import directions
from compositional.models.pretrained.encoding import Encoder
from compositional.models.pretrained.model import Model
from compositional.models.pretrained.prompts import Prompter


def reader(kind: str, model: Model, names: Sequence[str]) -> TokenLens | DirectionLens:
    encoder = Encoder(model)
    if kind == "logit":
        return logit_lens(encoder, encoder.typed(BEFORE), names)
    if kind == "patchscopes":
        return patchscope(encoder, names)
    return with_directions(kind, model, names)


def with_directions(kind: str, model: Model, names: Sequence[str]) -> DirectionLens:
    """`kind` is "jacobian" or "names"."""
    encoder = Encoder(model)
    if kind == "names":
        return matching_names(encoder, names)
    return DirectionLens(_fitted(encoder, names), usual_state(encoder))


def _fitted(encoder: Encoder, names: Sequence[str]) -> Tensor:
    """Each name is cached alone, so that it is never fitted again, whatever it is asked with."""
    model, jacobian, before = encoder.model, Jacobian(encoder), encoder.typed(BEFORE)
    weights = identity(Prompter(model, demonstrations=()))
    tokens = [encoder.words(before, name) for name in names]
    unembedded = directions(model, tokens)

    def fit(at: int) -> Tensor:
        def compute(_: Checkpoint) -> Result:
            return {"directions": jacobian.direction(unembedded[at]).cpu()}, {}

        return cached("jacobian", [weights, tokens[at]], compute)[0]["directions"]

    found = [fit(at) for at in progress(range(len(names)), "fitting the Jacobian lens")]
    return torch.stack(found, dim=1).to(model.network.device)
