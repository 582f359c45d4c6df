"""Chains whose bridge and answer are the model's own, found a hop at a time."""

from collections.abc import Sequence
from dataclasses import replace

from compositional.twohop.data.chains import Chain, Entity
from compositional.twohop.data.matching import key
from compositional.twohop.experiments.hops import outputs
from compositional.twohop.model.prompts import Prompter

_BLANK = Entity("")


def self_labelled(prompter: Prompter, chains: Sequence[Chain]) -> list[Chain]:
    """Any labels are set aside first. A chain is left out if the model says nothing to a hop."""
    found = [replace(chain, bridge=_BLANK, answer=_BLANK) for chain in chains]
    said = outputs(prompter, [prompter.first_hop(chain) for chain in found])
    found = [replace(c, bridge=Entity(s)) for c, s in zip(found, said, strict=True) if key(s)]
    said = outputs(prompter, [prompter.guide(chain) for chain in found])
    return [replace(c, answer=Entity(s)) for c, s in zip(found, said, strict=True) if key(s)]
