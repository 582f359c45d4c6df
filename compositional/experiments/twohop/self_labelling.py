"""Label chains with the model's own bridges and answers, for an edit that is given no labels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from compositional.data.chains import spans
from compositional.data.chains.chain import NO_ENTITY, Chain, Entity
from compositional.data.chains.columns import BRIDGES, ENTITIES, HOPS, PROMPTS
from compositional.data.chains.matching import extract_answer, normalize
from compositional.experiments.twohop.accuracy import outputs
from compositional.models.pretrained.prompts import Prompter


def self_labelled(prompter: Prompter, chains: Sequence[Chain]) -> list[Chain]:
    """The chains with the model's own bridges and answer, found a hop at a time.

    Any labels are set aside first. A chain is skipped if the model says nothing to a hop. A hop
    that has only a verbatim prompt names its bridge already. Its chain is kept if the model gave
    that very name, or if there is no first hop to ask.
    """
    kept = {at: _unlabelled(chain) for at, chain in enumerate(chains)}
    for hop in range(len(HOPS)):
        due = {at: c for at, c in kept.items() if hop < c.hops and c.steps[hop].can_be_asked}
        said = outputs(prompter, [prompter.hop(chain, hop) for chain in due.values()])
        for (at, chain), output in zip(due.items(), said, strict=True):
            name = extract_answer(output)
            is_last = hop == chain.hops - 1
            next_prompt = "" if is_last else chain.steps[hop + 1].prompt
            if normalize(name) and (not next_prompt or spans.find(next_prompt, [name])):
                label: dict[str, Any] = {"answer" if is_last else BRIDGES[hop]: Entity(name)}
                kept[at] = replace(chain, **label)
            else:
                del kept[at]
    return [chain for chain in kept.values() if all(step.target.name for step in chain.steps)]


def _unlabelled(chain: Chain) -> Chain:
    columns: dict[str, Any] = dict.fromkeys(ENTITIES, NO_ENTITY)
    if chain.steps[0].can_be_asked:  # The model's own bridges can then go into the noun phrases.
        for column, step in zip(PROMPTS[1:], chain.steps[1:], strict=False):
            if step.relation.wordings:
                columns[column] = ""
    else:
        named_in_guide = spans.difference(chain.second_hop_prompt, chain.composed_prompt)
        columns["bridge"] = Entity(named_in_guide)
    return replace(chain, **columns)
