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
    """A tree as English words. Every index is a position in `words`."""

    def __init__(self, tree: Clause) -> None:
        self.words: list[str] = []
        self.lemmas: dict[int, str] = {}
        self.determiners: dict[int, str] = {}  # By the position of the noun.
        self.phrases: list[Phrase] = []
        self.arcs: list[Arc] = []  # A head's arcs are in the order of the logical form.
        self._clause(tree, understood=-1, depth=0)
        self.words[0] = self.words[0][0].upper() + self.words[0][1:]
        self.words.append(".")

    def _add(self, word: str, lemma: str = "") -> int:
        """Append a word, and return its position."""
        position = len(self.words)
        self.words.append(word)
        if lemma:
            self.lemmas[position] = lemma
        return position

    def _clause(
        self, clause: Clause, *, understood: int, depth: int, infinitive: bool = False
    ) -> int:
        """Append a clause, and return the position of its verb.

        `understood` is the position of the noun that a missing subject or object stands for.
        """
        frame, verb = clause.frame, clause.verb
        start = len(self.words)
        subject, subject_relation = understood, ""
        if clause.subject:
            subject = self._noun_phrase(clause.subject, function="subj", depth=depth)
            subject_relation = "nsubjpass" if frame.passive else "nsubj"

        predicate_start = len(self.words)
        if frame.passive:
            self._add("was")
            head = self._add(verb.participle, lemma=verb.english)
        else:
            head = self._add(verb.english if infinitive else verb.past, lemma=verb.english)

        # The logical form puts an infinitive's subject, and a missing object, after the rest.
        last_arcs = []
        if infinitive:
            last_arcs.append(Arc(head, subject, relation="", role="agent"))
        else:
            self.arcs.append(Arc(head, subject, subject_relation, frame.subject))
        for slot, complement in clause.filled:
            if complement is None:
                last_arcs.append(Arc(head, understood, relation="", role=slot.role))
                continue
            if slot.marker:
                self._add(slot.marker)
            if isinstance(complement, NP):
                function = _FUNCTIONS.get(slot.relation, "")
                dependent = self._noun_phrase(complement, function=function, depth=depth)
            else:
                dependent = self._clause(
                    complement, understood=subject, depth=depth, infinitive=slot == INFINITIVE
                )
            self.arcs.append(Arc(head, dependent, slot.relation, slot.role))
        self.arcs += last_arcs

        end = len(self.words) - 1
        self.phrases.append(Phrase("VP", predicate_start, end))
        if clause.subject:
            self.phrases.append(Phrase("S", start, end))
        return head

    def _noun_phrase(self, phrase: NP, *, function: str, depth: int, in_pp: bool = False) -> int:
        """Append a noun phrase, and return the position of its noun."""
        start, modifier = len(self.words), phrase.modifier
        if phrase.determiner:
            self._add(phrase.determiner)
        head = self._add(phrase.noun.english, lemma=phrase.noun.english)
        self.determiners[head] = phrase.determiner
        # As in the authors' labels, only the first noun in a chain of PPs is an NP of its own.
        if modifier and not in_pp:
            self.phrases.append(Phrase("NP", start, head, function, depth + 1))

        if isinstance(modifier, PP):
            self._add(modifier.preposition)
            place = self._noun_phrase(
                modifier.place, function=function, depth=depth + 1, in_pp=True
            )
            role = f"nmod . {modifier.preposition}"
            self.arcs.append(Arc(head, place, "nmod", role, function, depth=depth if in_pp else 0))
            self.phrases.append(Phrase("PP", head + 1, len(self.words) - 1, function, depth))
        elif modifier:
            self._add("that")
            verb = self._clause(modifier, understood=head, depth=depth + 1)
            self.arcs.append(Arc(head, verb, relation="acl", role="nmod"))

        end = len(self.words) - 1
        has_pp = isinstance(modifier, PP)
        self.phrases.append(Phrase("NP", start, end, function, depth, has_pp))
        return head
