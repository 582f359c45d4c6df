"""Derive a hop's opposite, "the month before {}" from "the month after {}"."""

import re

from compositional.data.chains.chain import Relation

# Model-written. Each word turns a relation into its opposite, or into its nearest contrast.
_PAIRS = """
    after/before next/previous following/preceding follows/precedes successor/predecessor
    first/last above/below north/south east/west birth/death born/buried parent/child
    father/mother son/daughter brother/sister husband/wife male/female teacher/student
    largest/smallest larger/smaller oldest/youngest older/younger highest/lowest longest/shortest
    plural/singular past/present antonym/synonym uppercase/lowercase winner/loser start/end
""".split()  # noqa: SIM905
_OPPOSITES = dict(pair.split("/") for pair in _PAIRS)
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}
_WORD = re.compile(rf"\b(?:{'|'.join(_OPPOSITES)})\b")


def opposite(relation: Relation) -> list[str]:
    """Its usual wording with the first such word exchanged, or nothing."""
    usual = [wording for wording in relation.wordings[:1] if _WORD.search(wording)]
    return [_WORD.sub(lambda word: _OPPOSITES[word[0]], wording, count=1) for wording in usual]
