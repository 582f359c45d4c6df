"""The chains whose two hops a model knows, each with the other chains that its controls need."""

import functools
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from compositional.twohop.data.chains import Chain
from compositional.twohop.data.matching import key, naming

CANDIDATES = 100  # Tried for each control, so that the cost is in proportion to the chains.


@dataclass(frozen=True)
class Known:
    """A chain with its bridge and answer as the model spells them, when asked hop by hop."""

    chain: Chain
    bridge: str
    answer: str


@dataclass(frozen=True)
class Case(Known):
    bridge_id: int
    outcome: str  # success or failure
    rivals: tuple[Known, ...]  # Up to two, with the same second relation and other bridges.
    sibling: Known | None  # The same first hop, and another second.

    @property
    def columns(self) -> dict[str, object]:
        return {"chain": self.chain.id, "bridge_id": self.bridge_id}


def cases(chains: Sequence[Chain], hops: pd.DataFrame, seed: int) -> list[Case]:
    """The cases, ordered so that the first n of each outcome have as many bridges as they can."""
    rows = dict(zip(chains, hops.itertuples(), strict=True))
    spelt = [
        Known(
            chain,
            naming(row.first_hop_output, chain.bridge.names) or chain.bridge.name,
            naming(row.second_hop_output, chain.answer.names),
        )
        for chain, row in rows.items()
        if row.second_hop_correct
    ]
    # A rival's bridge must be as well known as this one, or it would be a weak control.
    known = [own for own in spelt if rows[own.chain].first_hop_correct]
    by_bridge = _grouped(spelt, lambda chain: chain.bridge.name)
    by_second = _grouped(known, lambda chain: chain.second_hop)
    by_both = _grouped(known, lambda chain: (chain.first_hop, chain.second_hop))
    successes = [own for own in known if rows[own.chain].outcome == "success"]
    rng = random.Random(seed)

    def some(pool: list[Known]) -> list[Known]:
        return rng.sample(pool, min(len(pool), CANDIDATES))

    found = []
    for own in rng.sample(known, len(known)):
        chain, row = own.chain, rows[own.chain]
        rivals = some(by_both[chain.first_hop, chain.second_hop]) + some(
            by_second[chain.second_hop]
        )
        siblings = (
            replace(
                other,
                chain=replace(chain, second_hop=other.chain.second_hop, answer=other.chain.answer),
            )
            for other in some(by_bridge[chain.bridge.name])
            if other.chain.second_hop != chain.second_hop and key(other.answer) != key(own.answer)
        )
        controls = (_unlike(own, rivals), next(siblings, None))
        some(
            successes
        )  # Unused, but without this draw a seed would not give the recorded controls.
        found.append(Case(chain, own.bridge, own.answer, row.bridge_id, row.outcome, *controls))
    seen: Counter[tuple[int, str]] = Counter()

    def turn(case: Case) -> int:
        seen[case.bridge_id, case.outcome] += 1
        return seen[case.bridge_id, case.outcome]

    # Within each turn, the cases that have all their controls come first.
    found.sort(key=lambda case: case.sibling is None or len(case.rivals) < 2)
    return sorted(found, key=turn)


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
