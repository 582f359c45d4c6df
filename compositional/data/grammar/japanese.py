"""The Japanese: head-final, with a particle after each argument, and spaces between tokens."""

from collections.abc import Callable

from compositional.data.grammar.lexicon import PREPOSITIONS, Noun, Verb
from compositional.data.grammar.trees import BY, DIRECT, INDIRECT, INFINITIVE, NP, PP, TO, Clause

_PARTICLES = {DIRECT: "を", INDIRECT: "に", TO: "に", BY: "によって"}

# A dictionary ending's past, and its passive past.
_ENDINGS = {
    "う": ("った", "われた"),
    "く": ("いた", "かれた"),
    "ぐ": ("いだ", "がれた"),
    "す": ("した", "された"),
    "つ": ("った", "たれた"),
    "ぶ": ("んだ", "ばれた"),
    "む": ("んだ", "まれた"),
    "る": ("った", "られた"),
    "する": ("した", "された"),
}
# Before る, a stem that ends so is a vowel stem (ichidan), whose past is a bare た.
_VOWEL_STEMS = tuple("えけげせてべめれじちみ見")


# From a word and its form to its Japanese. A verb's form is "past", "passive" or "infinitive".
Spelling = Callable[[Noun | Verb, str], str]


def inflect(word: Noun | Verb, form: str) -> str:
    if isinstance(word, Noun) or form == "infinitive":
        return word.japanese
    *stem, ending = word.japanese.split()
    past, passive_past = _ENDINGS[ending]
    if ending == "る" and stem[-1].endswith(_VOWEL_STEMS):
        past = "た"
    return " ".join([*stem, passive_past if form == "passive" else past])


def japanese(tree: Clause, spell: Spelling = inflect) -> str:
    return " ".join([*_clause(tree, spell), "。"])


def _clause(clause: Clause, spell: Spelling, *, infinitive: bool = False) -> list[str]:
    words = [*noun_phrase(clause.subject, spell), "が"] if clause.subject else []
    # A passive's agent follows the subject. The rest keep their English order.
    agent = [(slot, complement) for slot, complement in clause.filled if slot == BY]
    others = [(slot, complement) for slot, complement in clause.filled if slot != BY]
    for slot, complement in agent + others:
        if isinstance(complement, NP):
            words += [*noun_phrase(complement, spell), _PARTICLES[slot]]
        elif complement:
            words += _clause(complement, spell, infinitive=slot == INFINITIVE)
    finite_form = "passive" if clause.frame.passive else "past"
    return [*words, spell(clause.verb, "infinitive" if infinitive else finite_form)]


def noun_phrase(phrase: NP, spell: Spelling = inflect) -> list[str]:
    modifier, noun = phrase.modifier, spell(phrase.noun, "noun")
    if isinstance(modifier, PP):
        place = noun_phrase(modifier.place, spell)
        return [*place, "の", PREPOSITIONS[modifier.preposition], "の", noun]
    return [*_clause(modifier, spell), noun] if modifier else [noun]
