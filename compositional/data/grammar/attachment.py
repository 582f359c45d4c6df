"""Where an output puts the held-out PP, and targets that put it in the wrong place on purpose."""

import re
from dataclasses import replace

from compositional.data.grammar.english import English
from compositional.data.grammar.japanese import japanese, noun_phrase
from compositional.data.grammar.logical_form import logical_form
from compositional.data.grammar.sentence import Sentence
from compositional.data.grammar.trees import INDIRECT, NP, PP, TO

KINDS = (
    "on its noun; the error is elsewhere",
    "on its noun, which has the wrong role",
    "on the theme",
    "on another noun",
    "gone; its noun has a role of its own",
    "gone",
)
_THEMES = {"を", "theme"}

Structure = tuple[set[tuple[str, str]], set[tuple[str, str]]]  # (noun, its PP's), (noun, role)


def attachment(sentence: Sentence, task: str, output: str) -> str:
    """The first of KINDS that fits an output for a pp-iobj or pp-subj sentence.

    Nouns are known by their words, so a wrong index in a logical form is an error elsewhere.
    """
    tree = sentence.tree
    held = [tree.subject, *(part for slot, part in tree.filled if slot in (INDIRECT, TO))]
    [(head, pp)] = [
        (p.noun, p.modifier) for p in held if isinstance(p, NP) and isinstance(p.modifier, PP)
    ]
    noun, place = (n.japanese if task == "mt" else n.english for n in (head, pp.place.noun))
    read = _japanese if task == "mt" else _logical_form
    links, roles = read(output)
    _, true_roles = read(sentence.japanese if task == "mt" else sentence.logical_form)
    if (noun, place) in links:
        return KINDS[0 if any(pair[0] == noun for pair in roles & true_roles) else 1]
    if hosts := {host for host, inner in links if inner == place}:
        return KINDS[2 if any(w in hosts and role in _THEMES for w, role in true_roles) else 3]
    return KINDS[4 if any(word == place for word, _ in roles) else 5]


def misattached(sentence: Sentence) -> Sentence:
    """A pp-iobj sentence, with targets in which its PP modifies the theme: the thing given."""
    tree, english = sentence.tree, English(sentence.tree)
    roles = [tree.frame.subject, *(slot.role for slot in tree.frame.slots)]
    parts = dict(zip(roles, (tree.subject, *tree.complements), strict=True))
    recipient, theme = parts["recipient"], parts["theme"]
    assert isinstance(recipient, NP)
    assert isinstance(theme, NP)
    # The theme may have a modifier already, so its whole phrase stands in as a noun.
    whole = replace(theme.noun, japanese=" ".join(noun_phrase(theme)))
    parts["theme"] = NP(whole, theme.determiner, recipient.modifier)
    parts["recipient"] = replace(recipient, modifier=None)
    subject, *complements = parts.values()
    assert isinstance(subject, NP)
    moved = replace(tree, subject=subject, complements=tuple(complements))

    verb = next(arc.head for arc in english.arcs if arc.relation.startswith("nsubj"))
    at = {arc.role: arc.dependent for arc in english.arcs if arc.head == verb}
    english.arcs = [
        arc._replace(head=at["theme"]) if arc.head == at["recipient"] else arc
        for arc in english.arcs
    ]
    return replace(sentence, japanese=japanese(moved), logical_form=logical_form(english))


def _japanese(text: str) -> Structure:
    links = re.findall(r"(?<!\S)(?=(\S+) の \S+ の (\S+))", text)
    roles = re.findall(r"(\S+) (が|を|に|によって)(?!\S)", text)
    return {(noun, place) for place, noun in links}, set(roles)


def _logical_form(text: str) -> Structure:
    terms = [term.replace("*", "").split() for term in re.split(r" (?:AND|;) ", text)]
    nouns = {term[1]: term[0] for term in terms if len(term) == 2}
    links = {(t[0], nouns.get(t[-1], "")) for t in terms if len(t) == 7 and t[2] == "nmod"}
    return links, {(nouns.get(t[-1], t[-1]), t[2]) for t in terms if len(t) == 5}
