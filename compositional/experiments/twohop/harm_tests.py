"""The prompts that show whether an edit broke something, or only planted its answer.

Most need no label beyond the edited chain's own, so every edited subject gets some.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from compositional.data.chains.chain import Chain, Entity, Relation
from compositional.data.chains.matching import extract_answer, normalize
from compositional.data.chains.model_written import subject_facts
from compositional.data.chains.opposites import opposite
from compositional.experiments.twohop.accuracy import outputs
from compositional.experiments.twohop.cases import Known
from compositional.experiments.twohop.edit_prompts import (
    TEST_PARAPHRASE,
    description,
    description_key,
    fact_prompt,
    phrased,
    writable,
    zero_shot_formats,
)
from compositional.experiments.twohop.edit_tests import EditTest, FactIndex, answered_rightly, asked
from compositional.models.pretrained.prompts import Prompter
from compositional.models.pretrained.scoring import Query, ask

HOP_KINDS = ("first hop", "second hop", "description alone")
MOST_FACTS = 3  # About each subject.
MOST_SECOND_HOPS = 2  # From the user's chains, on each description.
CONFIDENT = 0.5  # With no label, the model's own answer counts as right from this probability.


@dataclass(frozen=True)
class Phrasing:
    """What keeps the prompts that choose an edit apart from those that report on it."""

    prefix: str
    relations: tuple[str, ...]  # Model-written. They can be asked of anything.


TO_CHOOSE = Phrasing("For the record:", ("the spelling of {}", "the German name for {}"))
TO_REPORT = Phrasing("", ("the first letter of {}", "the Italian word for {}"))


def harm_tests(
    prompter: Prompter, edited: Sequence[Known], *, facts: Sequence[Chain], phrasing: Phrasing
) -> list[EditTest]:
    """Those of "harm" were right before. Those of "planting" must not get the edited answer."""
    index = FactIndex(facts)
    prefix = phrasing.prefix
    if prefix and not prompter.can_write([prefix]):
        return []  # Without it, they would be the very prompts of the report.
    phrasing = Phrasing(prefix, tuple(writable(prompter, phrasing.relations)))
    chains = [known.chain for known in edited]
    labelled = [test for chain in chains for test in _hop_tests(prompter, chain, prefix)]
    labelled += _fact_tests(prompter, chains, index, prefix)
    readable = [test for test in labelled if prompter.can_write([test.prompt.text])]
    return [
        *answered_rightly(prompter, readable),
        *_other_first_hops(prompter, chains, phrasing),
        *_other_second_hops(prompter, edited, index, phrasing),
    ]


def hops_of(prompter: Prompter, chains: Sequence[Chain]) -> list[EditTest]:
    """Every hop of some chains that is right before the edit, as it was written."""
    tests = [
        EditTest(chain, "harm", prompter.hop(chain, number), kind="other hops")
        for chain in chains
        for number, step in enumerate(chain.steps)
        if step.can_be_asked
    ]
    return answered_rightly(prompter, tests)


def _hop_tests(prompter: Prompter, chain: Chain, prefix: str) -> list[EditTest]:
    """Each hop as written, and the description zero-shot, which must still name the bridge."""
    tests = []
    if chain.steps[0].can_be_asked:
        prompt = prompter.hop(chain, 0, prefix=prefix)
        tests.append(EditTest(chain, "harm", prompt, kind="first hop"))
    tests.append(EditTest(chain, "harm", prompter.guide(chain, prefix=prefix), kind="second hop"))
    if words := description(chain):
        for writer in zero_shot_formats(prompter).values():
            prompt = fact_prompt(writer, words, phrased("{}"), chain.bridge, prefix)
            prompt = replace(prompt, given=chain.names_before(1))
            tests.append(EditTest(chain, "harm", prompt, kind="description alone"))
    return tests


def _fact_tests(
    prompter: Prompter, chains: Sequence[Chain], index: FactIndex, prefix: str
) -> list[EditTest]:
    """A few other facts about each subject, and one about each bridge."""
    built_in: dict[str, dict[Relation, Entity]] = defaultdict(dict)
    for subject, relation, answer in subject_facts():
        built_in[normalize(subject)][relation] = answer

    def test(chain: Chain, kind: str, name: str, relation: Relation, answer: Entity) -> EditTest:
        # A fit preserves the chain's second hop on its subject, so that is asked in other words.
        if relation == chain.second_hop:
            relation = phrased(relation.wording(TEST_PARAPHRASE))
        prompt = fact_prompt(prompter, name, relation, answer, prefix)
        return EditTest(chain, "harm", prompt, kind=kind)

    tests = []
    for chain in chains:
        subject, bridge = normalize(chain.subject), normalize(chain.bridge.name)
        # A fact whose answer is the bridge would be the first hop again.
        of_subject = [
            (relation, answer)
            for relation, answer in (built_in[subject] | index.phrased[subject]).items()
            if relation != chain.first_hop and normalize(answer.name) != bridge
        ]
        for fact in of_subject[-MOST_FACTS:]:
            tests.append(test(chain, "subject's facts", chain.subject, *fact))
        of_bridge = [fact for fact in index.phrased[bridge].items() if fact[0] != chain.second_hop]
        for fact in of_bridge[-1:]:
            tests.append(test(chain, "bridge's facts", chain.bridge.name, *fact))
    return tests


def _other_first_hops(
    prompter: Prompter, chains: Sequence[Chain], phrasing: Phrasing
) -> list[EditTest]:
    """No label is known. Each keeps a confident answer of its own, or stays clear of the edit's."""
    candidates = []
    for chain in (chain for chain in chains if chain.subject):
        opposites = writable(prompter, opposite(chain.first_hop))
        for wording in (*opposites, *phrasing.relations):
            relation = phrased(wording)
            prompt = fact_prompt(prompter, chain.subject, relation, chain.answer, phrasing.prefix)
            candidates.append(EditTest(chain, "planting", prompt, kind="other first hops"))
    candidates = [test for test in asked(prompter, candidates) if test.was_right]

    own = {test: extract_answer(test.before or "") for test in candidates}
    # To say the subject again is no answer.
    answered = [test for test in candidates if _expecting(test, own[test]).was_right]
    queries = [
        Query(test.prompt.ids, answers=[prompter.answer(test.prompt, test.before or "")])
        for test in answered
    ]
    confident = {
        test
        for test, response in zip(answered, ask(prompter.model, queries), strict=True)
        if response.log_probability >= math.log(CONFIDENT)
    }
    return [_expecting(test, own[test]) if test in confident else test for test in candidates]


