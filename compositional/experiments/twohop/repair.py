"""Fit one edit for all of a user's failures, and test that very edit.

A longer chain is edited at its last bridge, as if all that leads there were one hop.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import pandas as pd

from compositional.data.chains.cells import ENTITIES
from compositional.data.chains.chain import Chain, built_in
from compositional.data.chains.matching import naming
from compositional.data.chains.prose import PROSE
from compositional.experiments.twohop import edit_prompts as edit_tests
from compositional.experiments.twohop import skipped as left_out
from compositional.experiments.twohop.accuracy import hops, outputs
from compositional.experiments.twohop.cases import Case, Known, cases
from compositional.experiments.twohop.edit_evaluation import PAIRED, Attempt, open_text, try_edits
from compositional.experiments.twohop.edit_prompts import EditTest
from compositional.experiments.twohop.edit_scores import DRIFT
from compositional.experiments.twohop.editors import NO_EDIT, Editor, Job
from compositional.experiments.twohop.further_tests import further_tests
from compositional.experiments.twohop.label_free import self_labelled
from compositional.experiments.twohop.names import TESTS
from compositional.experiments.twohop.patching import layers_to_edit, placed_first
from compositional.experiments.twohop.settings import Settings
from compositional.methods.common.whitening import Whitening
from compositional.models.pretrained.edit import UNEDITED, Edit
from compositional.models.pretrained.prompts import Prompter

FEWEST_BYSTANDERS = 20  # Built-in chains make up this number, where a file has too few.
TRIES = 4  # Built-in chains that are asked for each of those, to find ones that the model composes.
FURTHER = 30  # Failures that get the further tests, at most, since replies in sentences are slow.
OPEN_TEXTS = 12

T = TypeVar("T")


@dataclass(frozen=True, eq=False, repr=False)
class Repaired:
    known: int  # Chains whose hops the model knows.
    edited: int
    longer: int  # Of the edited, those of more than two hops.
    left_out: list[str]
    edit: Edit
    tests: pd.DataFrame  # The four.
    further: pd.DataFrame
    open_text: pd.DataFrame
    prose: pd.DataFrame


def repair_failures(
    prompter: Prompter,
    chains: Sequence[Chain],
    facts: Sequence[Chain],
    editor: Editor,
    label_free: bool,
    settings: Settings,
    seed: int,
) -> Repaired:
    """`chains` are those to ask, and `facts` all that were given, for the tests to draw on."""
    believed = self_labelled(prompter, chains) if label_free else chains
    known = cases(believed, hops(prompter, believed), seed) if believed else []
    failures = [case for case in known if case.outcome == "failure"]
    lacking = left_out.of_repair(believed, len(chains), label_free)
    if not failures:
        nothing = pd.DataFrame(columns=PAIRED).astype(
            {"correct_before": bool, "correct_after": bool}
        )
        tables = (nothing, nothing, pd.DataFrame(columns=DRIFT), pd.DataFrame())
        return Repaired(len(known), 0, 0, lacking, UNEDITED, *tables)

    located = placed_first(prompter, failures)[: settings.located]
    layers = layers_to_edit(prompter, located, settings.layer_step)
    failures.sort(key=lambda case: case.chain.id)
    successes = [case for case in known if case.outcome == "success"]
    tests = _tests(prompter, failures, successes, _truth(facts, believed), settings, seed)
    spared = edit_tests.spared(prompter, believed, tests, settings.spared, seed)
    job = Job(failures, layers, settings.prefixes, Whitening(spared, editor.whitened(layers)))
    attempts = [Attempt(job, tests, PROSE["check"])]
    # Apart, so that a run with another method finds the unedited model's answers in the cache.
    before, after = (
        try_edits(prompter, each, attempts) for each in ({"unedited": NO_EDIT}, {"edited": editor})
    )
    [edit] = after.treatments["edited"]
    assert isinstance(edit, Edit)
    rows, prose = (before + after).paired("edited")
    rows = rows.assign(bridge_id=rows["bridge_id"].factorize()[0])
    four, further = (rows[rows["test"].isin(TESTS) == side] for side in (True, False))
    drift = open_text(prompter, [c.chain for c in _some(failures, OPEN_TEXTS, seed)], edit)[DRIFT]
    longer = sum(bool(case.earlier) for case in failures)
    tables = (four.reset_index(drop=True), further.reset_index(drop=True), drift, prose)
    return Repaired(len(known), len(failures), longer, lacking, edit, *tables)


def _some(items: Sequence[T], most: int, seed: int) -> list[T]:
    """A random few, in their order."""
    drawn = random.Random(seed).sample(range(len(items)), min(most, len(items)))
    return [items[at] for at in sorted(drawn)]


def _truth(given: Sequence[Chain], believed: Sequence[Chain]) -> dict[int, Chain]:
    """By id, what the tests are scored against: the user's labels, and else the model's."""
    own = {chain.id: chain for chain in believed}
    truth = {}
    for chain in given:
        if all(entity.name for entity in (*chain.bridges, chain.answer)):
            truth[chain.id] = chain
        elif chain.id in own:
            lacking = [name for name in ENTITIES if not getattr(chain, name).name]
            truth[chain.id] = replace(chain, **{n: getattr(own[chain.id], n) for n in lacking})
    return truth


def _tests(
    prompter: Prompter,
    failures: Sequence[Case],
    successes: Sequence[Case],
    truth: dict[int, Chain],
    settings: Settings,
    seed: int,
) -> list[EditTest]:
    def named(chain: Chain) -> Known:
        return Known(chain.folded(), chain.bridges[-1].name, chain.answer.name)

    edited, right = ([named(truth[c.chain.id]) for c in some] for some in (failures, successes))
    facts = list(truth.values())
    [tests] = edit_tests.four_tests(prompter, [edited], facts, right, settings.bystanders, seed)
    asked = {test.prompt.ids for test in tests}
    lacking = max(FEWEST_BYSTANDERS - sum(test.kind.endswith("relations") for test in tests), 0)
    pool = list(map(named, built_in()))
    ours = edit_tests.bystander_tests(prompter, edited, pool, TRIES * lacking, seed)
    ours = [replace(test, kind="built-in") for test in ours if test.prompt.ids not in asked]
    # Only a right answer can be broken. If there is none, the rows stay to show that.
    said = outputs(prompter, [test.prompt for test in ours])
    breakable = [t for t, o in zip(ours, said, strict=True) if naming(o, t.prompt.expected)]
    tests += (breakable or ours)[:lacking]
    # With no labels, the guides that the edit sees may name other bridges.
    fitted = edit_tests.fitted_on(prompter, (case.chain for case in failures))
    tests = [test for test in tests if test.test == "correction" or test.prompt.ids not in fitted]
    seen = fitted | {test.prompt.ids for test in tests}
    return tests + further_tests(prompter, _some(edited, FURTHER, seed), facts, seen)
