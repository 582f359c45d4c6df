"""Put a tree's words in English order, and note where its phrases and relations fall."""

from typing import NamedTuple

from compositional.data.grammar.trees import INFINITIVE, NP, PP, Clause

# The grammatical function of an NP, as the narrow concepts name it.
_FUNCTIONS = {"nsubj": "subj", "nsubjpass": "subj", "dobj": "dobj", "iobj": "iobj", "to": "iobj"}


class Phrase(NamedTuple):
    label: str  # S, VP, NP or PP
    start: int
    end: int  # Its last word.
    function: str = ""  # Of the argument that it is, or is part of.
    depth: int = 0  # How many modified NPs enclose it.
    has_pp: bool = False


class Arc(NamedTuple):
    head: int
    dependent: int
    relation: str  # As a dependency; empty where the dependent is only understood.
    role: str  # In the logical form.
    function: str = ""
    depth: int = 0


class English:
    """A tree, spelt out. Every index is a position in `words`."""

    def __init__(self, tree: Clause) -> None:
        self.words: list[str] = []
        self.lemmas: dict[int, str] = {}
        self.determiners: dict[int, str] = {}  # By the position of the noun.
        self.phrases: list[Phrase] = []
        self.arcs: list[Arc] = []  # A head's arcs are in the order of the logical form.
        self._clause(tree, understood=-1, depth=0)
        self.words[0] = self.words[0][0].upper() + self.words[0][1:]
        self.words.append(".")

    def _say(self, word: str, lemma: str = "") -> int:
        if lemma:
            self.lemmas[len(self.words)] = lemma
        self.words.append(word)
        return len(self.words) - 1

    def _clause(self, clause: Clause, understood: int, depth: int, infinitive: bool = False) -> int:
        frame, verb, start = clause.frame, clause.verb, len(self.words)
        subject, relation = understood, ""
        if clause.subject:
            relation = "nsubjpass" if frame.passive else "nsubj"
            subject = self._noun_phrase(clause.subject, "subj", depth)
        predicate = len(self.words)
        if frame.passive:
            self._say("was")
        form = verb.english if infinitive else verb.participle if frame.passive else verb.past
        head = self._say(form, verb.english)
        if not infinitive:
            self.arcs.append(Arc(head, subject, relation, frame.subject))
        last = [Arc(head, subject, "", "agent")] if infinitive else []
        for slot, complement in clause.filled:
            if complement is None:
                last.append(Arc(head, understood, "", slot.role))
                continue
            if slot.marker:
                self._say(slot.marker)
            if isinstance(complement, NP):
                dependent = self._noun_phrase(complement, _FUNCTIONS.get(slot.relation, ""), depth)
            else:
                dependent = self._clause(complement, subject, depth, slot == INFINITIVE)
            self.arcs.append(Arc(head, dependent, slot.relation, slot.role))
        self.arcs += last
        self.phrases.append(Phrase("VP", predicate, len(self.words) - 1))
        if clause.subject:
            self.phrases.append(Phrase("S", start, len(self.words) - 1))
        return head

    def _noun_phrase(self, phrase: NP, function: str, depth: int, first: bool = True) -> int:
        """`first` is false for the NP inside a PP."""
        start, modifier = len(self.words), phrase.modifier
        if phrase.determiner:
            self._say(phrase.determiner)
        head = self._say(phrase.noun.english, phrase.noun.english)
        self.determiners[head] = phrase.determiner
        if modifier and first:  # As in the authors' labels, only a chain's first noun is set off.
            self.phrases.append(Phrase("NP", start, head, function, depth + 1))
        if isinstance(modifier, PP):
            self._say(modifier.preposition)
            place = self._noun_phrase(modifier.place, function, depth + 1, first=False)
            role = f"nmod . {modifier.preposition}"
            self.arcs.append(Arc(head, place, "nmod", role, function, 0 if first else depth))
            self.phrases.append(Phrase("PP", head + 1, len(self.words) - 1, function, depth))
        elif modifier:
            self._say("that")
            self.arcs.append(Arc(head, self._clause(modifier, head, depth + 1), "acl", "nmod"))
        end = len(self.words) - 1
        self.phrases.append(Phrase("NP", start, end, function, depth, isinstance(modifier, PP)))
        return head
