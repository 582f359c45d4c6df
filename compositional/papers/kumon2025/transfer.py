"""Tests that need no eraser: the PP on an indirect object, in sentences unlike any of the mask's.

Each test changes a plain sentence, whose one PP is on the indirect object. Its control makes the
same change with the PP on the direct object, as in training. A model that uses syntax loses no more
on the test than on its control. Each shortcut predicts that it loses more on one test.
"""

import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import pandas as pd
from torch import Tensor

from compositional.data.grammar.japanese import japanese
from compositional.data.grammar.sentence import Sentence
from compositional.data.grammar.trees import (
    BY,
    DIRECT,
    FRAMES,
    INDIRECT,
    NP,
    PP,
    THAT,
    TO,
    Clause,
    Slot,
)
from compositional.data.pairs.datasets import Dataset
from compositional.data.pairs.pair import Pair
from compositional.errors import InputError
from compositional.experiments.seq2seq.runs import MODELS
from compositional.experiments.seq2seq.tallies import retained
from compositional.experiments.seq2seq.trials import Trial
from compositional.models.seq2seq.evaluation import exact_match
from compositional.models.seq2seq.transformer import Transformer
from compositional.papers.kumon2025.authors import Glossary, parsed

LONG_CHAIN = 4  # PPs. Our training has at most three.
EXAMPLES = 10  # Training pairs that are parsed, for each plain sentence, to lend their words.


class Test(NamedTuple):
    shortcut: str
    predicts: str


TESTS = {
    "embedded": Test(
        "It knows the places in a main clause at which the phrase comes.",
        "It fails when the clause is embedded, which moves them.",
    ),
    "passive": Test(
        "It looks for a noun just after the verb, or after to.",
        "It fails when a passive makes the recipient the subject.",
    ),
    "more PPs": Test(
        "It has a template for each length of phrase that it saw.",
        f"It fails on a chain of {LONG_CHAIN} PPs.",
    ),
    "longer phrase": Test(
        "It reacts to a preposition, and has no notion of a modified noun.",
        "It fails when a relative clause takes the PP's place.",
    ),
    "pairs": Test(
        "It gives a modified noun after the verb one role, whatever follows.",
        "It fails one of two sentences that start alike, in which that noun has different roles.",
    ),
}


class Parts(NamedTuple):
    """What the sentences of one item are made of."""

    plain: Clause  # Active, with one PP, which is on its indirect object.
    outer: Clause  # It has a that-clause.
    relative: Clause
    chain: PP


def sentences(parts: Parts) -> dict[tuple[str, str], list[Clause]]:
    """By test and arm, what must all be right. The arm is "held out", or its "control"."""
    plain, by_role = parts.plain, {slot.role: part for slot, part in parts.plain.filled}
    agent, recipient, theme = plain.subject, by_role["recipient"], by_role["theme"]
    assert isinstance(recipient, NP)
    assert isinstance(theme, NP)
    pp, recipient = recipient.modifier, replace(recipient, modifier=None)

    def clause(subject: NP | None, *filled: tuple[Slot, NP | None]) -> Clause:
        slots, complements = zip(*filled, strict=True)
        [frame] = [f for f in FRAMES if (f.verb, f.slots) == ("ditransitive", slots)]
        return Clause(frame, plain.verb, subject, complements)

    def active(to: NP, given: NP, double: bool = INDIRECT in plain.frame.slots) -> Clause:
        if double:
            return clause(agent, (INDIRECT, to), (DIRECT, given))
        return clause(agent, (DIRECT, given), (TO, to))

    def on(noun: NP, modifier: PP | Clause | None) -> NP:
        return replace(noun, modifier=modifier)

    def arms(make: Callable[[NP, NP], Clause], modifier: PP | Clause | None) -> list[list[Clause]]:
        return [[make(on(recipient, modifier), theme)], [make(recipient, on(theme, modifier))]]

    def pair(first: NP) -> list[Clause]:
        """Gave the girl a hat, and gave the girl to the friend."""
        return [active(first, theme, True), active(parts.outer.subject or recipient, first, False)]

    made = {
        "plain": arms(active, pp),
        "embedded": arms(lambda *two: replace(parts.outer, complements=(active(*two),)), pp),
        "passive": arms(lambda to, given: clause(to, (DIRECT, given), (BY, agent)), pp),
        "more PPs": arms(active, parts.chain),
        # A relative clause comes last, as in training.
        "longer phrase": arms(lambda to, given: active(to, given, not to.modifier), parts.relative),
        "pairs": [pair(on(recipient, pp)), pair(recipient)],
    }
    return {
        (test, arm): trees
        for test, both in made.items()
        for arm, trees in zip(("held out", "control"), both, strict=True)
    }


