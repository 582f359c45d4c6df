"""Put many failures in one adapter, and compare methods on bridges that chose no setting."""

import zlib
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from compositional.data.chains.chain import Chain
from compositional.data.chains.matching import key
from compositional.data.chains.prose import PROSE
from compositional.experiments.twohop.caching import in_parts
from compositional.experiments.twohop.cases import Case, Known
from compositional.experiments.twohop.chain_of_thought import PROMPTINGS, replies
from compositional.experiments.twohop.edit_evaluation import PAIRED, Attempt, open_text, try_edits
from compositional.experiments.twohop.edit_prompts import (
    HELD_OUT,
    EditTest,
    fitted_on,
    four_tests,
    spared,
    topic,
)
from compositional.experiments.twohop.editors import NO_EDIT, Job
from compositional.experiments.twohop.further_tests import further_tests, transfer_tests
from compositional.experiments.twohop.line_ups import MAIN, TOGETHER
from compositional.experiments.twohop.patching import layers_to_edit
from compositional.experiments.twohop.settings import Settings
from compositional.methods.common.whitening import Whitening
from compositional.models.pretrained.edit import Edit
from compositional.models.pretrained.prompts import Prompter

_COSTS = ["divergence", "seconds", "tokens_read", "tokens_written"]
COLUMNS = [*PAIRED, "nats_before", "nats_after", "tokens", "method", "edits", *_COSTS]
ENTRIES = (*TOGETHER, *PROMPTINGS)
FEWEST_BYSTANDERS = 4  # For an adapter, however many share them out.
OPEN_TEXTS = 16  # Subjects, for all of an entry's adapters together.
_PROMPTED = {"correction": 0, "paraphrase": HELD_OUT, "transfer": 0}  # Each test's wording.

Entry = tuple[str, int]  # A method's name, and the failures in one of its adapters.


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
    """For each entry, a row for each test prompt, passage of prose and open text, and for its fit.

    Each entry is cached apart, so a longer list of them costs only the new ones.
    """
    choosing = [case for case in cases if case.outcome == "failure" and validates(case.chain)]
    held_out = [case for case in cases if not validates(case.chain)]
    failures = _one_for_each_subject(held_out)[: settings.edits]
    if not choosing or not failures:
        return pd.DataFrame(columns=COLUMNS)
    entries = entries or [(name, len(failures)) for name in MAIN]
    layers = layers_to_edit(prompter, choosing[: settings.located], settings.layer_step)

    # Every size of adapter draws on the same other chains, which the whitening never sees.
    successes = [case for case in held_out if case.outcome == "success"]
    [tests] = four_tests(prompter, [failures], chains, successes, settings.bystanders, seed)
    by_chain = {case.chain: case for case in successes}
    bystanders = [by_chain[test.chain] for test in tests if test.chain in by_chain]
    unedited = transfer_tests(prompter, failures, [c for c in held_out if c.outcome == "failure"])
    editors = {name: TOGETHER[name] for name, _ in entries if name in TOGETHER}
    cells = [cell for editor in editors.values() for cell in editor.whitened(layers)]
    others = spared(prompter, chains, tests + unedited, settings.spared, seed)
    whitening = Whitening(others, list(dict.fromkeys(cells)))

    tables: dict[Entry, pd.DataFrame] = {}
    for size in dict.fromkeys(size for _, size in entries):
        groups = [failures[start : start + size] for start in range(0, len(failures), size)]
        jobs = [Job(group, layers, settings.prefixes, whitening) for group in groups]
        attempts = _attempts(prompter, jobs, chains, bystanders, unedited, prose)
        for name in (name for name, own in entries if own == size):
            rows = (_edited if name in editors else _prompted)(prompter, name, attempts)
            tables[name, size] = rows.assign(method=name, edits=size)
    rows = pd.concat([tables[entry] for entry in entries], ignore_index=True)
    return rows.assign(bridge_id=rows["bridge_id"].factorize()[0]).reindex(columns=COLUMNS)


def _edited(prompter: Prompter, name: str, attempts: Sequence[Attempt]) -> pd.DataFrame:
    before, after = (
        try_edits(prompter, {method: editor}, attempts)
        for method, editor in (("unedited", NO_EDIT), (name, TOGETHER[name]))
    )
    asked, read = (before + after).paired(name)
    ours = [text in PROSE["check"] for text in read.pop("text")]
    parts = [asked, read.assign(test="prose", kind=["built-in" if o else "given" for o in ours])]
    for attempt, edit in list(zip(attempts, after.treatments[name], strict=True))[:OPEN_TEXTS]:
        if isinstance(edit, Edit):
            some = [case.chain for case in attempt.job.failures]
            drift = open_text(prompter, some[: -(-OPEN_TEXTS // len(attempts))], edit)
            parts.append(drift.assign(test="open text", kind=""))
    seconds = after.seconds[name]
    parts.append(pd.DataFrame({"test": "fit", "kind": list(seconds), "seconds": seconds.values()}))
    return pd.concat([part for part in parts if len(part)])


def _prompted(prompter: Prompter, name: str, attempts: Sequence[Attempt]) -> pd.DataFrame:
    """A way of asking changes no weight, and so takes only the tests of what it mends."""
    tests = [test for attempt in attempts for test in attempt.tests]
    before = try_edits(prompter, {"unedited": NO_EDIT}, attempts).paired("unedited")[0]
    rows = before[before["test"].isin(_PROMPTED)].reset_index(drop=True)
    asked = [(test.chain, _PROMPTED[test.test]) for test in tests if test.test in _PROMPTED]
    said = in_parts(250, replies, prompter, asked, name)
    return rows.assign(**said.rename(columns={c: f"{c}_after" for c in ("output", "correct")}))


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
    unedited: Sequence[EditTest],
    prose: Sequence[str],
) -> list[Attempt]:
    """The adapters share out the bystanders, the unedited failures and the prose."""
    count = max(FEWEST_BYSTANDERS, len(bystanders) // len(jobs))
    four = four_tests(prompter, [job.failures for job in jobs], facts, bystanders, count, seed=0)
    attempts = []
    for number, (job, tests) in enumerate(zip(jobs, four, strict=True)):
        seen = fitted_on(prompter, (case.chain for case in job.failures))
        seen |= {test.prompt.ids for test in tests}
        tests += further_tests(prompter, job.failures, facts, seen)
        tests += unedited[number :: len(jobs)]
        # The table has no probabilities, so no answer needs to be scored.
        tests = sorted((replace(test, answer="") for test in tests), key=lambda t: t.prompt.ids)
        attempts.append(Attempt(job, tests, prose[number % len(prose) :: len(jobs)]))
    return attempts
