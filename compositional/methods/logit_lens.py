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
>>> first, *_, last = ranks(logits[:, 0], paris).tolist()
>>> first > 100, last
(True, 1)
"""

from collections.abc import Iterator, Sequence

from torch import Tensor

from compositional.methods.common.lenses import TokenLens
from compositional.models.pretrained.encoding import Encoder, Prompt
from compositional.models.pretrained.model import Model
from compositional.models.pretrained.prefix_tree import PrefixTree

BATCH_SIZE = 40


def logit_lens(
    encoder: Encoder, prompt: Prompt, names: Sequence[str], norm: bool = True
) -> TokenLens:
    """The lens as a reader of names, each spelt as it would follow the prompt."""
    tokens = [encoder.words(prompt, name)[0] for name in names]
    return TokenLens(lambda states, _, some: encoder.model.logits(states, norm, some), tokens)


def read(
    model: Model, prompts: Sequence[tuple[Prompt, int]], norm: bool = True
) -> Iterator[Tensor]:
    """For each (prompt, position), the lens's logits from there on: [layers, tokens, vocabulary].

    `norm=False` gives the raw lens of Li et al.'s release, which skips the final norm.
    """
    for start in range(0, len(prompts), BATCH_SIZE):
        forest = PrefixTree(model)
        paths = [forest.add(prompt.ids)[at:] for prompt, at in prompts[start : start + BATCH_SIZE]]
        forest.run()
        for nodes in paths:
            states = forest.read("resid_post", nodes)
            yield model.logits(states.flatten(0, 1), norm).unflatten(0, states.shape[:2])


def ranks(logits: Tensor, token: int) -> Tensor:
    """1 for the top token. A tie counts against it, so that a flat row ranks nothing high."""
    return (logits >= logits[..., token, None]).sum(-1)
