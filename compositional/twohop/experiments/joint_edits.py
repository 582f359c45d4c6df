"""Put many failures in one adapter, and compare editors on bridges that chose no setting."""

import zlib
from collections.abc import Sequence

import pandas as pd

from compositional.twohop.data.chains import Chain
from compositional.twohop.data.matching import key
from compositional.twohop.experiments.cases import Case, Known
from compositional.twohop.experiments.edit_loop import PAIRED, Attempt, try_edits
from compositional.twohop.experiments.edit_tests import four_tests, spared, topic
from compositional.twohop.experiments.editors import MAIN, NO_EDIT, TOGETHER, Job, Whitening
from compositional.twohop.experiments.locating import layers_to_edit
from compositional.twohop.experiments.settings import Settings
from compositional.twohop.model.prompts import Prompter

COLUMNS = [*PAIRED, "nats_before", "nats_after", "tokens", "method", "edits"]
FEWEST_BYSTANDERS = 4  # For an adapter, however many share them out.

Entry = tuple[str, int]  # An editor's name, and the failures in one of its adapters.


def validates(chain: Chain) -> bool:
    """A third of all bridges choose the settings and the layers, and are never reported on."""
    return zlib.crc32(key(chain.bridge.name).encode()) % 3 == 0


def compare(
    prompter: Prompter,
    chains: Sequence[Chain],
    cases: Sequence[Case],
    entries: Sequence[Entry],
    prose: Sequence[str],
    settings: Settings,
    seed: int,
) -> pd.DataFrame:
    """For each entry, a row for each test prompt and each passage of prose."""
    choosing = [case for case in cases if case.outcome == "failure" and validates(case.chain)]
    held_out = [case for case in cases if not validates(case.chain)]
    failures = _one_for_each_subject(held_out)[: settings.edits]
    if not choosing or not failures:
        return pd.DataFrame(columns=COLUMNS)
    entries = entries or [(name, len(failures)) for name in MAIN]
    layers = layers_to_edit(prompter, choosing[: settings.located], settings.layer_step)

    # Every size of adapter draws on the same bystanders, which the whitening never sees.
    successes = [case for case in held_out if case.outcome == "success"]
    [tests] = four_tests(prompter, [failures], chains, successes, settings.bystanders, seed)
    by_chain = {case.chain: case for case in successes}
    bystanders = [by_chain[test.chain] for test in tests if test.chain in by_chain]
    cells = sorted({cell for name, _ in entries for cell in TOGETHER[name].whitened(layers)})
    whitening = Whitening(spared(prompter, chains, tests, settings.spared, seed), cells)

    tables: dict[Entry, pd.DataFrame] = {}
    for size in dict.fromkeys(size for _, size in entries):
        groups = [failures[start : start + size] for start in range(0, len(failures), size)]
        jobs = [Job(group, layers, settings.prefixes, whitening) for group in groups]
        editors = {name: TOGETHER[name] for name, own in entries if own == size}
        attempts = _attempts(prompter, jobs, chains, bystanders, prose)
        tried = try_edits(prompter, {"unedited": NO_EDIT} | editors, attempts)
        for name in editors:
            asked, read = tried.paired(name)
            rows = pd.concat([asked, read.assign(test="prose")])
            tables[name, size] = rows.assign(method=name, edits=size)
    rows = pd.concat([tables[entry] for entry in entries], ignore_index=True)
    return rows.assign(bridge_id=rows["bridge_id"].factorize()[0])


def _one_for_each_subject(cases: Sequence[Case]) -> list[Case]:
    """Failures, each of which then has siblings that are not edited."""
    found: dict[str, Case] = {}
    for case in cases:
        if case.outcome == "failure":
            found.setdefault(topic(case.chain), case)
    return list(found.values())


def _attempts(
    prompter: Prompter,
    jobs: Sequence[Job],
    facts: Sequence[Chain],
    bystanders: Sequence[Known],
    prose: Sequence[str],
) -> list[Attempt]:
    """The adapters share out the bystanders and the prose."""
    count = max(FEWEST_BYSTANDERS, len(bystanders) // len(jobs))
    tests = four_tests(prompter, [job.failures for job in jobs], facts, bystanders, count, seed=0)
    return [
        Attempt(
            job,
            sorted(own, key=lambda test: test.prompt.ids),
            prose[number % len(prose) :: len(jobs)],
        )
        for number, (job, own) in enumerate(zip(jobs, tests, strict=True))
    ]