def items(data: Dataset, count: int) -> dict[tuple[str, str], list[list[Pair]]]:
    """By test and arm, the pairs of up to `count` items. All come from the same plain sentences."""
    examples = list(islice(parsed(data.train), EXAMPLES * count))
    ours = all(sentence.japanese == target for sentence, (_, target) in examples)
    translate = japanese if ours or data.task == "sp" else Glossary(examples).translate
    sources, targets = ({w for pair in data.train for w in pair[at].split()} for at in (0, 1))

    def pair(tree: Clause) -> Pair | None:
        sentence = Sentence.of(tree)
        target = translate(tree) if data.task == "mt" else sentence.logical_form
        known = target and targets.issuperset(target.split())
        if target and known and sources.issuperset(sentence.english.split()):
            return sentence.english, target
        return None

    def usable() -> Iterator[dict]:
        rng, lent = random.Random(0), _lent([sentence for sentence, _ in examples])
        for sentence, own in parsed(data.gen):
            # The target that we would write for it must be the data's own.
            if _is_plain(sentence) and pair(sentence.tree) == own:
                made = sentences(Parts(sentence.tree, *lent(rng)))
                found = {key: list(map(pair, trees)) for key, trees in made.items()}
                if all(map(all, found.values())):
                    yield found

    if not (found := list(islice(usable(), count))):
        raise InputError("No generalization sentence is plain enough to build the tests from.")
    return {key: [each[key] for each in found] for key in found[0]}


def transfer(trial: Trial) -> pd.DataFrame:
    """The base model's and the subnetwork's accuracy on each test, and on its control."""
    run, tables = trial.run(), []
    tests = items(trial.data, trial.settings.scrubbed["test"])
    for name in MODELS:
        with run.acting_as(name):
            right = {key: _all_right(run.model, some) for key, some in tests.items()}
        for test, arm in right:
            correct, plain = {test: right[test, arm]}, {test: right["plain", arm]}
            tables.append(retained(run, correct, plain, model=name, arm=arm))
    return pd.concat(tables).assign(weights_kept=run.mask.kept)


def _all_right(model: Transformer, some: list[list[Pair]]) -> Tensor:
    return exact_match(model, [pair for item in some for pair in item]).view(len(some), -1).all(1)


def _is_plain(sentence: Sentence) -> bool:
    labels = [phrase.label for phrase in sentence.phrases()]
    one_pp = labels.count("PP") == labels.count("VP") == 1
    return one_pp and not sentence.tree.frame.passive


def _lent(training: list[Sentence]) -> Callable[[random.Random], tuple[Clause, Clause, PP]]:
    """Draws a clause to embed in, a relative clause and a chain of PPs, from training's own."""
    outers = [s.tree for s in training if THAT in s.tree.frame.slots]
    modified = [(s, part) for s in training for part in s.tree.complements if isinstance(part, NP)]
    pps = [part.modifier for _, part in modified if isinstance(part.modifier, PP)]
    relatives = [
        part.modifier
        for sentence, part in modified
        if isinstance(part.modifier, Clause)
        and not sentence.pp_depth
        and part.modifier.frame.slots == (DIRECT,)
        and part.modifier.complements == (None,)
    ]

    def draw(rng: random.Random) -> tuple[Clause, Clause, PP]:
        chain = None
        for link in rng.sample(pps, LONG_CHAIN):
            chain = replace(link, place=replace(link.place, modifier=chain))
        assert chain
        return rng.choice(outers), rng.choice(relatives), chain

    return draw
