"""MQuAKE's cases, with their true answers (Zhong et al. 2023)."""

import functools
from typing import Any

from compositional.data.chains.chain import Entity, Relation
from compositional.data.chains.columns import BRIDGES, HOPS, read_cells
from compositional.data.chains.fields import MALFORMED, Cells, PassedOver, nested, wikidata_aliases

# MQuAKE's own prompts cannot be nested, so each Wikidata relation gets three noun phrases here.
_NOUNS = {
    "P6": ("head of government of", "leader of the government of", "government leader of"),
    "P19": ("city of birth of", "birthplace of", "birth city of"),
    "P20": ("city of death of", "place of death of", "city that saw the death of"),
    "P26": ("spouse of", "person married to", "husband or wife of"),
    "P27": ("country of citizenship of", "home country of", "country that granted citizenship to"),
    "P30": ("continent that contains", "continent that is home to", "continent where you can find"),
    "P35": ("head of state of", "person who is head of state in", "current head of state of"),
    "P36": ("capital of", "capital city of", "seat of government of"),
    "P37": ("official language of", "language with official status in", "state language of"),
    "P40": ("child of", "son or daughter of", "offspring of"),
    "P50": ("author of", "person who wrote", "writer of"),
    "P69": ("alma mater of", "university attended by", "university that educated"),
    "P106": ("occupation of", "profession of", "line of work of"),
    "P108": ("employer of", "organization that employs", "workplace of"),
    "P112": ("founder of", "person who founded", "person who established"),
    "P136": ("music genre of", "type of music played by", "musical style of"),
    "P140": ("religion of", "faith followed by", "religious affiliation of"),
    "P159": (
        "headquarters city of",
        "city with the head office of",
        "city that hosts the headquarters of",
    ),
    "P169": ("chief executive officer of", "CEO of", "chief executive of"),
    "P170": ("creator of", "person who created", "inventor of"),
    "P175": ("performer of", "artist who recorded", "musician behind"),
    "P176": ("manufacturer of", "company that makes", "maker of"),
    "P178": ("developer of", "company that developed", "organization that built"),
    "P286": ("head coach of", "person who coaches", "coach of"),
    "P364": (
        "original language of",
        "language originally used in",
        "language of the original version of",
    ),
    "P407": ("language of", "language used to write", "written language of"),
    "P413": ("playing position of", "position played by", "field position of"),
    "P449": ("original broadcaster of", "network that first aired", "first broadcaster of"),
    "P488": ("chairperson of", "person who chairs", "chair of"),
    "P495": ("country of origin of", "country that gave rise to", "country that produced"),
    "P641": ("sport of", "sport associated with", "sport played by"),
    "P740": ("founding city of", "city that saw the founding of", "city of formation of"),
    "P800": ("best-known work of", "most famous work by", "most notable work of"),
    "P937": ("city of work of", "place of work of", "city that was the workplace of"),
    "P1037": ("director of", "person who manages", "manager of"),
    "P1308": ("holder of the office of", "person who serves as", "person who holds the post of"),
    "P1412": ("language spoken by", "language used by", "spoken language of"),
}


def cells(record: Cells) -> Cells:
    steps = nested(record["single_hops"])
    if not 2 <= len(steps) <= len(HOPS):
        raise PassedOver("it does not have two to four hops")
    try:
        return _cells(record, steps)
    except MALFORMED:
        if len(steps) == 2:
            raise
        # It must not stop those who ask for the file's two-hop cases alone.
        raise PassedOver(f"it has {len(steps)} hops, and is not as in MQuAKE") from None


def _cells(record: Cells, steps: list[Cells]) -> Cells:
    facts = nested(record["orig"])
    triples = zip(facts["triples"], facts["triples_labeled"], steps, strict=True)
    relations = [_relation(code, label) for (_, code, _), (_, label, _), _ in triples]
    *bridges, answer = (
        Entity(_name(step["answer"]), wikidata_aliases(step.get("answer_alias"))) for step in steps
    )
    further = wikidata_aliases(record.get("answer_extended"))  # MQuAKE-T counts these as right.
    return {
        "id": int(str(record["case_id"]).removesuffix(".0")),
        "subject": _name(facts["triples_labeled"][0][0]),
        **dict(zip(HOPS, relations, strict=False)),
        **dict(zip(BRIDGES, bridges, strict=False)),
        "answer": Entity(answer.name, answer.aliases + further),
    }


@functools.lru_cache(maxsize=1_000)
def _relation(code: str, label: str) -> Relation:
    return Relation(code, tuple(f"the {noun} {{}}" for noun in _NOUNS.get(code, (f"{label} of",))))


def _name(value: Any) -> str:
    """An entity, tidied as a cell is."""
    if not (texts := read_cells({"subject": value}, ())["subject"]):
        raise ValueError("a name is empty")
    return texts[0]
