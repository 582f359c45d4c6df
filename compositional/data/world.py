"""An invented world of people, with facts about them and the two-hop chains that those make.

A *first* relation leads from a subject to a bridge, as "the mentor of Kavo". A *second* relation
leads from a bridge to an answer, as "the doctor of Lumi". Everyone has one of each, drawn at
random, so a model can know a fact only by having learnt it. The names and words are model-written.

>>> world = invent(seed=0, trained=0.8)
>>> path = world.paths("held out")[0]
>>> world.answer(path) == world.facts[path.second, world.facts[path.first, path.subject]]
True
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from compositional.data.chains.chain import Chain

PEOPLE = (
    *("Bazo", "Belku", "Brisa", "Dovi", "Druna", "Felko", "Fiba", "Gavu", "Gorli", "Hesko"),
    *("Huvi", "Jarno", "Jolu", "Kavo", "Kesti", "Krelu", "Lumi", "Lorvo", "Mavi", "Morlu"),
    *("Nelko", "Nuva", "Olvi", "Pavu", "Pirko", "Quena", "Relvo", "Rusa", "Sabo", "Selki"),
    *("Tavi", "Torlu", "Ulmo", "Varsa", "Vuli", "Wenko", "Yalu", "Yorvi", "Zelko", "Zuvi"),
)
# Each relation has three nouns, which give its three paraphrases.
FIRST = {
    "mentor": ("mentor", "teacher", "tutor"),
    "rival": ("rival", "opponent", "competitor"),
    "friend": ("friend", "pal", "companion"),
    "boss": ("boss", "employer", "manager"),
    "guest": ("guest", "visitor", "caller"),
    "helper": ("helper", "assistant", "aide"),
    "tenant": ("tenant", "lodger", "boarder"),
    "hero": ("hero", "idol", "favourite"),
    "heir": ("heir", "successor", "inheritor"),
    "critic": ("critic", "reviewer", "detractor"),
}
SECOND = {
    "doctor": ("doctor", "physician", "medic"),
    "lawyer": ("lawyer", "attorney", "solicitor"),
    "barber": ("barber", "hairdresser", "stylist"),
    "tailor": ("tailor", "dressmaker", "outfitter"),
    "banker": ("banker", "lender", "financier"),
    "priest": ("priest", "pastor", "vicar"),
    "grocer": ("grocer", "shopkeeper", "storekeeper"),
    "driver": ("driver", "chauffeur", "cabbie"),
    "cook": ("cook", "chef", "caterer"),
    "chemist": ("chemist", "pharmacist", "apothecary"),
}
NOUNS = FIRST | SECOND
PARAPHRASES = 3
VILLAGE = 5  # People in each, where the subject predicts the answer.

Fact = tuple[str, str]  # A relation, and the person whom it is of.


class Path(NamedTuple):
    """A chain, by its parts: the `second` of the `first` of the `subject`."""

    subject: str
    first: str
    second: str


@dataclass(frozen=True, eq=False, repr=False)
class World:
    facts: dict[Fact, str]
    unseen: frozenset[Fact]  # They are taught alone, and are in no trained chain.
    trained: frozenset[Path]

    def bridge(self, path: Path) -> str:
        return self.facts[path.first, path.subject]

    def answer(self, path: Path) -> str:
        return self.facts[path.second, self.bridge(path)]

    def split(self, path: Path) -> str:
        """A "held out" chain is new, but both its facts were in trained chains."""
        first_unseen = (path.first, path.subject) in self.unseen
        second_unseen = (path.second, self.bridge(path)) in self.unseen
        if first_unseen and second_unseen:
            return "both facts unseen"
        if first_unseen:
            return "first fact unseen"
        if second_unseen:
            return "second fact unseen"
        return "trained" if path in self.trained else "held out"

    def paths(self, split: str | None = None) -> list[Path]:
        """Those of one split, or else all."""
        every = (Path(*parts) for parts in product(PEOPLE, FIRST, SECOND))
        return [path for path in every if split in (None, self.split(path))]

    def chain(self, path: Path, id: int = 0) -> Chain:
        """As `diagnose` takes it. Its `relations` is its split, so that tables keep those apart."""
        return Chain(
            subject=path.subject,
            first_hop=phrases(path.first),
            bridge=self.bridge(path),
            second_hop=phrases(path.second),
            answer=self.answer(path),
            relations=self.split(path),
            id=id,
        )

    def record(self) -> dict[str, object]:
        """All of it, as JSON holds it."""
        facts = {
            relation: {person: self.facts[relation, person] for person in PEOPLE}
            for relation in NOUNS
        }
        return {"facts": facts, "unseen": sorted(self.unseen), "trained": sorted(self.trained)}


def phrases(relation: str) -> list[str]:
    return [f"the {noun} of {{}}" for noun in NOUNS[relation]]


def invent(seed: int, *, trained: float, villages: bool = False) -> World:
    """`trained` is the share of the chains of seen facts that training may use.

    With `villages` the subject predicts the answer. A village shares its doctor and its other
    second relations, and a first relation stays in the village, unless the fact is unseen.
    """
    rng = random.Random(seed)
    people = rng.sample(PEOPLE, len(PEOPLE))
    # Each person has one unseen fact of either kind, and each relation has as many as any other.
    unseen = frozenset(
        (relations[number % len(relations)], person)
        for relations in (list(FIRST), list(SECOND))
        for number, person in enumerate(rng.sample(people, len(people)))
    )
    if villages:
        facts = _village_facts(people, unseen, rng)
    else:
        facts = {}
        for relation in NOUNS:
            facts |= _shuffled_facts(relation, people, rng)
    seen = World(facts, unseen, trained=frozenset()).paths("held out")
    return World(facts, unseen, frozenset(rng.sample(seen, round(trained * len(seen)))))


def _shuffled_facts(relation: str, people: Sequence[str], rng: random.Random) -> dict[Fact, str]:
    """Each person is the mentor, say, of exactly one other."""
    while True:
        others = rng.sample(people, len(people))
        if all(other != person for person, other in zip(people, others, strict=True)):
            return {(relation, person): other for person, other in zip(people, others, strict=True)}


def _village_facts(
    people: Sequence[str], unseen: frozenset[Fact], rng: random.Random
) -> dict[Fact, str]:
    facts: dict[Fact, str] = {}
    for start in range(0, len(people), VILLAGE):
        village = people[start : start + VILLAGE]
        strangers = [person for person in people if person not in village]
        for relation in FIRST:
            facts |= _shuffled_facts(relation, village, rng)
            for person in village:
                if (relation, person) in unseen:
                    facts[relation, person] = rng.choice(strangers)
        for relation in SECOND:
            shared = rng.choice(strangers)
            facts |= {(relation, person): shared for person in village}
    return facts
