"""The prompts that test an edit: Li et al.'s four tests, and those of format and transfer."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from compositional.data.chains import spans
from compositional.data.chains.chain import Chain, Entity, Relation
from compositional.data.chains.matching import normalize
from compositional.experiments.twohop.accuracy import outputs
from compositional.experiments.twohop.cases import Known, relations
from compositional.experiments.twohop.edit_prompts import (
    TEST_PARAPHRASE,
    PromptKeys,
    description_key,
    prompt_key,
    topic,
    zero_shot_formats,
)
from compositional.experiments.twohop.edit_training import training_keys
from compositional.models.pretrained.encoding import Prompt
from compositional.models.pretrained.prompts import Prompter

SIBLINGS = 2  # For each failure, at most.
LOCALITY_KINDS = ("same relations", "other relations")  # Beside those of an edited chain.


@dataclass(frozen=True)
class EditTest:
    chain: Chain
    test: str
    prompt: Prompt
    answer: str = ""  # As the model spells it. Its probability is scored, if it is given.
    kind: str = ""  # Within its test. For specificity, what it shares with an edited prompt.
    before: str | None = None  # The unedited model's output, once it has been `asked`.

    def is_right(self, output: str) -> bool:
        """A prompt that tests "planting" expects the edited answer, which it must not get."""
        return bool(self.prompt.matched(output)) != (self.test == "planting")

    @property
    def was_right(self) -> bool:
        return self.is_right(self.before or "")


def four_tests(
    prompter: Prompter,
    groups: Sequence[Sequence[Known]],
    *,
    facts: Sequence[Chain],
    successes: Sequence[Known],
    locality_count: int,
    seed: int,
) -> list[list[EditTest]]:
    """The tests for each group of failures that is edited together.

    Correction asks each failure, and paraphrase rewords it. Generalization asks its siblings: other
    facts about its bridge, from any hop of `facts`, that the model knows. Specificity asks its
    first hop, reworded, and `locality_count` of the `successes`. Only correction asks a prompt that
    an edit may have been fitted on.
    """
    index = FactIndex(facts)
    trained = [training_keys(prompter, [failure.chain for failure in group]) for group in groups]
    candidates: dict[tuple[int, Chain], list[Chain]] = {}  # By group and failure.
    for number, group in enumerate(groups):
        for failure in group:
            siblings = _siblings(prompter, failure.chain, index, trained[number])
            candidates[number, failure.chain] = siblings
    answers = _answers_to_guides(prompter, [c for some in candidates.values() for c in some])

    all_tests = []
    for number, group in enumerate(groups):
        tests, used = [], set(trained[number])
        for failure in group:
            chain = failure.chain
            tests.append(EditTest(chain, "correction", prompter.composed(chain), failure.answer))
            known = [sibling for sibling in candidates[number, chain] if answers[sibling]]
            sibling_answers = [(sibling, answers[sibling]) for sibling in known[:SIBLINGS]]
            for test in _tests_near(prompter, failure, sibling_answers):
                if prompt_key(test.prompt) not in used:
                    used.add(prompt_key(test.prompt))
                    tests.append(test)
        tests += locality_tests(
            prompter, edited=group, others=successes, count=locality_count, seed=seed + number
        )
        all_tests.append(tests)
    return all_tests


def locality_tests(
    prompter: Prompter, *, edited: Sequence[Known], others: Sequence[Known], count: int, seed: int
) -> list[EditTest]:
    """Up to `count` of `others`, with other descriptions. Half have an edit's relations."""
    descriptions = {description_key(known.chain) for known in edited}
    edited_relations = {relations(known.chain) for known in edited}
    pool = [known for known in others if description_key(known.chain) not in descriptions]
    random.Random(str(seed)).shuffle(pool)
    same = [known for known in pool if relations(known.chain) in edited_relations]
    other = [known for known in pool if relations(known.chain) not in edited_relations]
    same = same[: max(count // 2, count - len(other))]

    tests = []
    for kind, chosen in zip(LOCALITY_KINDS, (same, other), strict=True):
        for known in chosen[:count]:
            prompt = prompter.composed(known.chain)
            tests.append(EditTest(known.chain, "specificity", prompt, known.answer, kind))
    trained = training_keys(prompter, [known.chain for known in edited])
    return [test for test in tests if prompt_key(test.prompt) not in trained][:count]


def format_tests(prompter: Prompter, edited: Sequence[Known]) -> list[EditTest]:
    """Each failure zero-shot, in a paraphrase or at least a format that no fit sees."""
    chains = [known.chain for known in edited if known.chain.nested(2).wordings]
    trained = training_keys(prompter, chains)
    tests = [
        EditTest(chain, "format", writer.composed(chain, TEST_PARAPHRASE), kind=name)
        for name, writer in zero_shot_formats(prompter).items()
        for chain in chains
    ]
    unseen = [test for test in tests if prompt_key(test.prompt) not in trained]
    return [test for test in unseen if prompter.can_write([test.prompt.text])]


def transfer_tests(
    prompter: Prompter, *, edited: Sequence[Known], failures: Sequence[Known]
) -> list[EditTest]:
    """Those of `failures` whose subject and bridge are in no edited chain."""

    def entities(known: Known) -> set[str]:
        return {topic(known.chain), normalize(known.chain.bridge.name)}

    touched = {entity for known in edited for entity in entities(known)}
    untouched = [known.chain for known in failures if not entities(known) & touched]
    return [EditTest(chain, "transfer", prompter.composed(chain)) for chain in untouched]


def asked(prompter: Prompter, tests: Sequence[EditTest]) -> list[EditTest]:
    """Each with the unedited model's output. One that has it already is not asked again."""
    new = [test.prompt for test in tests if test.before is None]
    said = dict(zip(new, outputs(prompter, new), strict=True))
    return [replace(test, before=said.get(test.prompt, test.before)) for test in tests]


def answered_rightly(prompter: Prompter, tests: Sequence[EditTest]) -> list[EditTest]:
    """Those that the unedited model has right, and so that an edit could break."""
    return [test for test in asked(prompter, tests) if test.was_right]


def distinct(tests: Sequence[EditTest]) -> list[EditTest]:
    """Two edited chains may share a subject or a bridge, and so a test. It is counted once."""
    first: dict[object, EditTest] = {}
    for test in tests:
        unwanted = test.prompt.expected if test.test == "planting" else ()
        own = test.chain if test.test == "correction" else None  # Each failure keeps its row.
        # A test of harm may ask one question both with demonstrations and after a prefix alone.
        question = test.prompt.context if test.test == "harm" else prompt_key(test.prompt)
        first.setdefault((question, unwanted, own), test)
    return list(first.values())


class FactIndex:
    """What the chains say of each entity, by its key."""

    def __init__(self, chains: Sequence[Chain]) -> None:
        self.phrased: dict[str, dict[Relation, Entity]] = defaultdict(dict)
        # The chains with a verbatim composed prompt, whose last bridge the entity is.
        self.verbatim: dict[str, list[Chain]] = defaultdict(list)
        for chain in chains:
            first, *later = chain.steps
            for step in later:
                if step.relation.wordings:
                    self.phrased[normalize(step.source)][step.relation] = step.target
            if first.source and first.relation.wordings:
                self.phrased[normalize(first.source)].setdefault(first.relation, first.target)
            if chain.composed_prompt:
                self.verbatim[normalize(later[-1].source)].append(chain)


def _tests_near(
    prompter: Prompter, failure: Known, sibling_answers: Sequence[tuple[Chain, str]]
) -> list[EditTest]:
    """The failure's paraphrase, its siblings, and its first hop."""
    chain = failure.chain
    paraphrase = prompter.composed(chain, TEST_PARAPHRASE)
    tests = [EditTest(chain, "paraphrase", paraphrase, failure.answer)]
    for sibling, answer in sibling_answers:
        tests.append(EditTest(chain, "generalization", prompter.composed(sibling), answer))
    if chain.steps[0].can_be_asked:
        first_hop = prompter.first_hop(chain, TEST_PARAPHRASE)
        tests.append(EditTest(chain, "specificity", first_hop, failure.bridge, "same subject"))
    return tests


def _siblings(
    prompter: Prompter, chain: Chain, index: FactIndex, trained: PromptKeys
) -> list[Chain]:
    """A few more than are needed, since the model may not know them all.

    Phrases are joined to its first hop. A verbatim prompt must describe the bridge as it does.
    """
    bridge = normalize(chain.bridge.name)
    description = spans.described_as(chain).casefold()
    siblings = [
        other.folded()
        for other in index.verbatim[bridge]
        if description and spans.described_as(other).casefold() == description
    ]
    if chain.nested(1).wordings:
        siblings += [
            Chain(chain.subject, chain.first_hop, chain.bridge, relation, answer, id=chain.id)
            for relation, answer in index.phrased[bridge].items()
            if relation != chain.second_hop
        ]
    own_names = {normalize(name) for name in (chain.subject, *chain.answer.names)}
    siblings = [each for each in siblings if normalize(each.answer.name) not in own_names]
    siblings = [each for each in siblings if prompt_key(prompter.composed(each)) not in trained]
    return siblings[: 3 * SIBLINGS]


def _answers_to_guides(prompter: Prompter, chains: Sequence[Chain]) -> dict[Chain, str]:
    """Each answer as the model spells it, or "" where it does not know the last hop."""
    guides = [prompter.guide(chain) for chain in chains]
    answers = map(Prompt.matched, guides, outputs(prompter, guides))
    return dict(zip(chains, answers, strict=True))
