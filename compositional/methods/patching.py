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
>>> from compositional.models.pretrained.encoding import Encoder
>>> model = load("HuggingFaceTB/SmolLM2-360M")
>>> encoder = Encoder(model)
>>> prompt = encoder.typed("The capital of the country of the Colosseum is")
>>> guide = encoder.typed("The capital of France is")
>>> paris = encoder.answer(prompt, "Paris")
>>> runs = [Failing(prompt, [guide], paris), Failing(guide, [], paris)]
>>> (intact, [patched]), (own, _) = sweep(model, runs, [31], [("resid_post", "last")])
>>> intact < own, abs(patched["resid_post", "last", 31] - own) < 1e-3
(True, True)
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from torch import Tensor

from compositional.core import arguments
from compositional.models.pretrained.batching import in_batches
from compositional.models.pretrained.encoding import Position, Prompt
from compositional.models.pretrained.model import SITES, Model
from compositional.models.pretrained.prefix_tree import Change, PrefixTree
from compositional.models.pretrained.scoring import Ids, Query, ask

WINDOW = 6  # The layers that Li et al.'s patches of attention and of the MLP cover.

Place = tuple[str, Position]  # A site and a position.
Patch = tuple[str, Position, int]  # The same, and a layer.

PLACES: tuple[Place, ...] = tuple(product(SITES, ("description", "last")))


class Failing(NamedTuple):
    """A run to mend."""

    prompt: Prompt
    guides: Sequence[Prompt]
    answer: Ids


class Swept(NamedTuple):
    """The answer's log-probability."""

    intact: float
    patched: list[dict[Patch, float]]  # For each guide.


def window(site: str, layer: int, depth: int, width: int = WINDOW) -> range:
    """The layers that one patch covers. The residual stream already holds all those before it."""
    if site == "resid_post":
        return range(layer, layer + 1)
    first = layer - width // 2
    return range(max(first, 0), min(first + width, depth))


def sweep(
    model: Model,
    runs: Sequence[Failing],
    layers: Sequence[int],
    places: Sequence[Place] = PLACES,
    width: int = WINDOW,
) -> list[Swept]:
    """Try each patch from each guide, in each run. The runs share what their prompts share."""
    places = [(arguments.choice("site", site, SITES), position) for site, position in places]
    layers = [model.checked_layer(layer) for layer in layers]
    states = _states(model, [guide for run in runs for guide in run.guides], places)

    def patched(run: Failing, guide: Prompt, site: str, position: Position, layer: int) -> Query:
        at, source = run.prompt.at(position), states[guide, site, position]
        covered = window(site, layer, len(model.layers), width)
        changes = tuple(Change(site, each, source[each], at, at) for each in covered)
        return Query(run.prompt.ids, [run.answer], changes)

    cells = [(site, position, layer) for site, position in places for layer in layers]
    intact = [Query(run.prompt.ids, [run.answer]) for run in runs]
    tried = [[{c: patched(run, g, *c) for c in cells} for g in run.guides] for run in runs]
    queries = []
    for first, by_guide in zip(intact, tried, strict=True):
        queries += [first, *(query for patches in by_guide for query in patches.values())]
    ask(model, queries)
    return [
        Swept(
            first.log_probabilities[0],
            [{cell: q.log_probabilities[0] for cell, q in own.items()} for own in by_guide],
        )
        for first, by_guide in zip(intact, tried, strict=True)
    ]


def _states(
    model: Model, guides: Sequence[Prompt], places: Sequence[Place]
) -> dict[tuple[Prompt, str, Position], tuple[Tensor, ...]]:
    """Each guide's state at each place, a layer at a time."""
    found = {}

    def plant(forest: PrefixTree, guide: Prompt) -> None:
        forest.add(guide.ids)

    def harvest(forest: PrefixTree, some: list[Prompt]) -> None:
        for site, position in places:
            states = forest.read(site, [forest.add(g.ids)[g.at(position)] for g in some])
            for guide, own in zip(some, states.unbind(1), strict=True):
                found[guide, site, position] = own.unbind()

    list(in_batches(model, guides, plant, harvest, record=SITES[1:]))
    return found
