"""Matching names: does a state look like the one that the model has for a name that it has read?

Put each name in a sentence of its own, and keep the state r at its last token. A state h from any
other text is then held against those at the same layer l. Both are measured from the usual state m,
the mean over a dozen stock names, since most of a state is the same for every name:

    score = cos(h_l − m_l, r_l − m_l)

Nothing is fitted. But two names with much in common have like states, so a match may show only
that the state holds "a Russian novelist". Try a distractor that shares what matters.

>>> from compositional import load
>>> model = load("HuggingFaceTB/SmolLM2-360M")
>>> encoder = Encoder(model)
>>> lens = MatchingNames(encoder, ["France", "Japan"])
>>> states = last_states(model, [encoder.typed("The country of the Eiffel Tower").ids])
>>> [[france, japan]] = lens.scores(states[16], layer=16).tolist()
>>> france > japan
True
"""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional as F

from compositional.methods.common.lenses import DirectionLens, last_states
from compositional.models.pretrained.encoding import Encoder

BEFORE = "We talked about"  # No chain's prompt puts these words before a name.
STOCK = (
    "Ada Lovelace",
    "Nelson Mandela",
    "Henry Thoreau",
    "Mali",
    "Uruguay",
    "Manitoba",
    "Samarkand",
    "Halifax",
    "the Zambezi",
    "Bombardier",
    "Swahili",
    "copper",
)


class MatchingNames(DirectionLens):
    def __init__(self, encoder: Encoder, names: Sequence[str]) -> None:
        m = usual_state(encoder)  # [layer, width]
        r = _states_after(encoder, names)  # [layer, name, width]
        super().__init__(directions=F.normalize(r - m[:, None], dim=-1), usual=m)


def usual_state(encoder: Encoder) -> Tensor:
    """m: [layer, width]. It is fixed, so that a name's score is the same in any company."""
    return _states_after(encoder, STOCK).mean(1)


def _states_after(encoder: Encoder, names: Sequence[str]) -> Tensor:
    """r: [layer, name, width]."""
    texts = [encoder.typed(f"{BEFORE} {name.strip()}", "A name").ids for name in names]
    return last_states(encoder.model, texts)
