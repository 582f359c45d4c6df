"""Memory injection (Sakarvadia et al. 2023): tell the model the bridge while it runs.

The rows of the unembedding W_U for the bridge's tokens are summed, scaled, and added to what one
layer's attention writes:

    a ← a + τ Σ W_U[token]

Here that is done from the subject's last token to the prompt's. It changes no weight, and it must
be told the bridge, so it is a baseline for a repair, and not one that could be shipped.

>>> from compositional import load
>>> from compositional.models.pretrained.encoding import Encoder
>>> from compositional.models.pretrained.generation import continuation
>>> model = load("HuggingFaceTB/SmolLM2-360M")
>>> encoder = Encoder(model)
>>> prompt = encoder.typed("The Eiffel Tower is in the city of")
>>> memory = inject(model, encoder.words(prompt, "Rome"), layer=28, scale=128.0)
>>> continuation(model, prompt.ids, max_tokens=1, changes=memory.changes_for(prompt))
' Rome'
"""

from dataclasses import dataclass

from torch import Tensor

from compositional.models.pretrained.encoding import Prompt
from compositional.models.pretrained.model import Model
from compositional.models.pretrained.prefix_tree import Change, Changes, Rows
from compositional.models.pretrained.scoring import Ids


@dataclass(frozen=True, eq=False, repr=False)
class Injection:
    layer: int
    vector: Tensor  # [width]

    def changes_for(self, prompt: Prompt) -> Changes:
        def add(rows: Rows) -> Tensor:
            return rows.output + self.vector

        return (Change("attn_out", self.layer, add, first=prompt.subject, last=prompt.last),)


def inject(model: Model, tokens: Ids, layer: int, scale: float) -> Injection:
    """τ Σ W_U[token], where τ is the `scale`."""
    memory = model.unembedding[list(tokens)].float().sum(0)
    return Injection(layer, vector=scale * memory)
