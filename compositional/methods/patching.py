"""Activation patching: copy one activation from a run that works into one that fails.

The *guide* is a prompt that the model answers rightly, such as "The country of birth of Stephen
King is". If copying one of its activations into the failing run brings the answer back, then that
activation held what was missing:

    gain = P(answer | prompt, patched) − P(answer | prompt)

A patch has a site, a position and a layer. The site is the residual stream after the layer, or what
its attention or its MLP adds to the stream. One of those two alone moves little, so Li et al. patch
a window of six layers, l − 3 to l + 2. A gain shows where a run can be fixed, which need not be
where it went wrong: the guide already yields the answer, so a late patch may carry only that.

After the last layer the stream decides the next token, so there the patch gives the guide's own:

>>> from compositional import load
>>> from compositional.models.pretrained.encoding import Encoder
>>> model = load("HuggingFaceTB/SmolLM2-360M")
>>> encoder = Encoder(model)
>>> prompt = encoder.typed("The capital of the country of the Colosseum is")
>>> guide = encoder.typed("The capital of France is")
>>> paris = encoder.answer(prompt, "Paris")
>>> runs = [Failing(prompt, guides=[guide], answer=paris), Failing(guide, guides=[], answer=paris)]
>>> failing, guiding = sweep(model, runs, layers=[31], places=[("resid_post", "last")])
>>> failing.intact < guiding.intact
True
>>> abs(failing.patched[0]["resid_post", "last", 31] - guiding.intact) < 1e-3
True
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
# By guide, site and position, a state, [width], for each layer.
GuideStates = dict[tuple[Prompt, str, Position], tuple[Tensor, ...]]

PLACES: tuple[Place, ...] = tuple(product(SITES, ("description", "last")))


class Failing(NamedTuple):
    """A run to patch."""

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
    patches = [(site, position, layer) for site, position in places for layer in layers]
    states = _guide_states(model, [guide for run in runs for guide in run.guides], places)

    def patched_query(run: Failing, guide: Prompt, patch: Patch) -> Query:
        site, position, layer = patch
        source = states[guide, site, position]
        at = run.prompt.at(position)
        covered = window(site, layer, len(model.layers), width)
        changes = tuple(Change(site, each, source[each], first=at, last=at) for each in covered)
        return Query(run.prompt.ids, answers=[run.answer], changes=changes)

    queries = []
    for run in runs:
        queries.append(Query(run.prompt.ids, answers=[run.answer]))
        queries += [patched_query(run, guide, patch) for guide in run.guides for patch in patches]

    scores = (response.log_probability for response in ask(model, queries))
    results = []
    for run in runs:  # In the order of the queries.
        intact = next(scores)
        patched = [{patch: next(scores) for patch in patches} for _ in run.guides]
        results.append(Swept(intact, patched))
    return results


def _guide_states(model: Model, guides: Sequence[Prompt], places: Sequence[Place]) -> GuideStates:
    def add(tree: PrefixTree, guide: Prompt) -> list[int]:
        return tree.add(guide.ids)

    def read(tree: PrefixTree, batch: list[Prompt]) -> GuideStates:
        found = {}
        for site, position in places:
            nodes = [add(tree, guide)[guide.at(position)] for guide in batch]
            states = tree.read(site, nodes)  # [layer, guide, width]
            for guide, by_layer in zip(batch, states.unbind(1), strict=True):
                found[guide, site, position] = by_layer.unbind()
        return found

    states: GuideStates = {}
    for found in in_batches(model, guides, add, read, record=("attn_out", "mlp_out")):
        states |= found
    return states
