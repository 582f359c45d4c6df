"""Read the two-hop cases of a MQuAKE file (Zhong et al. 2023)."""

import json
from pathlib import Path
from typing import Any

from compositional.errors import InputError
from compositional.twohop.chains import Chain, Entity, Relation

MAX_MEGABYTES = 200

# MQuAKE's own prompts cannot be nested, so each Wikidata relation gets two noun phrases here.
_NOUNS = {
    "P6": ("head of government of", "leader of the government of"),
    "P19": ("city of birth of", "birthplace of"),
    "P20": ("city of death of", "place of death of"),
    "P26": ("spouse of", "person married to"),
    "P27": ("country of citizenship of", "home country of"),
    "P30": ("continent that contains", "continent that is home to"),
    "P35": ("head of state of", "person who is head of state in"),
    "P36": ("capital of", "capital city of"),
    "P37": ("official language of", "language with official status in"),
    "P40": ("child of", "son or daughter of"),
    "P50": ("author of", "person who wrote"),
    "P69": ("alma mater of", "university attended by"),
    "P106": ("occupation of", "profession of"),
    "P108": ("employer of", "organization that employs"),
    "P112": ("founder of", "person who founded"),
    "P136": ("music genre of", "type of music played by"),
    "P140": ("religion of", "faith followed by"),
    "P159": ("headquarters city of", "city with the head office of"),
    "P169": ("chief executive officer of", "CEO of"),
    "P170": ("creator of", "person who created"),
    "P175": ("performer of", "artist who recorded"),
    "P176": ("manufacturer of", "company that makes"),
    "P178": ("developer of", "company that developed"),
    "P286": ("head coach of", "person who coaches"),
    "P364": ("original language of", "language originally used in"),
    "P407": ("language of", "language used to write"),
    "P413": ("playing position of", "position played by"),
    "P449": ("original broadcaster of", "network that first aired"),
    "P488": ("chairperson of", "person who chairs"),
    "P495": ("country of origin of", "country that gave rise to"),
    "P641": ("sport of", "sport associated with"),
    "P740": ("founding city of", "city that saw the founding of"),
    "P800": ("best-known work of", "most famous work by"),
    "P937": ("city of work of", "place of work of"),
    "P1037": ("director of", "person who manages"),
    "P1308": ("holder of the office of", "person who serves as"),
    "P1412": ("language spoken by", "language used by"),
}


def read_mquake(path: str | Path) -> list[Chain]:
    """The file's two-hop cases, with their true answers. Longer cases are passed over."""
    path = Path(path).expanduser()
    try:
        if path.stat().st_size > MAX_MEGABYTES * 10**6:
            raise InputError(f"{path} is larger than the limit of {MAX_MEGABYTES} MB.")
        records = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: it is not JSON: {error.msg}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8. Save it as UTF-8.") from None
    if not isinstance(records, list):
        raise InputError(f"{path} is not a MQuAKE file, which is a JSON list of cases.")
    chains = []
    for number, record in enumerate(records, 1):
        try:
            if len(record["single_hops"]) == 2:
                chains.append(_chain(record))
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise InputError(f"{path}, case {number}: it is not as in MQuAKE: {error!r}.") from None
    if not chains:
        raise InputError(f"{path} has no two-hop cases.")
    if len({chain.id for chain in chains}) < len(chains):
        raise InputError(f"{path} has two cases with the same case_id.")
    return chains


def _aliases(hop: dict[str, Any]) -> tuple[str, ...]:
    """Less Wikidata's two-letter codes: with "IT", the output "It is unknown" would name Italy."""
    aliases = map(str, hop.get("answer_alias") or ())
    return tuple(alias for alias in aliases if len(alias) > 2 or alias in ("US", "UK"))


def _chain(record: dict[str, Any]) -> Chain:
    labelled = record["orig"]["triples_labeled"]
    relations = []
    for (_, code, _), (_, label, _) in zip(record["orig"]["triples"], labelled, strict=True):
        nouns = _NOUNS.get(code, (f"{label} of",))
        relations.append(Relation(code, tuple(f"the {noun} {{}}" for noun in nouns)))
    bridge, answer = (Entity(str(hop["answer"]), _aliases(hop)) for hop in record["single_hops"])
    subject = str(labelled[0][0])
    return Chain(int(record["case_id"]), subject, relations[0], bridge, relations[1], answer)
