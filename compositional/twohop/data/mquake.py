"""Turn MQuAKE's two-hop cases into chains (Zhong et al. 2023)."""

from typing import Any

from compositional.twohop.data.cells import read_cells
from compositional.twohop.data.chains import Chain, Entity, Relation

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


def chain(record: dict[str, Any]) -> Chain | None:
    """A two-hop case, with its true answers. A longer one gives None."""
    try:
        return _chain(record) if len(record["single_hops"]) == 2 else None
    except (AttributeError, KeyError, IndexError, TypeError, ValueError) as error:
        raise ValueError(f"it is not as in MQuAKE: {error!r}") from None


def _aliases(record: dict[str, Any], field: str = "answer_alias") -> tuple[str, ...]:
    """Less Wikidata's two-letter codes: with "IT", the output "It is unknown" would name Italy."""
    given = record.get(field) or ()
    aliases = map(str, [given] if isinstance(given, str) else given)
    return tuple(alias for alias in aliases if len(alias) > 2 or alias in ("US", "UK"))


def _chain(record: dict[str, Any]) -> Chain:
    labelled = record["orig"]["triples_labeled"]
    relations = []
    for (_, code, _), (_, label, _) in zip(record["orig"]["triples"], labelled, strict=True):
        nouns = _NOUNS.get(code, (f"{label} of",))
        relations.append(Relation(code, tuple(f"the {noun} {{}}" for noun in nouns)))
    bridge, answer = (Entity(_name(hop["answer"]), _aliases(hop)) for hop in record["single_hops"])
    # MQuAKE-T has further answers that count as right.
    answer = Entity(answer.name, answer.aliases + _aliases(record, "answer_extended"))
    subject = _name(labelled[0][0])
    return Chain(subject, relations[0], bridge, relations[1], answer, id=int(record["case_id"]))


def _name(value: Any) -> str:
    """An entity, tidied as a cell is."""
    if not (texts := read_cells({"subject": value}, ())["subject"]):
        raise ValueError("a name is empty")
    return texts[0]
