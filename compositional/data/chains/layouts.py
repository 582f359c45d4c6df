"""The layouts that a row may have: our own columns, or a public set's fields, mapped onto them."""

import functools
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from compositional.data.chains import mquake, musique
from compositional.data.chains.columns import COLUMNS, NOTES, is_blank, needed
from compositional.data.chains.fields import MALFORMED, Cells, PassedOver, names, wikidata_aliases
from compositional.errors import InputError

Names = tuple[str, ...]


class Layout(NamedTuple):
    name: str
    marks: Names  # The fields that it is known by.
    labels: Names  # Those of the bridge and the answer, which a label-free repair does without.
    others: Names
    cells: Callable[[Cells], Cells]  # From its fields to our columns.

    @property
    def fields(self) -> Names:
        return self.marks + self.labels + self.others


def _memory_injections(row: Cells) -> Cells:
    """Sakarvadia et al. 2023. Neither file asks the first hop. The larger has both facts."""
    subject, first, bridge = names(row.get("fact1")) or ("", "", "")
    _, second, _ = names(row.get("fact2")) or ("", "", "")
    return {
        "subject": subject,
        "second_hop_prompt": row.get("explicit_sentence"),
        "composed_prompt": row.get("obscure_sentence"),
        "description": row.get("obscure_entity"),
        "bridge": [row.get("explicit_entity")],
        "bridge_aliases": [bridge] if bridge != row.get("explicit_entity") else [],
        "answer": [row.get("answer")],
        "relations": f"{first} → {second}" if first and second else "",
    }


def _two_hop_fact(row: Cells) -> Cells:
    """Yang et al. 2024, for SOCRATES too."""

    def aliases(entity: str) -> list[str]:
        own = row.get(f"{entity}.value")  # The set lists it among them.
        return [name for name in wikidata_aliases(row.get(f"{entity}.aliases")) if name != own]

    return {
        "subject": row.get("e1.value"),
        "first_hop_prompt": row.get("r1(e1).prompt"),
        "second_hop_prompt": row.get("r2(e2).prompt"),
        "composed_prompt": row.get("r2(r1(e1)).prompt"),
        "description": row.get("mu.value"),
        "bridge": [row.get("e2.value")],
        "bridge_aliases": aliases("e2"),
        "answer": [row.get("e3.value")],
        "answer_aliases": aliases("e3"),
        "relations": row.get("fact_comp_type"),
    }


def _celebrities(row: Cells) -> Cells:
    """Press et al. 2023. Each answer is a list of all that are right."""
    answers = names(row.get("Answer")) + names(row.get("A2"))
    return {
        "subject": row.get("person"),
        "first_hop_prompt": row.get("Q1"),
        "second_hop_prompt": row.get("Q2"),
        "composed_prompt": row.get("Question"),
        "bridge": names(row.get("A1")),
        "answer": answers[:1],
        "answer_aliases": [name for name in answers if name != answers[0]],
        "relations": row.get("category"),
    }


OWN = Layout("a table of chains", ("second_hop",), (), COLUMNS, dict)
PUBLIC = (
    Layout("MQuAKE", ("single_hops", "orig", "case_id"), (), ("answer_extended",), mquake.cells),
    Layout(
        "the memory-injection sets",
        marks=("explicit_sentence", "obscure_sentence"),
        labels=("explicit_entity", "answer"),
        others=("obscure_entity", "fact1", "fact2"),
        cells=_memory_injections,
    ),
    Layout(
        "TwoHopFact and SOCRATES",
        marks=("r2(e2).prompt", "r2(r1(e1)).prompt"),
        labels=("e2.value", "e3.value"),
        others=(
            *("e1.value", "r1(e1).prompt", "mu.value"),
            *("e2.aliases", "e3.aliases", "fact_comp_type"),
        ),
        cells=_two_hop_fact,
    ),
    Layout(
        "Compositional Celebrities",
        marks=("Q2", "Q1", "Question"),
        labels=("A1",),
        others=("Answer", "A2", "person", "category"),
        cells=_celebrities,
    ),
    Layout(
        "MuSiQue",
        marks=("question_decomposition", "question"),
        labels=(),
        others=("answer", "answer_aliases", "answerable", "paragraphs"),
        cells=musique.cells,
    ),
)
_COMMON = {"question", "answer", "answer_aliases", "case_id", "category", "person", *NOTES}


class Heading(NamedTuple):
    """A header, or the keys of a record, as they are understood."""

    layout: Layout
    fields: Names  # What each heading means in that layout, or "".

    def needs(self, labelled: bool = True) -> Names:
        if self.layout is OWN:
            return tuple(needed(self.fields, labelled))
        return self.layout.marks + self.layout.labels * labelled

    def lacks(self, labelled: bool) -> list[str]:
        return [name for name in self.needs(labelled) if name not in self.fields]

    @property
    def evidence(self) -> int:
        """How many of its fields speak for its layout, and not for any table of questions."""
        return len({name.lower() for name in self.fields if name} - _COMMON)


def heading(headings: Iterable[object]) -> Heading:
    return _heading(tuple(headings))


def checked_heading(
    headings: Iterable[object], labelled: bool, where: str, hint: str = ""
) -> Heading:
    found = heading(headings)
    if lacks := found.lacks(labelled):
        needs = ", ".join(found.needs(labelled)) + hint
        whose = (
            "It needs" if found.layout is OWN else f"To be read as {found.layout.name}, it needs"
        )
        other = (
            " Finished prompts, in second_hop_prompt and composed_prompt, can stand in for the"
            " subject and the hops."
        ) * (found.layout is OWN and "second_hop" in lacks)
        raise InputError(f"{where}: the header lacks {', '.join(lacks)}. {whose} {needs}.{other}")
    for name in found.fields:
        if name and name not in NOTES and found.fields.count(name) > 1:
            raise InputError(f"{where}: there are two columns named {name}.")
    return found


def cells_of(record: Cells, found: Heading) -> Cells:
    """By our columns, what the record holds."""
    row = {name: value for name, value in zip(found.fields, record.values(), strict=True) if name}
    try:
        cells = found.layout.cells(row)
    except MALFORMED as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"it is not as in {found.layout.name}: {cause}") from None
    if "first_hop" not in cells and is_blank(cells.get("composed_prompt", "absent")):
        # Asking for a subject and hops, which this layout does not have, would mislead.
        raise (ValueError if found.layout is OWN else PassedOver)("composed_prompt is empty")
    return {name: value for name, value in cells.items() if not is_blank(value)}


@functools.lru_cache(maxsize=100)  # The records of a file mostly have the same keys.
def _heading(headings: tuple[object, ...]) -> Heading:
    keys = [_key(str(name)) for name in headings]

    def under(layout: Layout) -> Heading:
        meanings = {_key(name): name for name in layout.fields}
        meanings |= {key.removesuffix("es"): n for key, n in meanings.items() if "aliases" in key}
        return Heading(layout, tuple(meanings.get(key, "") for key in keys))

    own, *public = map(under, (OWN, *PUBLIC))
    # A set to which a user has added our columns is read by those, unless it is MQuAKE itself.
    whole = [found for found in (public[0], own, *public[1:]) if not found.lacks(labelled=False)]
    return whole[0] if whole else max([own, *public], key=lambda found: found.evidence)


def _key(name: str) -> str:
    """Its letters and digits, and any prime: TwoHopFact has both e1.value and e1'.value."""
    return re.sub(r"[^\w']|_", "", name[:100].casefold().strip(" '"))
