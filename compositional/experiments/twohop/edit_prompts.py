"""The four tests of an edit, and the prompts that it may be fitted to spare."""

import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from compositional.data.chains import places
from compositional.data.chains.chain import Chain, Entity, Relation, built_in
from compositional.data.chains.matching import key, naming
from compositional.experiments.twohop.accuracy import outputs
from compositional.experiments.twohop.cases import Known, relations
from compositional.experiments.twohop.editors import CREME_PLUS, held
from compositional.models.pretrained.encoding import Prompt
from compositional.models.pretrained.prompts import Prompter

HELD_OUT = 1  # The wording that no edit is fitted on.
SIBLINGS = 2  # For each failure, at most.

Fitted = set[tuple[int, ...]]  # The tokens of each prompt that an edit may have seen.


@dataclass(frozen=True)
class EditTest:
    chain: Chain
    test: str
    prompt: Prompt
    answer: (
        str  # As the model spells it, where that is known. Its probability is scored, unless "".
    )
    kind: str = ""  # Of a specificity prompt: what it shares with an edited one.


def four_tests(
    prompter: Prompter,
    groups: Sequence[Sequence[Known]],
    facts: Sequence[Chain],
    successes: Sequence[Known],
    bystanders: int,
    seed: int,
) -> list[list[EditTest]]:
    """The tests for each group of failures that is edited together.

    Correction asks each failure, and paraphrase rewords it. Generalization asks its siblings: other
    facts about its bridge, from any hop of `facts`, that the model knows. Specificity asks its
    first hop, reworded, and so many `bystanders` from among the `successes`. Only correction asks
    a prompt that an edit may have been fitted on.
    """
    about = Facts.of(facts)
    fitted = [fitted_on(prompter, (known.chain for known in group)) for group in groups]
    siblings = [
        {known.chain: _siblings(prompter, known.chain, about, seen) for known in group}
        for group, seen in zip(groups, fitted, strict=True)
    ]
    asked = [each for found in siblings for some in found.values() for each in some]
    said = outputs(prompter, [prompter.guide(each) for each in asked])
    spelt = {c: naming(output, c.answer.names) for c, output in zip(asked, said, strict=True)}

    tests = []
    for number, group in enumerate(groups):
        own, seen = [], set(fitted[number])
        for failure in group:
            chain = failure.chain
            known = [each for each in siblings[number][chain] if spelt[each]][:SIBLINGS]
            own.append(EditTest(chain, "correction", prompter.composed(chain), failure.answer))
            for test in (
                EditTest(chain, "paraphrase", prompter.composed(chain, HELD_OUT), failure.answer),
                *(EditTest(chain, "generalization", prompter.composed(s), spelt[s]) for s in known),
                *_first_hop_tests(prompter, failure),
            ):
                if test.prompt.ids not in seen:
                    seen.add(test.prompt.ids)
                    own.append(test)
        tests.append(own + bystander_tests(prompter, group, successes, bystanders, seed + number))
    return tests


def bystander_tests(
    prompter: Prompter, edited: Sequence[Known], others: Sequence[Known], count: int, seed: int
) -> list[EditTest]:
    """Up to `count` of `others`, on other subjects. Half share both relations with an edit."""
    subjects = {topic(known.chain) for known in edited}
    shared = {relations(known.chain) for known in edited}
    pool = [known for known in others if topic(known.chain) not in subjects]
    random.Random(str(seed)).shuffle(pool)
    other = [known for known in pool if relations(known.chain) not in shared]
    same = [known for known in pool if relations(known.chain) in shared]
    same = same[: max(count // 2, count - len(other))]
    tests = [
        EditTest(known.chain, "specificity", prompter.composed(known.chain), known.answer, kind)
        for kind, some in {"same relations": same, "other relations": other}.items()
        for known in some[:count]
    ]
    fitted = fitted_on(prompter, (known.chain for known in edited))
    return [test for test in tests if test.prompt.ids not in fitted][:count]


def topic(chain: Chain) -> str:
    """What a chain is about: its subject, or its bridge if it has none."""
    return key(chain.subject or chain.bridge.name)


def fitted_on(prompter: Prompter, edited: Iterable[Chain]) -> Fitted:
    """CREME+ sees the most prompts, so its are kept out of every editor's tests."""
    seen = []
    for chain in edited:
        seen += held(prompter, chain)
        seen += [
            p for each in CREME_PLUS.targets(prompter, chain) for p in (each.prompt, each.guide)
        ]
    return {prompt.ids for prompt in seen}


def spared(
    prompter: Prompter, chains: Sequence[Chain], tests: Sequence[EditTest], count: int, seed: int
) -> list[Prompt]:
    """Prompts for the whitening: of `chains`, then built-in ones, on no subject that is scored."""
    subjects = {topic(test.chain) for test in tests}
    rng = random.Random(seed)
    pool = [chain for some in (chains, built_in()) for chain in rng.sample(some, len(some))]
    pool = [chain for chain in dict.fromkeys(pool) if topic(chain) not in subjects][:count]
    prompts = [prompter.composed(chain, 2 * (at % 2)) for at, chain in enumerate(pool)]
    for chain in pool[::5]:
        prompts += [prompter.hop(chain, n) for n, s in enumerate(chain.steps) if s.can_be_asked]
    scored = {test.prompt.ids for test in tests}
    return [prompt for prompt in prompts if prompt.ids not in scored]


def _first_hop_tests(prompter: Prompter, failure: Known) -> list[EditTest]:
    if not failure.chain.steps[0].can_be_asked:
        return []
    prompt = prompter.first_hop(failure.chain, HELD_OUT)
    return [EditTest(failure.chain, "specificity", prompt, failure.bridge, "same subject")]


class Facts(NamedTuple):
    """What the chains say of each entity, by its key."""

    phrased: dict[str, dict[Relation, Entity]]
    finished: dict[str, list[Chain]]  # Those with a finished prompt, whose last bridge it is.

    @classmethod
    def of(cls, chains: Sequence[Chain]) -> "Facts":
        facts = cls(defaultdict(dict), defaultdict(list))
        for chain in chains:
            first, *later = chain.steps
            for step in later:
                if step.relation.wordings:
                    facts.phrased[key(step.source)][step.relation] = step.target
            if first.relation.wordings:
                facts.phrased[key(first.source)].setdefault(first.relation, first.target)
            if chain.composed_prompt:
                facts.finished[key(later[-1].source)].append(chain)
        return facts


def _siblings(prompter: Prompter, chain: Chain, about: Facts, fitted: Fitted) -> list[Chain]:
    """A few more than are needed, since the model may not know them all.

    Phrases are joined to its first hop. A finished prompt must describe the bridge as it does.
    """
    bridge, described = key(chain.bridge.name), places.described_as(chain).casefold()
    siblings = [
        other.folded()
        for other in about.finished[bridge]
        if described and places.described_as(other).casefold() == described
    ]
    siblings += [
        Chain(chain.subject, chain.first_hop, chain.bridge, relation, answer, id=chain.id)
        for relation, answer in about.phrased[bridge].items()
        if chain.nested(1).wordings and relation != chain.second_hop
    ]
    taken = set(map(key, (chain.subject, *chain.answer.names)))
    siblings = [each for each in siblings if key(each.answer.name) not in taken]
    return [each for each in siblings if prompter.composed(each).ids not in fitted][: 3 * SIBLINGS]
