"""Fit one edit for all of a user's failures, check it for harm, and test that very edit.

A longer chain is edited at its last bridge, as if all that leads there were one hop.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import pandas as pd

from compositional.data.chains.chain import Chain, built_in
from compositional.data.chains.columns import ENTITIES
from compositional.data.chains.model_written import PROSE
from compositional.experiments.twohop.accuracy import hops
from compositional.experiments.twohop.cases import Case, Known, cases
from compositional.experiments.twohop.edit_evaluation import (
    DRIFT_COLUMNS,
    before_and_after,
    fit_edits,
    on_prose,
    open_text,
)
from compositional.experiments.twohop.edit_prompts import (
    description_key,
    prompt_key,
    topic,
    writable,
)
from compositional.experiments.twohop.edit_tests import (
    LOCALITY_KINDS,
    EditTest,
    answered_rightly,
    asked,
    distinct,
    format_tests,
    four_tests,
)
from compositional.experiments.twohop.edit_training import training_keys
from compositional.experiments.twohop.editors import Editor, Job
from compositional.experiments.twohop.harm_check import HarmCheck, check_harm
from compositional.experiments.twohop.harm_tests import TO_CHOOSE, TO_REPORT, harm_tests, hops_of
from compositional.experiments.twohop.names import TESTS
from compositional.experiments.twohop.patching import layers_to_edit
from compositional.experiments.twohop.self_labelling import self_labelled
from compositional.experiments.twohop.settings import Settings
from compositional.experiments.twohop.skipped import Skipped, in_repair
from compositional.experiments.twohop.statistics import summarise
from compositional.models.pretrained.adapter import check_can_be_saved
from compositional.models.pretrained.edit import UNEDITED, Edit
from compositional.models.pretrained.prompts import Prompter

FEWEST_OTHER_CHAINS = 20  # For each purpose. Built-in chains make it up, where a file has too few.
TRIES = 4  # Built-in chains that are asked for each of those, to find ones that the model composes.
FORMAT_TESTS = (
    30  # Failures that are asked zero-shot, at most, since replies in sentences are slow.
)
HOPS_ASKED = 20  # Other chains whose hops are asked alone too, to choose and again to report.
OPEN_TEXTS = 12

T = TypeVar("T")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Repaired:
    known: int  # Chains whose hops the model knows.
    failures: Sequence[Case]
    edited: Sequence[Case]  # The failures that `edit` was fitted on.
    harmful: list[tuple[Case, pd.Series]]  # Those whose edit did harm, each with a prompt's row.
    check: HarmCheck | None  # That of `edit`, if there is one.
    skipped: list[Skipped]
    edit: Edit
    tests: pd.DataFrame  # A row for each prompt of the four tests.
    further: pd.DataFrame  # The same for the tests of format, harm and planting.
    open_text: pd.DataFrame
    prose: pd.DataFrame

    @property
    def is_safe(self) -> bool:
        """Whether the edit may be written."""
        every_edit_harms = len(self.harmful) == len(self.failures)
        return self.check is not None and self.check.passes and not every_edit_harms


class OtherChains(NamedTuple):
    """Chains that the model has right, shared out among three purposes."""

    to_preserve: list[Known]
    to_choose: list[Known]
    to_report: list[Known]


def repair_failures(
    prompter: Prompter,
    chains: Sequence[Chain],
    *,
    facts: Sequence[Chain],
    editor: Editor,
    label_free: bool,
    settings: Settings,
    seed: int,
) -> Repaired:
    """`chains` are those to ask, and `facts` all that were given, for the tests to draw on."""
    check_can_be_saved(prompter.model)

    # 1. Find the failures.
    labelled = self_labelled(prompter, chains) if label_free else chains
    known = cases(labelled, hops(prompter, labelled), seed) if labelled else []
    failures = [case for case in known if case.outcome == "failure"]
    skipped = in_repair(labelled, asked=len(chains), label_free=label_free)
    if not failures:
        return _nothing_to_repair(prompter, known=len(known), skipped=skipped)

    layers = {}
    if editor.needs_layers:
        layers = layers_to_edit(prompter, failures[: settings.patched], settings.layer_step)
    failures.sort(key=lambda case: case.chain.id)
    others = _other_chains(prompter, known, seed)

    def fit(edited: Sequence[Case]) -> Edit:
        job = Job(edited, others.to_preserve, layers, settings.prefixes)
        [edit] = fit_edits(prompter, editor, [job]).treatments
        assert isinstance(edit, Edit)
        return edit

    # 2. Fit the edit, and fit it again without the chains whose edit does harm.
    to_choose = _tests_to_choose(
        prompter,
        failures,
        facts=labelled if label_free else facts,
        others=others.to_choose[: settings.locality_prompts],
    )
    edited, edit = failures, fit(failures)
    check = check_harm(prompter, to_choose, edit)
    harmful = _harmful(failures, check)
    if 0 < len(harmful) < len(failures):
        left_out = {case for case, _ in harmful}
        edited = [case for case in failures if case not in left_out]
        edit = fit(edited)
        check = check_harm(prompter, to_choose, edit)

    # 3. Score the model without the edit and with it, on other prompts than those.
    chosen_on = {test.prompt.context for test in to_choose}
    to_report = _tests_to_report(
        prompter,
        failures=failures,
        edited=edited,
        others=others,
        truth=_truth(given=facts, labelled=labelled),
        locality_count=settings.locality_prompts,
        seed=seed,
    )
    to_report = [test for test in to_report if test.prompt.context not in chosen_on]
    rows = before_and_after(prompter, to_report, edit)
    rows["bridge_id"] = rows["bridge_id"].factorize()[0]
    of_the_four = rows["test"].isin(TESTS)
    drift = open_text(prompter, [case.chain for case in _sample(edited, OPEN_TEXTS, seed)], edit)
    return Repaired(
        known=len(known),
        failures=failures,
        edited=edited,
        harmful=harmful,
        check=check,
        skipped=skipped,
        edit=edit,
        tests=rows[of_the_four].reset_index(drop=True),
        further=rows[~of_the_four].reset_index(drop=True),
        open_text=drift[DRIFT_COLUMNS],
        prose=on_prose(prompter, writable(prompter, PROSE["check"]), edit),
    )


def by_test(prompts: pd.DataFrame) -> pd.DataFrame:
    """For each test, the accuracy after an edit with its interval, and what changed."""
    order = (*TESTS, "format", "harm", "planting")
    rows = prompts.sort_values("kind")
    rows = rows.sort_values("test", key=lambda test: test.map(order.index), kind="stable")
    before, after = rows["correct_before"], rows["correct_after"]
    rows = rows.assign(mended=~before & after, broken=before & ~after)
    by = ["test", "kind"]
    changes = rows.groupby(by).agg(
        before=("correct_before", "mean"), mended=("mended", "sum"), broken=("broken", "sum")
    )
    return summarise(rows, by, "correct_after").join(changes, on=by)


def _nothing_to_repair(prompter: Prompter, *, known: int, skipped: list[Skipped]) -> Repaired:
    no_prompts = before_and_after(prompter, [], UNEDITED)
    return Repaired(
        known=known,
        failures=[],
        edited=[],
        harmful=[],
        check=None,
        skipped=skipped,
        edit=UNEDITED,
        tests=no_prompts,
        further=no_prompts,
        open_text=pd.DataFrame(columns=DRIFT_COLUMNS),
        prose=pd.DataFrame(),
    )


def _other_chains(prompter: Prompter, known: Sequence[Case], seed: int) -> OtherChains:
    """The successes, and built-in chains on other subjects if need be."""
    failing = {description_key(case.chain) for case in known if case.outcome == "failure"}
    successes = [case for case in known if case.outcome == "success"]
    own = _in_thirds(successes, seed, apart=failing)
    topics = {topic(case.chain) for case in known}
    unrelated = [_as_known(chain) for chain in built_in() if topic(chain) not in topics]

    shares = []
    for share, spare in zip(own, _in_thirds(unrelated, seed, apart=set()), strict=True):
        unedited = [each for each in share if description_key(each.chain) not in failing]
        needed = max(FEWEST_OTHER_CHAINS - len(unedited), 0)
        tests = [_locality_test(prompter, each) for each in spare[: TRIES * needed]]
        readable = [test for test in tests if prompter.can_write([test.prompt.text])]
        right = answered_rightly(prompter, readable)[:needed]
        shares.append(share + [_as_known(test.chain) for test in right])
    return OtherChains(*shares)


def _in_thirds(chains: Sequence[Known], seed: int, *, apart: set[Any]) -> list[list[Known]]:
    """Shuffled. Chains with one description stay together, unless it is one of `apart`."""
    thirds: list[list[Known]] = [[], [], []]
    third_of: dict[object, int] = {}
    for known in random.Random(seed).sample(chains, len(chains)):
        key: object = description_key(known.chain)
        if key in apart:  # A repeated row still goes with its twin.
            key = (known.chain.steps, known.chain.composed_prompt)
        third = third_of.setdefault(key, len(third_of) % 3)
        thirds[third].append(known)
    return thirds


def _locality_test(prompter: Prompter, known: Known) -> EditTest:
    return EditTest(known.chain, "specificity", prompter.composed(known.chain))


def _tests_to_choose(
    prompter: Prompter, failures: Sequence[Case], *, facts: Sequence[Chain], others: Sequence[Known]
) -> list[EditTest]:
    near = harm_tests(prompter, failures, facts=facts, phrasing=TO_CHOOSE)
    elsewhere = [_locality_test(prompter, known) for known in others]
    hops = hops_of(prompter, [known.chain for known in others[:HOPS_ASKED]])
    return asked(prompter, distinct([*near, *elsewhere, *hops]))


def _harmful(failures: Sequence[Case], check: HarmCheck) -> list[tuple[Case, pd.Series]]:
    """A broken prompt counts against each failure that has its subject."""
    broken = check.rows[check.rows["broken"]].drop_duplicates("topic").set_index("topic")
    topics = {case: topic(case.chain) for case in failures}
    return [(case, broken.loc[own]) for case, own in topics.items() if own in broken.index]


def _truth(*, given: Sequence[Chain], labelled: Sequence[Chain]) -> dict[int, Chain]:
    """By id, what the tests are scored against: the user's labels, and else the model's."""
    by_id = {chain.id: chain for chain in labelled}
    truth = {}
    for chain in given:
        if all(entity.name for entity in (*chain.bridges, chain.answer)):
            truth[chain.id] = chain
        elif chain.id in by_id:
            missing = [column for column in ENTITIES if not getattr(chain, column).name]
            models_own = {column: getattr(by_id[chain.id], column) for column in missing}
            truth[chain.id] = replace(chain, **models_own)
    return truth


def _tests_to_report(
    prompter: Prompter,
    *,
    failures: Sequence[Case],
    edited: Sequence[Case],
    others: OtherChains,
    truth: dict[int, Chain],
    locality_count: int,
    seed: int,
) -> list[EditTest]:
    """What the `edited` failures gained, and what any failure's subject or another chain lost."""

    def as_labelled(known: Known) -> Known:
        return _as_known(truth[known.chain.id]) if isinstance(known, Case) else known

    facts = list(truth.values())
    with_labels = [as_labelled(case) for case in edited]
    [tests] = four_tests(
        prompter,
        [with_labels],
        facts=facts,
        successes=[as_labelled(known) for known in others.to_report],
        locality_count=locality_count,
        seed=seed,
    )
    added = {known.chain for known in others.to_report if not isinstance(known, Case)}
    tests = [
        replace(test, kind="built-in")
        if test.kind in LOCALITY_KINDS and test.chain in added
        else test
        for test in tests
    ]
    tests += format_tests(prompter, _sample(with_labels, FORMAT_TESTS, seed))
    # With no labels, the guides that the edit sees may name other bridges than the true ones.
    trained = training_keys(prompter, [case.chain for case in edited])
    tests = [
        test
        for test in tests
        if test.test == "correction" or prompt_key(test.prompt) not in trained
    ]
    all_failures = [as_labelled(case) for case in failures]
    tests += harm_tests(prompter, all_failures, facts=facts, phrasing=TO_REPORT)
    # Folding a longer chain leaves out its earlier hops, so those are asked here.
    longer = [truth[case.chain.id] for case in failures if case.earlier]
    tests += hops_of(
        prompter, longer + [as_labelled(each).chain for each in others.to_report[:HOPS_ASKED]]
    )
    spent = {prompter.composed(known.chain).text for known in others.to_preserve + others.to_choose}
    return distinct(
        [test for test in tests if test.test == "correction" or test.prompt.text not in spent]
    )


def _as_known(chain: Chain) -> Known:
    return Known(chain.folded(), bridge=chain.bridges[-1].name, answer=chain.answer.name)


def _sample(items: Sequence[T], most: int, seed: int) -> list[T]:
    """A random few, in their order."""
    drawn = random.Random(seed).sample(range(len(items)), min(most, len(items)))
    return [items[at] for at in sorted(drawn)]
