"""The four tests of an edit, and the prompts that it may be fitted to spare."""

import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from compositional.twohop.data.chains import Chain, Entity, Relation, built_in
from compositional.twohop.data.matching import key, naming
from compositional.twohop.experiments.cases import Known
from compositional.twohop.experiments.editors import CREME_PLUS
from compositional.twohop.experiments.hops import outputs
from compositional.twohop.model.encoding import Prompt
from compositional.twohop.model.prompts import Prompter

HELD_OUT = 1  # The wording that no edit is fitted on.
SIBLINGS = 2  # For each failure, at most.

Fitted = set[tuple[int, ...]]  # The tokens of each prompt that an edit may have seen.


@dataclass(frozen=True)
class EditTest:
    chain: Chain
    test: str
    prompt: Prompt
    answer: str  # As the model spells it, where that is known. Its probability is scored.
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
    about = _facts_about(facts)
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
            first_hop = prompter.first_hop(chain, HELD_OUT)
            own.append(EditTest(chain, "correction", prompter.composed(chain), failure.answer))
            for test in (
                EditTest(chain, "paraphrase", prompter.composed(chain, HELD_OUT), failure.answer),
                *(EditTest(chain, "generalization", prompter.composed(s), spelt[s]) for s in known),
                EditTest(chain, "specificity", first_hop, failure.bridge, "same subject"),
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

    def relations(known: Known) -> tuple[Relation, Relation]:
        return known.chain.first_hop, known.chain.second_hop

    subjects, shared = {key(known.chain.subject) for known in edited}, set(map(relations, edited))
    pool = [known for known in others if key(known.chain.subject) not in subjects]
    random.Random(str(seed)).shuffle(pool)
    other = [known for known in pool if relations(known) not in shared]
    same = [known for known in pool if relations(known) in shared]
    same = same[: max(count // 2, count - len(other))]
    tests = [
        EditTest(known.chain, "specificity", prompter.composed(known.chain), known.answer, kind)
        for kind, some in {"same relations": same, "other relations": other}.items()
        for known in some[:count]
    ]
    fitted = fitted_on(prompter, (known.chain for known in edited))
    return [test for test in tests if test.prompt.ids not in fitted][:count]


def fitted_on(prompter: Prompter, edited: Iterable[Chain]) -> Fitted:
    """CREME+ sees the most prompts, so its are kept out of every editor's tests."""
    targets = (target for chain in edited for target in CREME_PLUS.targets(prompter, chain))
    return {prompt.ids for target in targets for prompt in (target.prompt, target.guide)}


def spared(
    prompter: Prompter, chains: Sequence[Chain], tests: Sequence[EditTest], count: int, seed: int
) -> list[Prompt]:
    """Prompts for the whitening: of `chains`, then built-in ones, on no subject that is scored."""
    subjects = {key(test.chain.subject) for test in tests}
    rng = random.Random(seed)
    pool = [chain for some in (chains, built_in()) for chain in rng.sample(some, len(some))]
    pool = [chain for chain in dict.fromkeys(pool) if key(chain.subject) not in subjects][:count]
    prompts = [prompter.composed(chain, 2 * (at % 2)) for at, chain in enumerate(pool)]
    prompts += [write(c) for c in pool[::5] for write in (prompter.first_hop, prompter.guide)]
    scored = {test.prompt.ids for test in tests}
    return [prompt for prompt in prompts if prompt.ids not in scored]


def _facts_about(chains: Sequence[Chain]) -> dict[str, dict[Relation, Entity]]:
    about: dict[str, dict[Relation, Entity]] = defaultdict(dict)
    for chain in chains:
        about[key(chain.bridge.name)][chain.second_hop] = chain.answer
        about[key(chain.subject)].setdefault(chain.first_hop, chain.bridge)
    return about


def _siblings(
    prompter: Prompter, chain: Chain, about: dict[str, dict[Relation, Entity]], fitted: Fitted
) -> list[Chain]:
    """A few more than are needed, since the model may not know them all."""
    taken = set(map(key, (chain.subject, *chain.answer.names)))
    siblings = [
        replace(chain, second_hop=relation, answer=answer)
        for relation, answer in about[key(chain.bridge.name)].items()
        if relation != chain.second_hop and key(answer.name) not in taken
    ]
    return [each for each in siblings if prompter.composed(each).ids not in fitted][: 3 * SIBLINGS]
