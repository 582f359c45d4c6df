"""Patch many failures, from their guides or from their own later layers, to find what helps."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, product

import pandas as pd
import torch

from compositional.experiments.twohop.caching import in_parts
from compositional.experiments.twohop.cases import Case
from compositional.methods.back_patching import back_patch, random_control
from compositional.methods.common.lenses import last_states
from compositional.methods.patching import PLACES, Failing, Place, sweep, window
from compositional.models.pretrained.prompts import Prompter
from compositional.models.pretrained.scoring import Ids, Query, ask_by_key

TOGETHER = 10  # Failures in one sweep, and so in one entry of the cache.


def locate(
    prompter: Prompter,
    cases: Sequence[Case],
    *,
    layers: Sequence[int],
    places: Sequence[Place] = PLACES,
) -> pd.DataFrame:
    """A row for each case, guide and patch, with the `gain` in the answer's probability.

    The chain's "own" guide yields the answer. Its "sibling" guide names the same bridge but asks
    for something else, so a patch from it can carry the bridge and not the answer.
    A place that a verbatim prompt lacks is skipped.
    """
    runs_by_places: dict[tuple[Place, ...], dict[Case, Failing]] = defaultdict(dict)
    for case in cases:
        prompt, guide = prompter.composed(case.chain), prompter.guide(case.chain)
        lacking = prompt.lacks + guide.lacks
        usable = tuple((site, position) for site, position in places if position not in lacking)
        guides = [guide]
        if case.sibling:
            sibling = prompter.guide(case.sibling.chain)
            if not any(position in sibling.lacks for _, position in usable):
                guides.append(sibling)
        answer = prompter.answer(prompt, case.answer)
        runs_by_places[usable][case] = Failing(prompt, guides=guides, answer=answer)

    rows = []
    for usable, runs in runs_by_places.items():
        results = sweep(prompter.model, list(runs.values()), layers=layers, places=usable)
        for case, swept in zip(runs, results, strict=True):
            before = math.exp(swept.intact)
            for name, patched in zip(("own", "sibling"), swept.patched, strict=False):
                for (site, position, layer), log_p in patched.items():
                    patch = {"guide": name, "site": site, "position": position, "layer": layer}
                    gain = math.exp(log_p) - before
                    rows.append(case.columns | patch | {"before": before, "gain": gain})
    columns = ["chain", "bridge_id", "guide", "site", "position", "layer", "before", "gain"]
    return pd.DataFrame(rows, columns=columns)


def located(
    prompter: Prompter, cases: Sequence[Case], step: int, places: Sequence[Place] = PLACES
) -> pd.DataFrame:
    """The same at every `step`th layer, through the cache."""
    layers = list(range(0, len(prompter.model.layers), step))
    return in_parts(TOGETHER, locate, prompter, cases, layers=layers, places=places)


def layers_to_edit(
    prompter: Prompter, failures: Sequence[Case], step: int
) -> dict[str, tuple[int, ...]]:
    """CREME's layers, by site: the window where patching attention helps the failures most."""
    own_guides_only = [replace(case, sibling=None) for case in failures]
    rows = located(prompter, own_guides_only, step=step, places=[("attn_out", "last")])
    best = int(rows.groupby("layer")["gain"].mean().idxmax())
    return {"attn_out": tuple(window("attn_out", best, len(prompter.model.layers)))}


def placed_first(prompter: Prompter, cases: Sequence[Case]) -> list[Case]:
    """The cases, with those that can be patched at their description before the rest."""

    def lacks_description(case: Case) -> bool:
        prompt, guide = prompter.composed(case.chain), prompter.guide(case.chain)
        return "description" in prompt.lacks + guide.lacks

    return sorted(cases, key=lacks_description)


def back_patching(
    prompter: Prompter, cases: Sequence[Case], *, layers: Sequence[int], seed: int
) -> pd.DataFrame:
    """A row for each case, position, arm and pair of layers. `mended` is whether it is then right.

    The arm "back-patch" copies the run's own later state, and "random" moves it just as far. The
    arm "written" copies the guide's later state, which is known to hold what the run needs.
    """
    model = prompter.model
    columns = ["chain", "bridge_id", "position", "arm", "early", "late"]
    runs = []
    texts: list[Ids] = []  # For each run its prompt and then its guide, both up to the position.
    for case, position in product(cases, ("description", "last")):
        prompt, guide = prompter.composed(case.chain), prompter.guide(case.chain)
        if position not in prompt.lacks + guide.lacks:
            runs.append((case, position, prompt))
            texts += [prompt.ids[: prompt.at(position) + 1], guide.ids[: guide.at(position) + 1]]
    if not runs:
        return pd.DataFrame(columns=[*columns, "mended"])

    states = last_states(model, texts)  # [layer, text, width]
    queries, prompts = {}, {}
    for index, (case, position, prompt) in enumerate(runs):
        own, written = states[:, 2 * index], states[:, 2 * index + 1]
        generator = torch.Generator().manual_seed((seed + case.chain.id) % 2**32)
        for early, late in combinations(layers, 2):
            arms = {
                "back-patch": own[late],
                "random": random_control(early=own[early], late=own[late], generator=generator),
                "written": written[late],
            }
            for arm, state in arms.items():
                patch = back_patch(model, state, layer=early, position=prompt.at(position))
                query = Query(prompt.ids, changes=(patch,), generate=True, expected=prompt.expected)
                key = (case.chain.id, case.bridge_id, position, arm, early, late)
                queries[key], prompts[key] = query, prompt

    responses = ask_by_key(model, queries)
    right = [bool(prompt.matched(responses[key].output)) for key, prompt in prompts.items()]
    return pd.DataFrame(list(queries), columns=columns).assign(mended=right)
