"""What an output does with the held-out PP."""

import re
from typing import NamedTuple

from compositional.data.grammar.lexicon import Noun
from compositional.data.grammar.sentence import Sentence
from compositional.data.grammar.trees import INDIRECT, NP, PP, TO, Clause

ATTACHED = "on its noun; the error is elsewhere"
DROPS_A_ROLE = "on its noun; another noun loses its role"
WRONG_ROLE = "on its noun, which has the wrong role"
ON_THEME = "on the theme"
ON_OTHER_NOUN = "on another noun"
BECAME_ARGUMENT = "gone; its noun has a role of its own"
GONE = "gone"

_THEME_ROLES = {"を", "theme"}  # In the Japanese, and in the logical form.


class Structure(NamedTuple):
    """What a target or an output says of its nouns."""

    modifiers: set[tuple[str, str]]  # A noun, and the noun of its PP.
    roles: set[tuple[str, str]]  # A noun, and its role.


def attachment(sentence: Sentence, task: str, output: str) -> str:
    """The one of the kinds above that fits an output for a pp-iobj or pp-subj sentence.

    Nouns are known by their words, so a wrong index in a logical form is an error elsewhere.
    """
    modified, inside_pp = _held_out_nouns(sentence.tree)
    if task == "mt":
        noun, place = modified.japanese, inside_pp.japanese
        predicted, true = _read_japanese(output), _read_japanese(sentence.japanese)
    else:
        noun, place = modified.english, inside_pp.english
        predicted, true = _read_logical_form(output), _read_logical_form(sentence.logical_form)

    hosts = {host for host, modifier in predicted.modifiers if modifier == place}
    if noun in hosts:
        in_right_role = {word for word, _ in predicted.roles & true.roles}
        if noun not in in_right_role:
            return WRONG_ROLE
        return ATTACHED if true.roles <= predicted.roles else DROPS_A_ROLE
    if hosts:
        themes = {word for word, role in true.roles if role in _THEME_ROLES}
        return ON_THEME if hosts & themes else ON_OTHER_NOUN
    with_a_role = {word for word, _ in predicted.roles}
    return BECAME_ARGUMENT if place in with_a_role else GONE


def _held_out_nouns(tree: Clause) -> tuple[Noun, Noun]:
    """The subject or indirect object that has a PP, and the noun of that PP."""
    indirect_objects = [phrase for slot, phrase in tree.filled if slot in (INDIRECT, TO)]
    for phrase in (tree.subject, *indirect_objects):
        if isinstance(phrase, NP) and isinstance(phrase.modifier, PP):
            return phrase.noun, phrase.modifier.place.noun
    raise ValueError("neither the subject nor the indirect object has a PP")


def _read_japanese(text: str) -> Structure:
    # "部屋 の 中 の 少女" is "the girl in the room". A lookahead finds nested PPs, which overlap.
    pps = re.findall(r"(?<!\S)(?=(\S+) の \S+ の (\S+))", text)
    particles = re.findall(r"(\S+) (が|を|に|によって)(?!\S)", text)
    return Structure(modifiers={(noun, place) for place, noun in pps}, roles=set(particles))


def _read_logical_form(text: str) -> Structure:
    terms = [term.replace("*", "").split() for term in re.split(r" (?:AND|;) ", text)]
    nouns = {term[1]: term[0] for term in terms if len(term) == 2}  # By index, from "girl 4".
    modifiers, roles = set(), set()
    for term in terms:
        match term:
            case [noun, _, "nmod", _, _, _, index]:  # girl . nmod . in 4 7
                modifiers.add((noun, nouns.get(index, "")))
            case [_, _, role, _, index_or_name]:  # give . recipient 2 4
                roles.add((nouns.get(index_or_name, index_or_name), role))
    return Structure(modifiers, roles)
