"""Patch many failures from their guides, and choose the layers to edit by what helps."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from compositional.experiments.twohop.caching import in_parts
from compositional.experiments.twohop.cases import Case
from compositional.methods.common.layers import Layers
from compositional.methods.patching import PLACES, Failing, Place, sweep, window
from compositional.models.pretrained.prompts import Prompter

TOGETHER = 10  # Failures in one sweep, and so in one entry of the cache.
# What `layers_to_edit` reads.
TO_EDIT = (("resid_post", "description"), ("attn_out", "last"), ("mlp_out", "last"))


def locate(
    prompter: Prompter,
    cases: Sequence[Case],
    layers: Sequence[int],
    places: Sequence[Place] = PLACES,
) -> pd.DataFrame:
    """A row for each case, guide and cell, with the `gain` in the answer's probability.

    The chain's "own" guide yields the answer. Its "sibling" guide names the same bridge but asks
    for something else, so a patch from it can carry the bridge and not the answer.
    A place that a finished prompt lacks is left out.
    """
    runs: dict[tuple[Place, ...], dict[Case, Failing]] = defaultdict(dict)
    for case in cases:
        prompt = prompter.composed(case.chain)
        own, *sibling = (prompter.guide(known.chain) for known in (case, case.sibling) if known)
        found = tuple(place for place in places if place[1] not in prompt.lacks + own.lacks)
        sibling = [guide for guide in sibling if not any(at in guide.lacks for _, at in found)]
        runs[found][case] = Failing(prompt, [own, *sibling], prompter.answer(prompt, case.answer))
    rows = []
    for found, alike in runs.items():
        swept = sweep(prompter.model, list(alike.values()), layers, found)
        for case, (intact, scores) in zip(alike, swept, strict=True):
            before = math.exp(intact)
            rows += [
                (case.chain.id, case.bridge_id, name, *cell, before, math.exp(score) - before)
                for name, cells in zip(("own", "sibling"), scores, strict=False)
                for cell, score in cells.items()
            ]
    columns = ["chain", "bridge_id", "guide", "site", "position", "layer", "before", "gain"]
    return pd.DataFrame(rows, columns=columns)


def located(
    prompter: Prompter, cases: Sequence[Case], step: int, places: Sequence[Place] = PLACES
) -> pd.DataFrame:
    """The same at every `step`th layer, through the cache."""
    layers = list(range(0, len(prompter.model.layers), step))
    return in_parts(TOGETHER, locate, prompter, cases, layers, places)


def layers_to_edit(prompter: Prompter, failures: Sequence[Case], step: int) -> Layers:
    """For each position, the layers that lead up to the guide's best patch there.

    The bridge must stand in its description's place before attention reads it, so that patch is
    looked for in the middle half.
    """
    depth = len(prompter.model.layers)
    rows = located(prompter, [replace(case, sibling=None) for case in failures], step, TO_EDIT)
    own = rows.groupby(["site", "position", "layer"])["gain"].mean()
    last = (tuple(window("attn_out", int(own[place].idxmax()), depth)) for place in TO_EDIT[1:])
    if "description" not in set(rows["position"]):
        return Layers((), *last)
    smooth = own[TO_EDIT[0]].rolling(3, center=True, min_periods=1).mean()
    top = int(smooth.loc[depth // 4 : depth * 3 // 4].idxmax())
    return Layers(tuple(range((top + 1) * 2 // 5, top + 1)), *last)


def placed_first(prompter: Prompter, cases: Sequence[Case]) -> list[Case]:
    """The cases, with those that can be patched at their description before the rest."""

    def lacking(case: Case) -> bool:
        prompts = (prompter.composed(case.chain), prompter.guide(case.chain))
        return any("description" in prompt.lacks for prompt in prompts)

    return sorted(cases, key=lacking)
