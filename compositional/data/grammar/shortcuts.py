"""Minimal pairs for pp-iobj: changes to a sentence on which syntax and a shortcut disagree.

Each shortcut gets "Emma gave the girl in the room a hat" right, and misreads one change of it.

    moved     Emma gave the girl a hat in the room.
              A model that gives any PP to the recipient still says that the girl is in the room.
    swapped   Emma gave the hat in the room a girl.
              A model that takes the person for the recipient still has the girl get the hat.
    embedded  Liam said that Emma gave the girl in the room a hat.
              A model that knows the phrase only at its usual positions falls back on the order
              that nouns had in training, and reads "gave the girl the room in a hat".
"""

from dataclasses import replace
from typing import NamedTuple

from compositional.data.grammar.english import English
from compositional.data.grammar.logical_form import logical_form
from compositional.data.grammar.trees import BY, DIRECT, FRAMES, INDIRECT, NP, PP, TO, Clause

SHORTCUTS = {"moved": "recipient", "swapped": "animacy", "embedded": "position"}  # By change.

# The dative alternation: each frame's slots, and those with the two nouns in the other order.
_ALTERNATION = {
    (INDIRECT, DIRECT): (DIRECT, TO),
    (DIRECT, TO): (INDIRECT, DIRECT),
    (TO,): (DIRECT,),
    (TO, BY): (DIRECT, BY),
}


class Contrast(NamedTuple):
    """A sentence, and the wrong reading of it that a shortcut gives."""

    sentence: Clause
    misreading: Clause  # It has the same nouns and verbs.

    def misread_logical_form(self) -> str:
        """The misreading's logical form, with each word's position in the sentence itself."""
        position_of = {lemma: at for at, lemma in English(self.sentence).lemmas.items()}
        read = English(self.misreading)
        moved = {at: position_of[lemma] for at, lemma in read.lemmas.items()}
        read.lemmas = {moved[at]: lemma for at, lemma in read.lemmas.items()}
        determiners = {moved[at]: word for at, word in read.determiners.items()}
        read.determiners = dict(sorted(determiners.items()))
        read.arcs = [
            arc._replace(head=moved[arc.head], dependent=moved[arc.dependent]) for arc in read.arcs
        ]
        return logical_form(read)


def is_plain(tree: Clause) -> bool:
    """Whether it is one clause of giving, whose only modifier is one PP on the recipient."""
    if tree.frame.verb != "ditransitive" or tree.frame.subject == "recipient":
        return False
    phrases = _by_role(tree)
    pp = phrases.pop("recipient").modifier
    others_are_bare = not any(phrase.modifier for phrase in phrases.values())
    has_one_pp = isinstance(pp, PP) and not pp.place.modifier
    return has_one_pp and others_are_bare and bool(phrases["theme"].determiner)


def contrasts(plain: Clause, outer: Clause) -> dict[str, Contrast]:
    """By name, each change of a plain sentence. `outer` is a clause with a that-clause.

    The contrast "plain" is the sentence itself, misread with its PP on the theme. A passive has no
    "moved", since its theme is the subject, and a PP there is the other held-out structure.
    """
    phrases = _by_role(plain)
    pp, theme = phrases["recipient"].modifier, phrases["theme"]
    assert isinstance(pp, PP)
    person = replace(phrases["recipient"], modifier=None)
    thing_with_pp = replace(theme, modifier=pp)

    def giving(recipient: NP, theme: NP, like: Clause = plain) -> Clause:
        given = phrases | {"recipient": recipient, "theme": theme}
        subject, *complements = (given[role] for role in _roles(like))
        return replace(like, subject=subject, complements=tuple(complements))

    def embedded(clause: Clause) -> Clause:
        return replace(outer, complements=(clause,))

    # Training has "recipient, theme, place" in a double object, and else "theme, place, recipient".
    if INDIRECT in plain.frame.slots:
        in_trained_order = giving(person, replace(pp.place, modifier=replace(pp, place=theme)))
    else:
        in_trained_order = giving(pp.place, replace(theme, modifier=replace(pp, place=person)))

    slots = _ALTERNATION[plain.frame.slots]
    [frame] = [each for each in FRAMES if each.verb == "ditransitive" and each.slots == slots]
    person_receives = giving(person, thing_with_pp, like=replace(plain, frame=frame))
    on_theme = giving(person, thing_with_pp)
    found = {
        "plain": Contrast(plain, on_theme),
        "moved": Contrast(on_theme, plain),
        "swapped": Contrast(giving(thing_with_pp, person), person_receives),
        "embedded": Contrast(embedded(plain), embedded(in_trained_order)),
    }
    if plain.frame.passive:
        del found["moved"]
    return found


def repeats_a_word(tree: Clause) -> bool:
    """A misreading finds each noun and verb by its lemma, so no lemma may come twice."""
    lemmas = English(tree).lemmas.values()
    return len(set(lemmas)) < len(lemmas)


def _roles(clause: Clause) -> list[str]:
    return [clause.frame.subject, *(slot.role for slot in clause.frame.slots)]


def _by_role(clause: Clause) -> dict[str, NP]:
    phrases = zip(_roles(clause), (clause.subject, *clause.complements), strict=True)
    return {role: phrase for role, phrase in phrases if isinstance(phrase, NP)}
