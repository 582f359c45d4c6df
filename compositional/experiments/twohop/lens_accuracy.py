"""Each reader on many chains: how often it puts the bridge first, among others of its type.

Every prompt is read at the last token of what stands in the bridge's place:

| written        | The country of birth of Stephen King            | The calibration. |
| shuffled       | The same, scored for a name drawn at random     | Its control. |
| composed       | The country of birth of the author of Misery    | The question. |
| short-cut      | The country of birth of Misery                  | No first relation. |
| other relation | The country of birth of the publisher of Misery | One that leads elsewhere. |
"""

import math
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeGuard

import numpy as np
import pandas as pd
from scipy.special import comb

from compositional.data.chains.chain import Chain, Relation
from compositional.data.chains.matching import key
from compositional.data.chains.places import last_relation
from compositional.experiments.twohop.caching import in_parts
from compositional.experiments.twohop.cases import Case
from compositional.experiments.twohop.lenses import reader
from compositional.methods.common.lenses import last_states
from compositional.models.pretrained.encoding import Prompt
from compositional.models.pretrained.prompts import Prompter

AMONG = 12  # Names, the bridge included, among which it is to come first.
FEWEST, MOST = 4, 40  # Bridges in a panel.
LAYERS = 16  # At most so many are read.
COLUMNS = ["chain", "bridge_id", "outcome", "relations", "reader", "prompt", "layer", "chance"]
MEASURES = ["first", "strength", "same_answer"]

# For a built-in first relation, another that suits its subjects and never leads to its bridges.
OTHER_RELATION = {
    **dict.fromkeys(["landmark_country", "landmark_city", "landmark_state"], "the age of {}"),
    **dict.fromkeys(["city_country", "city_state"], "the mayor of {}"),
    **dict.fromkeys(["museum_city", "university_city"], "the head of {}"),
    "dish_country": "the main ingredient of {}",
    "brand_country": "the chief executive of {}",
    "celebrity_country": "the profession of {}",
    "author": "the publisher of {}",
    "composer": "the first performer of {}",
    "painter": "the owner of {}",
    "director": "the distributor of {}",
    "creator": "the best friend of {}",
    "maker": "the price of {}",
}
FOR_ANY_SUBJECT = "the harshest critic of {}"

Panel = list[Case]


def panels(prompter: Prompter, cases: Sequence[Case]) -> list[Panel]:
    """The cases, by first relation. A panel's bridges are of one type, and are each other's rivals.

    Cases are left out if their bridge's place is unknown, or if it has too few rivals.
    """
    groups: dict[object, dict[int, Panel]] = defaultdict(lambda: defaultdict(list))
    for case in cases:
        chain = case.chain
        if _placed(prompter.composed(chain)) and _placed(prompter.guide(chain)):
            relation = chain.first_hop if chain.first_hop.wordings else chain.kind
            groups[relation][case.bridge_id].append(case)
    found = []
    for by_bridge in groups.values():
        bridges, count = list(by_bridge.values()), math.ceil(len(by_bridge) / MOST)
        if len(bridges) >= FEWEST:
            found += [[c for own in bridges[at::count] for c in own] for at in range(count)]
    return found


def readings(
    prompter: Prompter, cases: Sequence[Case], kinds: Sequence[str], controls: bool, seed: int
) -> pd.DataFrame:
    """A row for each case, reader, prompt and layer, through the cache.

    - `first`: the chance that the bridge comes first, among `AMONG` of its panel drawn at random.
    - `strength`: its score, in standard deviations above its rivals' mean.
    - `same_answer`: the share that it beats, of the rivals that have the chain's answer.
    """
    return in_parts(1, reading, prompter, panels(prompter, cases), kinds, controls, seed)


def reading(
    prompter: Prompter, some: Sequence[Panel], kinds: Sequence[str], controls: bool, seed: int
) -> pd.DataFrame:
    tables = [table for panel in some for table in _read(prompter, panel, kinds, controls, seed)]
    rows = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
    return rows.reindex(columns=COLUMNS + MEASURES).round(3)


