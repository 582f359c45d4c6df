"""The chains whose hops a model knows, each with the other chains that its controls need."""

import functools
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from compositional.data.chains.cells import HOPS
from compositional.data.chains.chain import Chain
from compositional.data.chains.matching import key, naming
from compositional.data.chains.places import last_relation

CANDIDATES = 100  # Tried for each control, so that the cost is in proportion to the chains.


@dataclass(frozen=True)
class Known:
    """A chain with its bridge and answer as the model spells them, when asked hop by hop.

    A longer chain is folded into two hops, so this is its last bridge.
    """

    chain: Chain
    bridge: str
    answer: str


@dataclass(frozen=True)
class Case(Known):
    bridge_id: int
    outcome: str  # success or failure
    distractors: tuple[Known, ...]  # Up to two, with the same second relation, other bridges.
    sibling: Known | None  # The same first hop, and another second.
    earlier: tuple[str, ...] = ()  # The bridges that were folded away, as the model spells them.

    @property
    def columns(self) -> dict[str, object]:
        return {"chain": self.chain.id, "bridge_id": self.bridge_id}


def cases(chains: Sequence[Chain], hops: pd.DataFrame, seed: int) -> list[Case]:
    """The cases, ordered so that the first n of each outcome have as many bridges as they can."""
    rows, spelt, earlier = {}, [], {}
    for whole, row in zip(chains, hops.itertuples(), strict=True):
        said = (getattr(row, f"{name}_output") for name in HOPS)
        named = [naming(next(said), step.target.names) for step in whole.steps]
        if named[-1]:
            chain = whole.folded()
            *before, bridge = (n or b.name for n, b in zip(named, whole.bridges, strict=False))
            rows[chain], earlier[chain] = row, tuple(before)
            spelt.append(Known(chain, bridge, named[-1]))
    # A rival's bridge must be as well known as this one, or it would be a weak control.
    known = [own for own in spelt if rows[own.chain].outcome != "a hop unknown"]
    by_bridge = _grouped(spelt, lambda chain: chain.bridge.name)
    by_second, by_both = _grouped(known, last_relation), _grouped(known, relations)
    successes = [own for own in known if rows[own.chain].outcome == "success"]
    rng = random.Random(seed)

    def some(pool: list[Known]) -> list[Known]:
        return rng.sample(pool, min(len(pool), CANDIDATES))

    found = []
    for own in rng.sample(known, len(known)):
        chain, row = own.chain, rows[own.chain]
        second = last_relation(chain)
        distractors = some(by_both[relations(chain)]) + some(by_second[second])
        siblings = (
            _as_sibling(chain, other)
            for other in some(by_bridge[chain.bridge.name])
            if last_relation(other.chain) != second and key(other.answer) != key(own.answer)
        )
        controls = (_unlike(own, distractors), next(siblings, None), earlier[chain])
        # Unused, but without this draw a seed would not give the recorded controls.
        some(successes)
        found.append(Case(chain, own.bridge, own.answer, row.bridge_id, row.outcome, *controls))
    seen: Counter[tuple[int, str]] = Counter()

    def turn(case: Case) -> int:
        seen[case.bridge_id, case.outcome] += 1
        return seen[case.bridge_id, case.outcome]

    # Within each turn, the cases that have all their controls come first.
    found.sort(key=lambda case: case.sibling is None or len(case.distractors) < 2)
    return sorted(found, key=turn)


def relations(chain: Chain) -> tuple[object, ...]:
    """A value that is equal for chains of one kind."""
    return chain.first_hop, chain.relations, last_relation(chain)


def _as_sibling(chain: Chain, other: Known) -> Known:
    """The other's second hop on this chain's first. Finished prompts cannot be joined so."""
    theirs = other.chain
    if chain.composed_prompt or chain.second_hop_prompt or theirs.second_hop_prompt:
        return other
    return replace(other, chain=replace(chain, second_hop=theirs.second_hop, answer=theirs.answer))


def _grouped(pool: list[Known], by: Callable[[Chain], object]) -> dict[object, list[Known]]:
    groups = defaultdict(list)
    for known in pool:
        groups[by(known.chain)].append(known)
    return groups


@functools.lru_cache(maxsize=10_000)
def _keys(chain: Chain) -> frozenset[str]:
    return frozenset(map(key, chain.bridge.names + chain.answer.names))


def _unlike(own: Known, pool: list[Known]) -> tuple[Known, ...]:
    """The first two that share no bridge or answer with this chain, or with each other."""

    chosen, taken = [], _keys(own.chain)
    for other in pool:
        if not taken & _keys(other.chain):
            chosen.append(other)
            taken |= _keys(other.chain)
            if len(chosen) == 2:
                break
    return tuple(chosen)
