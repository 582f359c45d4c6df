"""The logit lens (nostalgebraist 2020): read each layer as if it were the last.

Every layer adds to one vector for each token, the residual stream h. After the last layer the model
normalises h, and multiplies it by the unembedding W_U to score each token. The lens does the same
after every layer l, to see what the model would say if it stopped there:

    lens_l = W_U · norm(h_l)

So its last row is the model's own output. It sees only what lines up with W_U: a layer may hold a
name in a form that the lens cannot read, and a low rank does not show that the name is absent.

>>> from compositional import load
>>> model = load("HuggingFaceTB/SmolLM2-360M")
>>> encoder = Encoder(model)
>>> prompt = encoder.typed("The Eiffel Tower is in the city of")
>>> [logits] = read(model, [(prompt, prompt.last)])
>>> [paris] = encoder.words(prompt, "Paris")
>>> by_layer = ranks(logits[:, 0], paris).tolist()
>>> by_layer[0] > 100, by_layer[-1]
(True, 1)
"""

from collections.abc import Iterator, Sequence

from torch import Tensor

from compositional.methods.common.lenses import TokenLens
from compositional.models.pretrained.encoding import Encoder, Prompt
from compositional.models.pretrained.model import Model
from compositional.models.pretrained.prefix_tree import PrefixTree

BATCH_SIZE = 40


class LogitLens(TokenLens):
    """Each name is tokenized as it would be `after` that prompt.

    `norm=False` gives the raw lens of Li et al.'s release, which skips the final norm.
    """

    def __init__(
        self, encoder: Encoder, names: Sequence[str], *, after: Prompt, norm: bool = True
    ) -> None:
        super().__init__(first_tokens=[encoder.words(after, name)[0] for name in names])
        self.model = encoder.model
        self.norm = norm

    def logits(self, states: Tensor, layer: int, tokens: list[int] | None = None) -> Tensor:
        """W_U · norm(h), which is the same at every layer."""
        return self.model.logits(states, norm=self.norm, tokens=tokens)


def read(
    model: Model, prompts: Sequence[tuple[Prompt, int]], *, norm: bool = True
) -> Iterator[Tensor]:
    """For each (prompt, position), the lens's logits from there on: [layer, token, vocabulary]."""
    for start in range(0, len(prompts), BATCH_SIZE):
        batch = prompts[start : start + BATCH_SIZE]
        tree = PrefixTree(model)
        paths = [tree.add(prompt.ids)[position:] for prompt, position in batch]
        tree.run()
        for nodes in paths:
            states = tree.read("resid_post", nodes)  # [layer, token, width]
            logits = model.logits(states.flatten(0, 1), norm=norm)
            yield logits.unflatten(0, states.shape[:2])


def ranks(logits: Tensor, token: int) -> Tensor:
    """From logits, [..., vocabulary], to the token's rank, [...], where 1 is the top.

    A tie counts against it, so that a flat row ranks nothing high.
    """
    return (logits >= logits[..., token, None]).sum(-1)