def _read(
    prompter: Prompter, panel: Panel, kinds: Sequence[str], controls: bool, seed: int
) -> list[pd.DataFrame]:
    model, names = prompter.model, {case.bridge_id: case.chain.bridge.name for case in panel}
    readers = {kind: reader(kind, model, list(names.values())) for kind in kinds}
    step, rng = math.ceil(len(model.layers) / LAYERS), random.Random(f"{seed} {panel[0].chain.id}")
    own = np.array([list(names).index(case.bridge_id) for case in panel])
    drawn = np.array([rng.randrange(len(names)) for _ in panel])
    alike, about = _sharing_answers(panel, own), pd.DataFrame(map(_about, panel))
    about["chance"] = 1 / min(AMONG, len(names))

    asked = [
        (name, at, prompt.ids[: prompt.description + 1])
        for name, prompts in _prompts(prompter, panel, controls).items()
        # A name with no prompt would have too low a mean.
        if len(set(own[list(map(_placed, prompts))])) == len(names)
        for at, prompt in enumerate(prompts)
        if _placed(prompt)
    ]
    # All kinds of prompt share each pass, of the model and of a reader.
    texts = pd.DataFrame(asked, columns=["prompt", "at", "ids"])
    texts["bridge"], states = own[texts["at"]], last_states(model, texts["ids"].tolist())

    tables = []
    for kind, one in readers.items():
        # Patchscopes runs the model for each state, so it gets one chain of each bridge.
        slow = kind == "patchscopes"
        read = texts.drop_duplicates(["prompt", "bridge"]) if slow else texts
        for layer in range(0, len(model.layers), step * 2 if slow and step > 1 else step):
            raw = one.scores(states[layer, read.index.tolist()], layer).cpu().double().numpy()
            for name, rows in read.groupby("prompt").indices.items():
                at = read["at"].to_numpy()[rows]
                scores = centred(raw[rows], own[at])
                found = {name: {"first": first(scores, own[at])}}
                if name == "written":
                    found["shuffled"] = {"first": first(scores, drawn[at])}
                if name == "composed":
                    found[name] |= _in_detail(scores, own[at], alike[at])
                tables += [
                    about.iloc[at].assign(reader=kind, prompt=prompt, layer=layer, **measures)
                    for prompt, measures in found.items()
                ]
    return tables


def centred(scores: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Less each name's mean over the prompts, since some names score high whatever is asked.

    `scores` is [prompts, names], and `own` has each prompt's bridge. Each bridge counts once.
    """
    return scores - np.average(scores, axis=0, weights=1 / np.bincount(own)[own])


def first(scores: np.ndarray, own: np.ndarray) -> np.ndarray:
    """The share of all draws of rivals in which `own` is on top. A tie counts against it."""
    beaten = (scores[np.arange(len(own)), own, None] > scores).sum(1)
    rivals = scores.shape[1] - 1
    drawn = min(AMONG - 1, rivals)
    return comb(beaten, drawn) / comb(rivals, drawn)


def _in_detail(scores: np.ndarray, own: np.ndarray, alike: np.ndarray) -> dict[str, np.ndarray]:
    is_own = np.arange(scores.shape[1]) == own[:, None]
    bridge, rivals = scores[is_own], scores[~is_own].reshape(len(own), -1)
    wins = np.where(alike, (1 + np.sign(bridge[:, None] - scores)) / 2, 0).sum(1)
    return {
        "strength": (bridge - rivals.mean(1)) / np.maximum(rivals.std(1), 1e-9),
        "same_answer": wins / np.where(alike.any(1), alike.sum(1), np.nan),
    }


def _sharing_answers(panel: Panel, own: np.ndarray) -> np.ndarray:
    """[cases, bridges]: whether another bridge has that case's answer, to its second relation."""
    facts = [(last_relation(case.chain), key(case.chain.answer.name)) for case in panel]
    holders = defaultdict(list)
    for fact, bridge in zip(facts, own, strict=True):
        holders[fact].append(bridge)
    alike = np.array([np.isin(np.arange(own.max() + 1), holders[fact]) for fact in facts])
    alike[np.arange(len(own)), own] = False
    return alike


def _prompts(prompter: Prompter, panel: Panel, controls: bool) -> dict[str, list[Prompt | None]]:
    writers = {"written": prompter.guide, "composed": prompter.composed}
    found: dict[str, list[Prompt | None]] = {
        name: [write(case.chain) for case in panel] for name, write in writers.items()
    }
    if controls:
        found["short-cut"] = [prompter.short_cut(case.chain) for case in panel]
        found["other relation"] = [_by_another_relation(prompter, case.chain) for case in panel]
    return found


def _by_another_relation(prompter: Prompter, chain: Chain) -> Prompt | None:
    if not (chain.subject and chain.second_hop.wordings):
        return None
    phrase = OTHER_RELATION.get(chain.first_hop.name, FOR_ANY_SUBJECT)
    other = Relation(phrase, (phrase,))
    return prompter.composed(replace(chain, first_hop=other, composed_prompt="", description=""))


def _placed(prompt: Prompt | None) -> TypeGuard[Prompt]:
    return prompt is not None and "description" not in prompt.lacks


def _about(case: Case) -> dict[str, object]:
    return case.columns | {"outcome": case.outcome, "relations": case.chain.kind}
