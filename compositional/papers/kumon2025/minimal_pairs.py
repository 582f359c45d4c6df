"""The minimal pairs of `data.grammar.shortcuts`, in a data set's own words, and their score."""

import random
from collections.abc import Callable, Iterator, Sequence
from itertools import count, islice
from typing import NamedTuple

from compositional.core.files import Record
from compositional.data.grammar.constructions import OF_PP_IOBJ, construction
from compositional.data.grammar.japanese import japanese
from compositional.data.grammar.lexicon import PREPOSITIONS
from compositional.data.grammar.sentence import Sentence
from compositional.data.grammar.shortcuts import (
    SHORTCUTS,
    Contrast,
    contrasts,
    is_plain,
    repeats_a_word,
)
from compositional.data.grammar.trees import THAT, Clause
from compositional.data.pairs import Pair
from compositional.data.pairs.datasets import Dataset
from compositional.data.pairs.parsed import parsed
from compositional.methods.seq2seq_interventions import Prefixes
from compositional.models.seq2seq.evaluation import exact_match
from compositional.models.seq2seq.transformer import Transformer
from compositional.papers.kumon2025.authors import Glossary

SCORED = 150  # Items of each construction that are scored, at most.
EXAMPLES = 2_000  # Training pairs that are parsed, for their that-clauses and their Japanese.


class Fork(NamedTuple):
    """What two outputs have in common, and the next token of each."""

    prefix: str
    syntax: str
    shortcut: str


class Choice(NamedTuple):
    """A source, with the output that syntax predicts, and the one that a shortcut does."""

    source: str
    syntax: str
    shortcut: str

    @property
    def pair(self) -> Pair:
        return self.source, self.syntax

    def fork(self) -> Fork:
        syntax, shortcut = ([*output.split(), "</s>"] for output in (self.syntax, self.shortcut))
        at = next(at for at in count() if syntax[at] != shortcut[at])
        return Fork(" ".join(syntax[:at]), syntax[at], shortcut[at])


Item = dict[str, Choice]  # A "plain" sentence, and each change of it.


class Writer:
    """Writes the items for one data set of pp-iobj, with only words that its training has."""

    def __init__(self, data: Dataset) -> None:
        self.task = data.task
        examples = list(islice(parsed(data.train), EXAMPLES))
        is_ours = all(sentence.japanese == target for sentence, (_, target) in examples)
        self._translate: Callable[[Clause], str | None] = japanese
        if data.task == "mt" and not is_ours:
            self._translate = Glossary(examples).translate
        self._outers = [s.tree for s, _ in examples if THAT in s.tree.frame.slots]
        self._source_words = {word for source, _ in data.train for word in source.split()}
        self._target_words = {word for _, target in data.train for word in target.split()}

    def items(self, pairs: Sequence[Pair], most: int) -> dict[str, list[Item]]:
        """For each construction, up to `most` items, from the plain sentences among the pairs."""
        found = {}
        for name in OF_PP_IOBJ:
            own = [pair for pair in pairs if construction(pair[0], "pp-iobj") == name]
            found[name] = list(islice(self._usable(own), most))
        return found

    def _usable(self, pairs: Sequence[Pair]) -> Iterator[Item]:
        rng = random.Random(0)
        # Counting prepositions first saves parsing the sentences that have several.
        one_pp = [pair for pair in pairs if sum(map(pair[0].split().count, PREPOSITIONS)) == 1]
        for sentence, pair in parsed(one_pp):
            if not is_plain(sentence.tree):
                continue
            changes = contrasts(sentence.tree, outer=rng.choice(self._outers))
            if repeats_a_word(changes["embedded"].sentence):
                continue
            item = {name: self._choice(contrast) for name, contrast in changes.items()}
            # The target that we would write for the sentence must be the data's own.
            if all(map(self._is_known, item.values())) and item["plain"].pair == pair:
                yield item

    def _choice(self, contrast: Contrast) -> Choice:
        sentence = Sentence.of(contrast.sentence)
        if self.task == "sp":
            return Choice(sentence.english, sentence.logical_form, contrast.misread_logical_form())
        syntax = self._translate(contrast.sentence) or ""
        shortcut = self._translate(contrast.misreading) or ""
        return Choice(sentence.english, syntax, shortcut)

    def _is_known(self, choice: Choice) -> bool:
        targets = (choice.syntax, choice.shortcut)
        has_targets = all(own and self._target_words.issuperset(own.split()) for own in targets)
        has_source = self._source_words.issuperset(choice.source.split())
        # Two English nouns may have one Japanese, which can make the two outputs the same.
        return has_source and has_targets and choice.syntax != choice.shortcut


def right(model: Transformer, items: Sequence[Item]) -> list[Item]:
    """The items whose plain sentence the model gets right. Its way of doing so is the question."""
    correct = exact_match(model, [item["plain"].pair for item in items]).tolist()
    return [item for item, is_right in zip(items, correct, strict=True) if is_right]


def at_fork(model: Transformer, choices: Sequence[Choice]) -> Prefixes:
    """The model, just before the first token in which the two outputs differ."""
    return Prefixes(model, [(choice.source, choice.fork().prefix) for choice in choices])


def count_choosing(output: str, prefixes: Prefixes, choices: Sequence[Choice]) -> int:
    """At how many forks the model's next token is that of "syntax", or of the "shortcut"."""
    wanted = [getattr(choice.fork(), output) for choice in choices]
    return sum(token == own for token, own in zip(prefixes.choices(), wanted, strict=True))


def score(model: Transformer, items: Sequence[Item]) -> list[Record]:
    """A row for each change, over the items of one construction that have it.

    Of the `n` whose plain sentence is right, it counts those with the whole output of `syntax`, and
    those that take the `shortcut` at the fork. The rest are wrong in some other way.
    """
    rows = []
    known = right(model, items)
    for change in SHORTCUTS:
        total = sum(change in item for item in items)
        choices = [item[change] for item in known if change in item]
        row = {"test": change, "items": total, "n": len(choices), "syntax": 0, "shortcut": 0}
        if choices:
            row["syntax"] = int(exact_match(model, [choice.pair for choice in choices]).sum())
            row["shortcut"] = count_choosing("shortcut", at_fork(model, choices), choices)
        if total:
            rows.append(row)
    return rows