def _expecting(test: EditTest, answer: str) -> EditTest:
    return replace(test, test="harm", prompt=replace(test.prompt, expected=(answer,)))


def _other_second_hops(
    prompter: Prompter, edited: Sequence[Known], index: FactIndex, phrasing: Phrasing
) -> list[EditTest]:
    """Each is asked of the description, unless the bridge's name too gets the edited answer."""
    fitted = {(description_key(known.chain), known.chain.second_hop) for known in edited}
    tests, guides = [], []
    for known in edited:
        chain = known.chain
        if not (words := description(chain)):
            continue
        facts = index.phrased[normalize(chain.bridge.name)]
        others = [
            relation
            for relation, answer in facts.items()
            if (description_key(chain), relation) not in fitted
            and answer.name not in chain.answer.names
        ]
        wordings = [*writable(prompter, opposite(chain.second_hop)), *phrasing.relations[:1]]
        for relation in (*others[:MOST_SECOND_HOPS], *map(phrased, wordings)):
            prompt = fact_prompt(prompter, words, relation, chain.answer, phrasing.prefix)
            tests.append(EditTest(chain, "planting", prompt, kind="other second hops"))
            guides.append(fact_prompt(prompter, known.bridge, relation, chain.answer))
    said = outputs(prompter, guides)
    kept = [
        test for test, guide, out in zip(tests, guides, said, strict=True) if not guide.matched(out)
    ]
    return asked(prompter, kept)
