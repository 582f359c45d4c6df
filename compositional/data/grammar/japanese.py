"""The Japanese: head-final, with a particle after each argument, and tokens parted by spaces."""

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


def spelt(word: Noun | Verb, form: str) -> str:
    if isinstance(word, Noun) or form == "infinitive":
        return word.japanese
    return " ".join(_past(word, form == "passive"))


def japanese(tree: Clause, spell: Spelling = spelt) -> str:
    return " ".join([*_clause(tree, spell), "。"])


def _clause(clause: Clause, spell: Spelling, infinitive: bool = False) -> list[str]:
    words = [*noun_phrase(clause.subject, spell), "が"] if clause.subject else []
    # A passive's agent follows the subject. The rest keep their English order.
    for slot, complement in sorted(clause.filled, key=lambda filled: filled[0] != BY):
        if isinstance(complement, NP):
            words += [*noun_phrase(complement, spell), _PARTICLES[slot]]
        elif complement:
            words += _clause(complement, spell, slot == INFINITIVE)
    form = "infinitive" if infinitive else "passive" if clause.frame.passive else "past"
    return [*words, spell(clause.verb, form)]


def noun_phrase(phrase: NP, spell: Spelling = spelt) -> list[str]:
    modifier, noun = phrase.modifier, spell(phrase.noun, "noun")
    if isinstance(modifier, PP):
        place = noun_phrase(modifier.place, spell)
        return [*place, "の", PREPOSITIONS[modifier.preposition], "の", noun]
    return [*_clause(modifier, spell), noun] if modifier else [noun]


def _past(verb: Verb, passive: bool) -> list[str]:
    *words, ending = verb.japanese.split()
    if ending == "る" and words[-1].endswith(_VOWEL_STEMS) and not passive:
        return [*words, "た"]
    return [*words, _ENDINGS[ending][passive]]
