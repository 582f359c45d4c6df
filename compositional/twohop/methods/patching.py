"""Activation patching: copy one activation from a run that works into one that fails.

The *guide* is a prompt that the model answers rightly, such as "The country of birth of Stephen
King is". If copying one of its activations into the failing run brings the answer back, then that
activation held what was missing:

    gain = P(answer | prompt, patched) − P(answer | prompt)

A patch has a site, a position and a layer. The site is the residual stream after the layer, or what
its attention or its MLP adds to the stream. One of those two alone moves little, so Li et al. patch
a window of six layers, l − 3 to l + 2. A gain shows where a run can be mended, which need not be
where it went wrong: the guide already yields the answer, so a late patch may carry only that.

After the last layer the stream decides the next token, so there the patch gives the guide's own:

>>> from compositional import load
>>> from compositional.twohop.model.encoding import Encoder
>>> model = load("HuggingFaceTB/SmolLM2-360M")
>>> encoder = Encoder(model)
>>> prompt = encoder.typed("The capital of the country of the Colosseum is")
>>> guide = encoder.typed("The capital of France is")
>>> paris = encoder.answer(prompt, "Paris")
>>> intact, [patched] = sweep(model, prompt, [guide], paris, [31], [("resid_post", "last")])
>>> own, _ = sweep(model, guide, [], paris, [])
>>> intact < own, abs(patched["resid_post", "last", 31] - own) < 1e-3
(True, True)
"""

from collections.abc import Sequence
from itertools import product

from torch import Tensor

from compositional.core import arguments
from compositional.twohop.model.encoding import Position, Prompt
from compositional.twohop.model.forest import Change, Changes, Forest
from compositional.twohop.model.pretrained import SITES, Model
from compositional.twohop.model.scoring import Ids, Query, ask

WINDOW = 6  # The layers that Li et al.'s patches of attention and of the MLP cover.

Place = tuple[str, Position]  # A site and a position.
Patch = tuple[str, Position, int]  # The same, and a layer.

PLACES: tuple[Place, ...] = tuple(product(SITES, ("description", "last")))


def window(site: str, layer: int, depth: int, width: int = WINDOW) -> range:
    """The layers that one patch covers. The residual stream already holds all those before it."""
    if site == "resid_post":
        return range(layer, layer + 1)
    first = layer - width // 2
    return range(max(first, 0), min(first + width, depth))


def sweep(
    model: Model,
    prompt: Prompt,
    guides: Sequence[Prompt],
    answer: Ids,
    layers: Sequence[int],
    places: Sequence[Place] = PLACES,
    width: int = WINDOW,
) -> tuple[float, list[dict[Patch, float]]]:
    """The answer's log-probability with no patch, and with each patch from each guide."""
    places = [(arguments.choice("site", site, SITES), position) for site, position in places]
    layers = [model.checked_layer(layer) for layer in layers]
    forest = Forest(model, record=SITES[1:])
    paths = [forest.add(guide.ids) for guide in guides]
    forest.run()

    def patch(site: str, at: int, layer: int, states: Tensor) -> Changes:
        return tuple(
            Change(site, each, lambda _, state=states[each]: state, at, at)  # type: ignore[misc]
            for each in window(site, layer, len(model.layers), width)
        )

    intact = Query(prompt.ids, [answer])
    queries: list[dict[Patch, Query]] = [{} for _ in guides]
    for guide, path, patches in zip(guides, paths, queries, strict=True):
        for site, position in places:
            states = forest.read(site, [path[guide.at(position)]])
            for layer in layers:
                changes = patch(site, prompt.at(position), layer, states)
                patches[site, position, layer] = Query(prompt.ids, [answer], changes)
    ask(model, [intact, *(query for patches in queries for query in patches.values())])
    scores = [{at: q.log_probabilities[0] for at, q in patches.items()} for patches in queries]
    return intact.log_probabilities[0], scores
