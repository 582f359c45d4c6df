"""Chains of two to four hops, and the built-in ones."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

from compositional.core import arguments
from compositional.data.chains import columns, paraphrases
from compositional.data.chains.columns import BRIDGES, COLUMNS, ENTITIES, HOPS, NOTES, PROMPTS

Cell = str | Sequence[str]


@dataclass(frozen=True)
class Entity:
    name: str
    aliases: tuple[str, ...] = ()
    # For the bridge of a folded chain, the names of the bridges that came before it.
    earlier: tuple[str, ...] = field(default=(), compare=False, repr=False)

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, *self.aliases)


@dataclass(frozen=True)
class Relation:
    """Its wordings are noun phrases with a slot, as "the author of {}". The first is the usual."""

    name: str
    written: tuple[str, ...]
    # A paraphrase that is safe in one chain may not be in another, though the relation is the same.
    derived: tuple[str, ...] = field(default=(), compare=False)

    @property
    def wordings(self) -> tuple[str, ...]:
        return self.written + self.derived

    def wording(self, number: int) -> str:
        """That wording, or the usual one if there are too few."""
        return self.wordings[number if number < len(self.wordings) else 0]


NO_ENTITY, NO_RELATION = Entity(""), Relation("", ())


class Step(NamedTuple):
    """One hop of a chain, as it is asked alone."""

    source: str  # The subject, or the bridge before it.
    relation: Relation
    prompt: str  # The user's verbatim prompt, or "".
    target: Entity

    @property
    def can_be_asked(self) -> bool:
        return bool(self.prompt or (self.source and self.relation.wordings))


@dataclass(frozen=True, init=False, repr=False)
class Chain:
    """Two facts that meet at a bridge: subject → (first hop) → bridge → (second hop) → answer.

    The arguments are the [columns of a file](formats.md#chains), and are read in the same way. A
    hop is a noun phrase with one `{}`. Several wordings or names are a list, or have `|` between.

    A [verbatim prompt](formats.md#verbatim-prompts) is asked word for word, in place of the one
    that the hops would make. A [longer chain](formats.md#longer-chains) goes on from `second_hop`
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
        row = {
            "subject": subject,
            "first_hop": first_hop,
            "second_hop": second_hop,
            "third_hop": third_hop,
            "fourth_hop": fourth_hop,
            "bridge": bridge,
            "second_bridge": second_bridge,
            "third_bridge": third_bridge,
            "answer": answer,
            "bridge_aliases": bridge_aliases,
            "second_bridge_aliases": second_bridge_aliases,
            "third_bridge_aliases": third_bridge_aliases,
            "answer_aliases": answer_aliases,
            "first_hop_prompt": first_hop_prompt,
            "second_hop_prompt": second_hop_prompt,
            "third_hop_prompt": third_hop_prompt,
            "fourth_hop_prompt": fourth_hop_prompt,
            "composed_prompt": composed_prompt,
            "description": description,
            "relations": relations,
        }
        self._freeze(_read_row(row, labelled=False), id=arguments.whole_number("id", id))

    def _freeze(self, values: Mapping[str, object], *, id: int) -> None:
        """Set the fields, which a frozen dataclass allows only through `object`."""
        for name, value in values.items():
            object.__setattr__(self, name, value)
        object.__setattr__(self, "id", id)

    @property
    def hops(self) -> int:
        """How many it has: 2, 3 or 4."""
        count = 2
        if self.third_hop.wordings or self.third_hop_prompt:
            count += 1
        if self.fourth_hop.wordings or self.fourth_hop_prompt:
            count += 1
        return count

    @property
    def bridges(self) -> tuple[Entity, ...]:
        """One fewer than its hops, from the subject's end."""
        return (self.bridge, self.second_bridge, self.third_bridge)[: self.hops - 1]

    @property
    def steps(self) -> tuple[Step, ...]:
        bridges = self.bridges
        sources = (self.subject, *(bridge.name for bridge in bridges))
        targets = (*bridges, self.answer)
        relations = (self.first_hop, self.second_hop, self.third_hop, self.fourth_hop)
        prompts = (
            self.first_hop_prompt,
            self.second_hop_prompt,
            self.third_hop_prompt,
            self.fourth_hop_prompt,
        )
        return tuple(map(Step, sources, relations, prompts, targets))  # As many as the targets.

    @property
    def kind(self) -> str:
        """What the tables call its `relations`. Saved diagnoses are paired by it."""
        names = [step.relation.name for step in self.steps]
        return self.relations or (" → ".join(names) if all(names) else "finished prompts")

    def names_before(self, hops: int) -> tuple[str, ...]:
        """The names of the subject, and of the bridges that so many hops pass through."""
        passed = [name for bridge in self.bridges[: hops - 1] for name in bridge.names]
        return (self.subject, *self.bridge.earlier, *passed)

    def source_names(self, number: int) -> tuple[str, ...]:
        """The names of what one hop starts from, counted from 0."""
        return self.bridges[number - 1].names if number else self.names_before(1)

    def nested(self, hops: int) -> Relation:
        """Its first so many hops as one phrase. It has no wordings unless all of them do."""
        relations = [step.relation for step in self.steps[:hops]]
        if not self.subject or not all(relation.wordings for relation in relations):
            return NO_RELATION
        wordings = []
        for number in range(max(len(relation.wordings) for relation in relations)):
            phrase = "{}"
            for relation in relations:
                phrase = relation.wording(number).replace("{}", phrase)
            wordings.append(phrase)
        return Relation(" → ".join(relation.name for relation in relations), tuple(wordings))

    def folded(self) -> "Chain":
        """The same question as two hops that meet at its last bridge, where it can be edited."""
        if self.hops == 2:
            return self
        last = self.steps[-1]
        return Chain(
            subject=self.subject,
            first_hop=self.nested(self.hops - 1),
            bridge=replace(self.bridges[-1], earlier=self.names_before(self.hops - 1)[1:]),
            second_hop=last.relation,
            answer=self.answer,
            id=self.id,
            second_hop_prompt=last.prompt,
            composed_prompt=self.composed_prompt,
            description=self.description,
            relations=self.kind,
        )

    def __repr__(self) -> str:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        shown = [f"{name}={value!r}" for name, value in values.items() if _is_filled(value)]
        return f"Chain({', '.join(shown)})"


def chain_from(row: Mapping[str, Any], *, labelled: bool, id: int) -> Chain:
    """The chain of a file's row, by column. If `labelled`, it needs its bridges and its answer."""
    chain = object.__new__(Chain)  # `Chain(...)` never requires those.
    chain._freeze(_read_row(row, labelled=labelled), id=id)
    return chain


def _is_filled(value: Any) -> bool:
    if isinstance(value, Entity):
        return bool(value.name)
    if isinstance(value, Relation):
        return bool(value.wordings)
    return not columns.is_blank(value)


def _read_row(row: Mapping[str, Any], *, labelled: bool) -> dict[str, object]:
    """A chain's fields, from its columns. An `Entity` or a `Relation` is taken as it is."""
    filled = {name: row[name] for name in COLUMNS if name in row and _is_filled(row[name])}
    ready = {name: value for name, value in filled.items() if isinstance(value, (Entity, Relation))}
    required = columns.required(filled, labelled=labelled)
    cells = {name: filled.get(name) for name in (*required, *filled) if name not in ready}
    texts = columns.read_cells(cells, required)

    values: dict[str, Any] = {}
    for name in ("subject", *PROMPTS, *NOTES):
        values[name] = texts[name][0] if texts.get(name) else ""
    for name in HOPS:
        wordings = texts.get(name, ())
        values[name] = ready.get(name) or Relation(wordings[0] if wordings else "", wordings)
    for name in ENTITIES:
        entity = ready.get(name)
        names = entity.names if isinstance(entity, Entity) else texts.get(name, ())
        aliases = texts.get(f"{name}_aliases", ())
        earlier = entity.earlier if isinstance(entity, Entity) else ()
        values[name] = Entity(names[0], names[1:] + aliases, earlier) if names else NO_ENTITY
    return values | _with_paraphrases(values)


def _with_paraphrases(values: Mapping[str, Any]) -> dict[str, Relation]:
    """The hops. One with a single wording gets a possessive one, if that keeps the meaning.

    A hop's slot is filled by a name when it is asked alone, and otherwise by the hops before it.
    """
    relations = {}
    subject = values["subject"]
    sources = [subject, *(values[bridge].name for bridge in BRIDGES)]
    inner = "{}"  # The hops so far, in their second wordings.
    for hop, source in zip(HOPS, sources, strict=True):
        name, written = values[hop].name, values[hop].written
        if not written:
            continue
        derived: tuple[str, ...] = ()
        if len(written) == 1:
            derived = paraphrases.possessive(written[0], inner=inner, names={subject, source})
        relations[hop] = Relation(name, written, derived)
        inner = relations[hop].wording(1).replace("{}", inner)
    return relations


def built_in() -> list[Chain]:
    """The chains that join the model-written facts of facts.toml, a family at a time."""
    given = tomllib.loads(Path(__file__).with_name("facts.toml").read_text(encoding="utf-8"))
    chains: list[Chain] = []
    for family in given["families"]:
        first_hop, second_hop = (
            Relation(name, tuple(given["relations"][name]["phrases"])) for name in family
        )
        bridges, answers = (given["relations"][name]["facts"] for name in family)
        for subject, bridge in bridges.items():
            bridge_name, *_aliases = bridge.split("|")
            if answer := answers.get(bridge_name):
                chains.append(Chain(subject, first_hop, bridge, second_hop, answer, id=len(chains)))
    return chains
