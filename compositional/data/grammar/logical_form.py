"""The logical form, in Kumon and Yanaka's notation.

A number is a word's position, counted from 0. Definite nouns come first, each starred. The
other terms follow in the order of their heads, and a name stands for itself.
"""

from compositional.data.grammar.english import English


def logical_form(english: English) -> str:
    lemmas, determiners = english.lemmas, english.determiners
    definite = [f"* {lemmas[at]} {at} ;" for at, word in determiners.items() if word == "the"]
    # Each term comes with the position of its head.
    terms = [(at, f"{lemmas[at]} {at}") for at, word in determiners.items() if word == "a"]
    for arc in english.arcs:
        is_name = determiners.get(arc.dependent) == ""
        argument = lemmas[arc.dependent] if is_name else arc.dependent
        terms.append((arc.head, f"{lemmas[arc.head]} . {arc.role} {arc.head} {argument}"))
    terms.sort(key=lambda term: term[0])
    conjunction = " AND ".join(text for _, text in terms)
    return " ".join([*definite, conjunction])
