"""The grammar's frames, and the derivation trees that are built from them."""

from dataclasses import dataclass
from typing import NamedTuple

from compositional.data.grammar.lexicon import Noun, Verb


class Slot(NamedTuple):
    """A place after the verb."""

    marker: str  # The word that introduces it, if any.
    role: str  # Its name in the logical form.
    relation: str  # Its name as a dependency.


DIRECT = Slot("", "theme", "dobj")
INDIRECT = Slot("", "recipient", "iobj")
TO = Slot("to", "recipient", "to")
BY = Slot("by", "agent", "by")
THAT = Slot("that", "ccomp", "ccomp")
INFINITIVE = Slot("to", "xcomp", "xcomp")


class Frame(NamedTuple):
    """One way to build a clause around a verb."""

    weight: float  # In proportion to its probability.
    verb: str  # The class of verb.
    subject: str  # The subject's role.
    slots: tuple[Slot, ...] = ()
    passive: bool = False


# The sampler and the parser both read this table. The weights bring the shares of passives,
# that-clauses and infinitives near those in Kumon and Yanaka's data.
FRAMES = (
    Frame(6, "unergative", "agent"),
    Frame(4, "unaccusative", "theme"),
    Frame(18, "transitive", "agent", (DIRECT,)),
    Frame(5, "transitive", "theme", (), passive=True),
    Frame(14, "transitive", "theme", (BY,), passive=True),
    Frame(7, "ditransitive", "agent", (INDIRECT, DIRECT)),
    Frame(7, "ditransitive", "agent", (DIRECT, TO)),
    Frame(5, "ditransitive", "theme", (TO,), passive=True),
    Frame(8, "ditransitive", "theme", (TO, BY), passive=True),
    Frame(5, "ditransitive", "recipient", (DIRECT,), passive=True),
    Frame(8, "ditransitive", "recipient", (DIRECT, BY), passive=True),
    Frame(14, "complement", "agent", (THAT,)),
    Frame(9, "control", "agent", (INFINITIVE,)),
)
INFINITIVE_FRAMES = tuple(f for f in FRAMES if not f.passive and INFINITIVE not in f.slots)
# A relative clause lacks its subject or, in one of these frames, its direct object.
GAP_FRAMES = tuple(f for f in FRAMES if not f.passive and DIRECT in f.slots)


@dataclass(frozen=True)
class PP:
    preposition: str
    place: "NP"


@dataclass(frozen=True)
class NP:
    noun: Noun
    determiner: str = ""  # A name has none.
    modifier: "PP | Clause | None" = None


@dataclass(frozen=True)
class Clause:
    """None stands for an argument that is understood: a gap, or an infinitive's subject."""

    frame: Frame
    verb: Verb
    subject: NP | None
    complements: "tuple[NP | Clause | None, ...]"

    @property
    def filled(self) -> "list[tuple[Slot, NP | Clause | None]]":
        return list(zip(self.frame.slots, self.complements, strict=True))
