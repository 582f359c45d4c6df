"""Two-hop chains, and the built-in ones."""

import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from compositional.core import arguments
from compositional.twohop.data.cells import COLUMNS, UNLABELLED, Texts, read_cells

Cell = str | Sequence[str]


@dataclass(frozen=True)
class Entity:
    name: str
    aliases: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, *self.aliases)


@dataclass(frozen=True)
class Relation:
    """Its wordings are noun phrases with a slot, as "the author of {}". The first is the usual."""

    name: str
    wordings: tuple[str, ...]

    def wording(self, number: int) -> str:
        """That wording, or the usual one if there are too few."""
        return self.wordings[number if number < len(self.wordings) else 0]


@dataclass(frozen=True, init=False)
class Chain:
    """Two facts that meet at a bridge: subject → (first hop) → bridge → (second hop) → answer.

    The arguments are the [columns of a file](formats.md#chains), and are read in the same way. A
    hop is a noun phrase with one `{}`. Several wordings or names are parted by `|`, or are a list.

    `bridge` and `answer` then have a `name`, and `names`: all that count as right. `first_hop` and
    `second_hop`, which are also `first` and `second`, have a `name` and `wordings`. Chains that
    share an `id` are numbered afresh when they are used together.

    >>> chain = Chain(
    ...     subject="Misery",
    ...     first_hop="the author of {}",
    ...     bridge="Stephen King",
    ...     second_hop="the country of birth of {}",
    ...     answer="United States",
    ...     answer_aliases="USA|America",
    ... )
    >>> chain.bridge.name, chain.answer.names
    ('Stephen King', ('United States', 'USA', 'America'))
    """

    subject: str
    first_hop: Relation
    bridge: Entity
    second_hop: Relation
    answer: Entity
    id: int

    def __init__(
        self,
        subject: str,
        first_hop: Cell | Relation,
        bridge: Cell | Entity = "",
        second_hop: Cell | Relation = "",
        answer: Cell | Entity = "",
        *,
        bridge_aliases: Cell = (),
        answer_aliases: Cell = (),
        id: int = 0,
    ) -> None:
        values = (subject, first_hop, bridge, second_hop, answer, bridge_aliases, answer_aliases)
        given = dict(zip(COLUMNS, values, strict=True))
        ready = {name: v for name, v in given.items() if isinstance(v, Entity | Relation)}
        texts = read_cells({name: v for name, v in given.items() if name not in ready}, UNLABELLED)
        parts: dict[str, object] = {"subject": texts["subject"][0]}
        for name in ("first_hop", "second_hop"):
            parts[name] = ready.get(name) or _relation(texts[name])
        for name in ("bridge", "answer"):
            entity = ready.get(name)
            usual, *others = entity.names if isinstance(entity, Entity) else texts[name] or [""]
            parts[name] = Entity(usual, (*others, *texts[f"{name}_aliases"]))
        vars(self).update(parts, id=arguments.whole_number("id", id))  # It is frozen.

    @property
    def first(self) -> Relation:
        return self.first_hop

    @property
    def second(self) -> Relation:
        return self.second_hop


def _relation(wordings: Texts) -> Relation:
    """With one wording, derive another to test on: "the author of {}" gives "{}'s author"."""
    clause = r"\b(?:that|who|which|where|in|on|at|by|to|for|with|part|north|south|east|west)\b"
    plain = re.fullmatch(rf"the (?!.*{clause})(.+) of \{{\}}", wordings[0])
    derived = (f"{{}}'s {plain[1]}",) if plain and len(wordings) == 1 else ()
    return Relation(wordings[0], wordings + derived)


def built_in() -> list[Chain]:
    """The chains that join the model-written facts of facts.toml."""
    facts = tomllib.loads(Path(__file__).with_name("facts.toml").read_text(encoding="utf-8"))

    def entity(name: str) -> Entity:
        return Entity(name, tuple(facts["aliases"].get(name, ())))

    def hop(number: int) -> dict[Relation, dict[str, str]]:
        return {
            Relation(name, tuple(relation["phrases"])): relation["facts"]
            for name, relation in facts["relations"].items()
            if relation["hop"] == number
        }

    joined = [
        (subject, first, entity(bridge), second, entity(answers[bridge]))
        for first, bridges in hop(1).items()
        for second, answers in hop(2).items()
        for subject, bridge in bridges.items()
        if bridge in answers
    ]
    return [Chain(*parts, id=number) for number, parts in enumerate(joined)]
