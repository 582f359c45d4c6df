"""Chains whose bridges and answer are the model's own, found a hop at a time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from compositional.data.chains import places
from compositional.data.chains.cells import BRIDGES, ENTITIES, HOPS, PROMPTS
from compositional.data.chains.chain import NO_ENTITY, Chain, Entity
from compositional.data.chains.matching import answer_in, key
from compositional.experiments.twohop.accuracy import outputs
from compositional.models.pretrained.prompts import Prompter


def self_labelled(prompter: Prompter, chains: Sequence[Chain]) -> list[Chain]:
    """Any labels are set aside first. A chain is left out if the model says nothing to a hop.

    A hop that has only a finished prompt names its bridge already. Its chain is kept if the model
    gave that very name, or if there is no first hop to ask.
    """
    found = dict(enumerate(map(_unlabelled, chains)))
    for number in range(len(HOPS)):
        due = {at: chain for at, chain in found.items() if number < chain.hops}
        due = {at: chain for at, chain in due.items() if chain.steps[number].can_be_asked}
        said = outputs(prompter, [prompter.hop(chain, number) for chain in due.values()])
        for (at, chain), output in zip(due.items(), map(answer_in, said), strict=True):
            last = number == chain.hops - 1
            following = "" if last else chain.steps[number + 1].prompt
            if key(output) and (not following or places.find(following, [output])):
                label: dict[str, Any] = {"answer" if last else BRIDGES[number]: Entity(output)}
                found[at] = replace(chain, **label)
            else:
                del found[at]
    return [chain for chain in found.values() if all(step.target.name for step in chain.steps)]


def _unlabelled(chain: Chain) -> Chain:
    changes: dict[str, Any] = dict.fromkeys(ENTITIES, NO_ENTITY)
    if chain.steps[0].can_be_asked:  # The model's own bridges can then go into the noun phrases.
        later = zip(PROMPTS[1:], chain.steps[1:], strict=False)
        changes |= {column: "" for column, step in later if step.relation.wordings}
    else:
        changes["bridge"] = Entity(
            places.difference(chain.second_hop_prompt, chain.composed_prompt)
        )
    return replace(chain, **changes)
