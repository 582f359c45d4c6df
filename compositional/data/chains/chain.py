"""Chains of two to four hops, and the built-in ones."""

import functools
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

from compositional.core import arguments
from compositional.data.chains import columns
from compositional.data.chains.columns import COLUMNS, ENTITIES, HOPS, NOTES, PROMPTS, Texts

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


NO_ENTITY, NO_RELATION = Entity(""), Relation("", ())


class Step(NamedTuple):
    """One hop of a chain, as it is asked alone."""

    source: str  # The subject, or the bridge before it.
    relation: Relation
    prompt: str  # The user's own, or "".
    target: Entity

    @property
    def can_be_asked(self) -> bool:
        return bool(self.prompt or (self.source and self.relation.wordings))


@dataclass(frozen=True, init=False, repr=False)
class Chain:
    """Two facts that meet at a bridge: subject → (first hop) → bridge → (second hop) → answer.

    The arguments are the [columns of a file](formats.md#chains), and are read in the same way. A
    hop is a noun phrase with one `{}`. Several wordings or names are parted by `|`, or are a list.

    A [finished prompt](twohop.md#your-own-prompts) is asked word for word, in place of the one that
    the hops would make. A [longer chain](twohop.md#three-and-four-hops) goes on from `second_hop`
    through `second_bridge` and `third_hop`, then `third_bridge` and `fourth_hop`, to its `answer`.

    `bridge` and `answer` then have a `name`, and `names`: all that count as right. `first_hop` and
    `second_hop` have a `name` and `wordings`. Chains that share an `id` are numbered afresh when
    they are used together.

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
    >>> Chain(
    ...     second_hop_prompt="Stephen King was born in",
    ...     composed_prompt="The author of Misery was born in",
    ...     bridge="Stephen King",
    ...     answer="Portland",
    ... ).hops
    2
    """

    subject: str
    first_hop: Relation
    bridge: Entity
    second_hop: Relation
    answer: Entity
    id: int
    second_bridge: Entity
    third_hop: Relation
    third_bridge: Entity
    fourth_hop: Relation
    first_hop_prompt: str
    second_hop_prompt: str
    third_hop_prompt: str
    fourth_hop_prompt: str
    composed_prompt: str
    description: str  # The words of `composed_prompt` that stand for the last bridge.
    relations: str  # The user's name for this kind of chain.

    def __init__(
        self,
        subject: str = "",
        first_hop: Cell | Relation = "",
        bridge: Cell | Entity = "",
        second_hop: Cell | Relation = "",
        answer: Cell | Entity = "",
        *,
        bridge_aliases: Cell = (),
        answer_aliases: Cell = (),
        id: int = 0,
        first_hop_prompt: str = "",
        second_hop_prompt: str = "",
        composed_prompt: str = "",
        description: str = "",
        relations: str = "",
        second_bridge: Cell | Entity = "",
        second_bridge_aliases: Cell = (),
        third_hop: Cell | Relation = "",
        third_hop_prompt: str = "",
        third_bridge: Cell | Entity = "",
        third_bridge_aliases: Cell = (),
        fourth_hop: Cell | Relation = "",
        fourth_hop_prompt: str = "",
    ) -> None:
        parts = _parts(locals(), labelled=False)  # Each argument but `id` is a column.
        vars(self).update(parts, id=arguments.whole_number("id", id))  # It is frozen.

    @property
    def hops(self) -> int:
        """How many it has: 2, 3 or 4."""
        third = bool(self.third_hop.wordings or self.third_hop_prompt)
        return 2 + third + bool(self.fourth_hop.wordings or self.fourth_hop_prompt)

    @property
    def bridges(self) -> tuple[Entity, ...]:
        """One fewer than its hops, from the subject's end."""
        return (self.bridge, self.second_bridge, self.third_bridge)[: self.hops - 1]

    @property
    def steps(self) -> tuple[Step, ...]:
        sources = (self.subject, *(bridge.name for bridge in self.bridges))
        relations = (getattr(self, name) for name in HOPS)
        prompts = (getattr(self, name) for name in PROMPTS)
        return tuple(map(Step, sources, relations, prompts, (*self.bridges, self.answer)))

    @property
    def kind(self) -> str:
        """What the tables call its `relations`."""
        names = [step.relation.name for step in self.steps]
        return self.relations or (" → ".join(names) if all(names) else "finished prompts")

    def nested(self, hops: int) -> Relation:
        """Its first so many hops as one phrase. It has no wordings unless all of them do."""
        relations = [step.relation for step in self.steps[:hops]]
        if not self.subject or not all(relation.wordings for relation in relations):
            return NO_RELATION
        wordings = ["{}"] * max(len(relation.wordings) for relation in relations)
        for relation in relations:
            wordings = [relation.wording(at).replace("{}", w) for at, w in enumerate(wordings)]
        return Relation(" → ".join(relation.name for relation in relations), tuple(wordings))

    def folded(self) -> "Chain":
        """The same question as two hops that meet at its last bridge, where it can be edited."""
        if self.hops == 2:
            return self
        last = self.steps[-1]
        return Chain(
            self.subject,
            self.nested(self.hops - 1),
            self.bridges[-1],
            last.relation,
            self.answer,
            id=self.id,
            second_hop_prompt=last.prompt,
            composed_prompt=self.composed_prompt,
            description=self.description,
            relations=self.kind,
        )

    def __repr__(self) -> str:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return f"Chain({', '.join(f'{n}={v!r}' for n, v in values.items() if _filled(v))})"


def chain_from(row: Mapping[str, Any], labelled: bool = True, id: int = 0) -> Chain:
    """The chain of a file's row, by column. If `labelled`, it needs its bridges and its answer."""
    chain = object.__new__(Chain)
    vars(chain).update(_parts(row, labelled), id=id)
    return chain


def _filled(value: Any) -> bool:
    if isinstance(value, Entity | Relation):
        return bool(value.name if isinstance(value, Entity) else value.wordings)
    return not columns.is_blank(value)


def _parts(row: Mapping[str, Any], labelled: bool) -> dict[str, object]:
    """A chain's fields. An `Entity` or a `Relation` is taken as it is."""
    given = {name: row[name] for name in COLUMNS if name in row and _filled(row[name])}
    ready = {name: value for name, value in given.items() if isinstance(value, Entity | Relation)}
    required = columns.needed(given, labelled)
    raw = {name: given.get(name) for name in (*required, *given) if name not in ready}
    texts = columns.read_cells(raw, required)

    def text(name: str) -> str:
        return (texts.get(name) or ("",))[0]

    def entity(name: str) -> Entity:
        own = ready.get(name)
        usual, *others = own.names if isinstance(own, Entity) else texts.get(name) or [""]
        return Entity(usual, (*others, *texts.get(f"{name}_aliases", ()))) if usual else NO_ENTITY

    return {
        "subject": text("subject"),
        **{name: ready.get(name) or _relation(texts.get(name, ())) for name in HOPS},
        **{name: entity(name) for name in ENTITIES},
        **{name: text(name) for name in PROMPTS + NOTES},
    }


@functools.lru_cache(maxsize=1_000)
def _relation(wordings: Texts) -> Relation:
    """With one wording, derive another to test on: "the author of {}" gives "{}'s author"."""
    if not wordings:
        return NO_RELATION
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
