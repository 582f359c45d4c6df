"""Tests beyond an edit's own prompts: other formats, other facts, and unedited failures."""

from collections import defaultdict
from collections.abc import Sequence

from compositional.data.chains.chain import Chain, Entity, Relation
from compositional.data.chains.matching import key, naming
from compositional.data.chains.subjects import subject_facts
from compositional.experiments.twohop.accuracy import outputs
from compositional.experiments.twohop.cases import Known
from compositional.experiments.twohop.edit_prompts import HELD_OUT, EditTest, Facts, Fitted, topic
from compositional.experiments.twohop.editors import about
from compositional.experiments.twohop.formats import formats
from compositional.models.pretrained.prompts import Prompter


def further_tests(
    prompter: Prompter, edited: Sequence[Known], facts: Sequence[Chain], seen: Fitted
) -> list[EditTest]:
    """`seen` has the prompts that were fitted or are scored already, and none is asked again.

    "format" asks each failure with no demonstrations, in a wording that no edit is fitted on.
    "harm" asks other facts about its subject and its bridge, if the model had them right.
    """
    chains = [known.chain for known in edited]
    reworded = [
        EditTest(chain, "format", writer.composed(chain, HELD_OUT), "", name)
        for name, writer in formats(prompter).items()
        for chain in chains
        if len(chain.nested(chain.hops).wordings) > HELD_OUT
    ]
    tests = {t.prompt.ids: t for t in reworded + _harm_tests(prompter, chains, facts, seen)}
    return [test for ids, test in tests.items() if ids not in seen]


def transfer_tests(
    prompter: Prompter, edited: Sequence[Known], failures: Sequence[Known]
) -> list[EditTest]:
    """Those of `failures` whose subject and bridge are in no edited chain."""

    def entities(known: Known) -> set[str]:
        return {topic(known.chain), key(known.chain.bridge.name)}

    touched = set().union(*map(entities, edited))
    left = [known.chain for known in failures if not entities(known) & touched]
    return [EditTest(chain, "transfer", prompter.composed(chain), "") for chain in left]


def _harm_tests(
    prompter: Prompter, chains: Sequence[Chain], facts: Sequence[Chain], seen: Fitted
) -> list[EditTest]:
    given = Facts.of(facts).phrased
    ours: dict[str, dict[Relation, Entity]] = defaultdict(dict)
    for subject, relation, answer in subject_facts():
        ours[key(subject)][relation] = answer
    tests = []
    for chain in chains:
        subject, bridge = key(chain.subject), key(chain.bridge.name)
        # A fact whose answer is the bridge would be the first hop again.
        tests += [
            _fact(prompter, chain, "subject's facts", chain.subject, relation, answer)
            for relation, answer in (ours[subject] | given[subject]).items()
            if relation != chain.first_hop and key(answer.name) != bridge
        ]
        of_the_bridge = [
            _fact(prompter, chain, "bridge's facts", chain.bridge.name, relation, answer)
            for relation, answer in given[bridge].items()
        ]
        tests += [test for test in of_the_bridge if test.prompt.ids not in seen][:1]
    said = outputs(prompter, [test.prompt for test in tests])
    return [t for t, output in zip(tests, said, strict=True) if naming(output, t.prompt.expected)]


def _fact(
    prompter: Prompter, chain: Chain, kind: str, entity: str, relation: Relation, answer: Entity
) -> EditTest:
    return EditTest(chain, "harm", prompter.hop(about(entity, relation, answer), 0), "", kind)
