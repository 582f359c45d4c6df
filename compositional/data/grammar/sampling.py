"""Draw trees from the probabilistic grammar."""

import random
from collections.abc import Container, Sequence
from typing import TypeVar

from compositional.data.grammar.lexicon import NOUNS, PREPOSITIONS, VERBS, Noun, Verb
from compositional.data.grammar.trees import (
    DIRECT,
    FRAMES,
    GAP_FRAMES,
    INDIRECT,
    INFINITIVE,
    INFINITIVE_FRAMES,
    NP,
    PP,
    THAT,
    TO,
    Clause,
    Frame,
    Slot,
)

P_NAME = 0.25  # That an unmodified, animate NP is a name.
P_ANIMATE_THEME = 0.35
P_PP = 0.30  # That a direct object has a PP.
P_RELATIVE = 0.12  # That a direct object has a relative clause, where it may.
P_NESTED = 0.2  # That a PP's own noun has a PP.
P_SUBJECT_GAP = 0.8  # That an animate noun is the subject of its relative clause.
MAX_PPS = 3  # In one chain.
MAX_EMBEDDING = 2  # Clauses below the main one.

# The kinds of noun that a place in a clause may take.
_NAMES = ("name",)
_ANIMATE = ("animate",)
_THINGS = ("thing", "container", "surface")
_PLACES = {"in": ("container",), "on": ("surface",), "beside": ("container", "surface")}

SINGLE_CLAUSES = tuple(f for f in FRAMES if not {THAT, INFINITIVE} & set(f.slots))
WITH_INDIRECT_OBJECT = tuple(f for f in FRAMES if {INDIRECT, TO} & set(f.slots))
_ACTIVE = tuple(f for f in FRAMES if not f.passive)

Word = TypeVar("Word", Noun, Verb)


def _among(words: list[Word], lemmas: Container[str]) -> list[Word]:
    return [word for word in words if word.english in lemmas] or words


class Sampler:
    """Draws clauses in which only direct objects are modified, unless asked otherwise."""

    def __init__(self, seed: str, lemmas: Container[str] = ()) -> None:
        """Keep to `lemmas` in every class of words that has any of them."""
        self.rng = random.Random(seed)
        self._nouns = {
            kinds: _among([noun for noun in NOUNS if noun.kind in kinds], lemmas)
            for kinds in [_NAMES, _ANIMATE, _THINGS, *_PLACES.values()]
        }
        self._verbs = {
            frame.verb: _among([verb for verb in VERBS if verb.kind == frame.verb], lemmas)
            for frame in FRAMES
        }

    def clause(
        self,
        frames: Sequence[Frame] = FRAMES,
        *,
        modify: str = "",
        lacks: str = "",
        embedding: int = MAX_EMBEDDING,
    ) -> Clause:
        """`modify` is "subj" or "iobj", to put a PP there, or "hint", to put a relative clause on
        the indirect object. `lacks` is "subj" or "dobj".

        `embedding` is how many clauses may yet be nested inside this one.
        """
        if not embedding:
            frames = [frame for frame in frames if frame in SINGLE_CLAUSES]
        [frame] = self.rng.choices(frames, [frame.weight for frame in frames])
        subject = None
        if lacks != "subj":
            subject = self._argument(frame, frame.subject, with_pp=modify == "subj")
        complements: list[NP | Clause | None] = []
        for slot in frame.slots:
            is_gap = slot == DIRECT and lacks == "dobj"
            complements.append(None if is_gap else self._fill(frame, slot, modify, embedding))
        verb = self.rng.choice(self._verbs[frame.verb])
        return Clause(frame, verb, subject, tuple(complements))

    def _fill(self, frame: Frame, slot: Slot, modify: str, embedding: int) -> NP | Clause:
        if slot == THAT:
            return self.clause(embedding=embedding - 1)
        if slot == INFINITIVE:
            return self.clause(INFINITIVE_FRAMES, embedding=embedding - 1, lacks="subj")
        if modify == "hint" and slot in (INDIRECT, TO):
            return self._relative(frame, slot.role, embedding=0)
        if slot != DIRECT:
            held_out = modify == "iobj" and slot in (INDIRECT, TO)
            return self._argument(frame, slot.role, with_pp=held_out)
        draw = self.rng.random()
        # A phrase after a relative clause could attach to either verb, so none may follow one.
        if draw < P_RELATIVE and slot == frame.slots[-1] and embedding:
            return self._relative(frame, slot.role, embedding - 1)
        return self._argument(frame, slot.role, with_pp=draw > 1 - P_PP)

    def _relative(self, frame: Frame, role: str, embedding: int) -> NP:
        head = self._noun(self._kinds(frame, role))
        if head.kind == "animate" and self.rng.random() < P_SUBJECT_GAP:
            relative = self.clause(_ACTIVE, embedding=embedding, lacks="subj")
        else:
            relative = self.clause(GAP_FRAMES, embedding=embedding, lacks="dobj")
        return NP(head, self._determiner(), relative)

    def _argument(self, frame: Frame, role: str, *, with_pp: bool) -> NP:
        modifier = self._pp() if with_pp else None
        kinds = self._kinds(frame, role)
        if kinds == _ANIMATE and not with_pp and self.rng.random() < P_NAME:
            return NP(self._noun(_NAMES))
        return NP(self._noun(kinds), self._determiner(), modifier)

    def _pp(self, depth: int = 1) -> PP:
        preposition = self.rng.choice(list(PREPOSITIONS))
        nests = depth < MAX_PPS and self.rng.random() < P_NESTED
        nested = self._pp(depth + 1) if nests else None
        place = NP(self._noun(_PLACES[preposition]), self._determiner(), nested)
        return PP(preposition, place)

    def _kinds(self, frame: Frame, role: str) -> tuple[str, ...]:
        """Agents and recipients are animate, what is given is not, and other themes vary."""
        if role != "theme":
            return _ANIMATE
        if frame.verb == "ditransitive" or self.rng.random() > P_ANIMATE_THEME:
            return _THINGS
        return _ANIMATE

    def _noun(self, kinds: tuple[str, ...]) -> Noun:
        return self.rng.choice(self._nouns[kinds])

    def _determiner(self) -> str:
        return self.rng.choice(("a", "the"))
