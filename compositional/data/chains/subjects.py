"""Model-written facts about the built-in chains' subjects, other than their first hops."""

import tomllib
from pathlib import Path

from compositional.data.chains.chain import Entity, Relation


def subject_facts() -> list[tuple[str, Relation, Entity]]:
    """Each subject, with a relation and its answer."""
    facts = tomllib.loads(Path(__file__).with_name("subjects.toml").read_text(encoding="utf-8"))
    return [
        (subject, Relation(phrase, (phrase,)), Entity(name, tuple(aliases)))
        for phrase, answers in facts.items()
        for subject, names in answers.items()
        for name, *aliases in [names.split("|")]
    ]
