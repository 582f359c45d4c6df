"""Compare editors: with each failure edited alone, as in Li et al., or with many in one adapter."""

import math
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from compositional.data.chains.chain import Chain
from compositional.data.chains.model_written import PROSE
from compositional.experiments.twohop.caching import in_parts
from compositional.experiments.twohop.cases import Case, Known, is_validation
from compositional.experiments.twohop.chain_of_thought import Question
from compositional.experiments.twohop.edit_evaluation import (
    PAIRED_COLUMNS,
    SCORE_COLUMNS,
    EditTrial,
    before_and_after,
    evaluate,
    fit_edits,
    on_prose,
    open_text,
)
from compositional.experiments.twohop.edit_prompts import TEST_PARAPHRASE, topic
from compositional.experiments.twohop.edit_tests import (
    EditTest,
    asked,
    distinct,
    format_tests,
    four_tests,
    transfer_tests,
)
from compositional.experiments.twohop.editors import Editor, Job, Prompting, editors_for
from compositional.experiments.twohop.harm_tests import TO_REPORT, harm_tests
from compositional.experiments.twohop.patching import layers_to_edit, located
from compositional.experiments.twohop.settings import Settings
from compositional.experiments.twohop.statistics import cross_validated
from compositional.methods.memory_injection import inject
from compositional.methods.patching import window
from compositional.models.pretrained.edit import UNEDITED, Edit
from compositional.models.pretrained.prompts import Prompter
from compositional.models.pretrained.scoring import Query, ask

SINGLE_EDIT_LOCALITY = 2  # Locality prompts for each edit of one failure.
FEWEST_JOINT_LOCALITY = 4  # For each adapter, however many share them out.
OPEN_TEXTS = 16  # Subjects, for all of an entry's adapters together.
DEFAULT_METHODS = ("creme", "distill", "answer_injection")

_PROSE_COLUMNS = ["nats_before", "nats_after", "tokens"]
_COST_COLUMNS = ["divergence", "seconds", "tokens_read", "tokens_written"]
JOINT_COLUMNS = [*PAIRED_COLUMNS, *_PROSE_COLUMNS, "method", "edits", *_COST_COLUMNS]
# A way of asking changes no weight, and so takes only these tests, each in this paraphrase.
_PROMPTED_TESTS = {"correction": 0, "paraphrase": TEST_PARAPHRASE, "transfer": 0}

Entry = tuple[str, int]  # A method's name, and the failures in one of its adapters.


def compare_single_edits(
    prompter: Prompter,
    *,
    chains: Sequence[Chain],
    failures: Sequence[Case],
    successes: Sequence[Case],
    settings: Settings,
    seed: int,
) -> pd.DataFrame:
    """Each failure is edited with the settings that were best on the failures of other bridges."""
    depth = len(prompter.model.layers)
    own_guide_only = [replace(case, sibling=None) for case in failures]
    places = [("attn_out", "last"), ("mlp_out", "last")]
    patches = located(prompter, own_guide_only, settings.layer_step, places)

    def best_windows(site: str) -> dict[int, tuple[int, ...]]:
        best = cross_validated(patches[patches["site"] == site], ["layer"], "gain")
        return {row.chain: tuple(window(site, row.layer, depth)) for row in best.itertuples()}

    attention, mlp = best_windows("attn_out"), best_windows("mlp_out")
    injection_layers = settings.spaced_layers(depth)
    grid = in_parts(10, injections, prompter, failures, injection_layers, settings.injection_scales)
    best = cross_validated(grid, ["layer", "scale"], "probability")
    injection = {row.chain: (row.layer, row.scale) for row in best.itertuples()}

    jobs = []
    for case in failures:
        chain = case.chain.id
        if chain in injection:  # Otherwise there was no other bridge to choose its settings on.
            layers = {"attn_out": attention[chain], "mlp_out": mlp[chain]}
            job = Job([case], layers=layers, prefixes=settings.prefixes, injection=injection[chain])
            jobs.append(job)
    return score_single_edits(prompter, jobs, facts=chains, successes=successes, seed=seed)


def score_single_edits(
    prompter: Prompter,
    jobs: Sequence[Job],
    *,
    facts: Sequence[Chain],
    successes: Sequence[Case],
    seed: int,
) -> pd.DataFrame:
    """A row for each failure, method and test prompt. `chain` is the one that was edited."""
    tests = four_tests(
        prompter,
        [job.failures for job in jobs],
        facts=facts,
        successes=successes,
        locality_count=SINGLE_EDIT_LOCALITY,
        seed=seed,
    )
    trials = [EditTrial(job, own) for job, own in zip(jobs, tests, strict=True)]
    scores = evaluate(prompter, editors_for("single"), trials)
    edited = pd.DataFrame(
        {
            "chain": [job.failures[0].chain.id for job in jobs],
            "bridge_id": [job.failures[0].bridge_id for job in jobs],
            "first_layer": [job.layers["attn_out"][0] for job in jobs],
            "last_layer": [job.layers["attn_out"][-1] for job in jobs],
        }
    )
    edited = edited.loc[scores["trial"]].reset_index(drop=True)
    return edited.join(scores[["method", "test", "kind", *SCORE_COLUMNS]])


def injections(
    prompter: Prompter, cases: Sequence[Case], layers: Sequence[int], scales: Sequence[float]
) -> pd.DataFrame:
    """The answer's probability under memory injection, for each case, layer and scale."""
    rows, queries = [], []
    for case in cases:
        prompt = prompter.composed(case.chain)
        answer = prompter.answer(prompt, case.answer)
        bridge = prompter.words(prompt, case.bridge)
        for layer in layers:
            for scale in scales:
                memory = inject(prompter.model, bridge, layer=layer, scale=scale)
                queries.append(Query(prompt.ids, [answer], memory.changes_for(prompt)))
                rows.append({**case.columns, "layer": layer, "scale": scale})
    table = pd.DataFrame(rows, columns=["chain", "bridge_id", "layer", "scale"])
    responses = ask(prompter.model, queries)
    return table.assign(probability=[math.exp(each.log_probability) for each in responses])


def compare_joint_edits(
    prompter: Prompter,
    *,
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
    validation = [case for case in cases if is_validation(case.chain)]
    held_out = [case for case in cases if not is_validation(case.chain)]
    failures = _with_outcome(held_out, "failure")
    edited = _a_subject_at_a_time(failures)[: settings.edits]
    to_patch = _with_outcome(validation, "failure")[: settings.patched]
    if not to_patch or not edited:
        return pd.DataFrame(columns=JOINT_COLUMNS)
    entries = entries or [(method, len(edited)) for method in DEFAULT_METHODS]
    editors = editors_for("joint")
    layers = {}
    if any(editors[method].needs_layers for method, _ in entries):
        layers = layers_to_edit(prompter, to_patch, settings.layer_step)
    # A fit preserves chains of the validation bridges, and is tested on those of the others.
    preserved = _with_outcome(validation, "success")
    locality = _with_outcome(held_out, "success")
    transfer = transfer_tests(prompter, edited=edited, failures=failures)

    trials_by_size: dict[int, list[EditTrial]] = {}
    tables = []
    for method, size in entries:
        if size not in trials_by_size:
            groups = [edited[start : start + size] for start in range(0, len(edited), size)]
            jobs = [Job(group, preserved, layers, settings.prefixes) for group in groups]
            trials_by_size[size] = _joint_trials(
                prompter,
                jobs,
                facts=chains,
                locality=locality,
                locality_count=settings.locality_prompts,
                transfer=transfer[: settings.locality_prompts],
                seed=seed,
            )
        editor, trials = editors[method], trials_by_size[size]
        if isinstance(editor, Prompting):
            table = _rows_of_prompting(prompter, editor, trials)
        else:
            table = _rows_of_edits(prompter, editor, trials, prose)
        tables.append(table.assign(method=method, edits=size))
    rows = pd.concat(tables, ignore_index=True)
    return rows.assign(bridge_id=rows["bridge_id"].factorize()[0]).reindex(columns=JOINT_COLUMNS)


def _with_outcome(cases: Sequence[Case], outcome: str) -> list[Case]:
    """Those that no shortcut answers come first, so that a sample takes them."""
    found = [case for case in cases if case.outcome == outcome]
    return sorted(found, key=lambda case: not case.needs_both_hops)


def _a_subject_at_a_time(failures: Sequence[Case]) -> list[Case]:
    """Each subject's first failure comes before any second, so that siblings stay unedited."""
    firsts: dict[str, Case] = {}
    for case in failures:
        firsts.setdefault(topic(case.chain), case)
    return list(dict.fromkeys([*firsts.values(), *failures]))


def _joint_trials(
    prompter: Prompter,
    jobs: Sequence[Job],
    *,
    facts: Sequence[Chain],
    locality: Sequence[Known],
    locality_count: int,
    transfer: Sequence[EditTest],
    seed: int,
) -> list[EditTrial]:
    """The adapters share out the locality prompts and the tests of transfer."""
    tests_by_job = four_tests(
        prompter,
        [job.failures for job in jobs],
        facts=facts,
        successes=locality,
        locality_count=max(FEWEST_JOINT_LOCALITY, locality_count // len(jobs)),
        seed=seed,
    )
    trials = []
    for number, (job, four) in enumerate(zip(jobs, tests_by_job, strict=True)):
        harm = harm_tests(prompter, job.failures, facts=facts, phrasing=TO_REPORT)
        formats = format_tests(prompter, job.failures)
        tests = distinct([*four, *formats, *harm, *transfer[number :: len(jobs)]])
        trials.append(EditTrial(job, asked(prompter, tests)))
    return trials


def _rows_of_edits(
    prompter: Prompter, editor: Editor, trials: Sequence[EditTrial], prose: Sequence[str]
) -> pd.DataFrame:
    """The adapters share out the prose, and the open texts."""
    fits = fit_edits(prompter, editor, [trial.job for trial in trials])
    texts_each = math.ceil(OPEN_TEXTS / len(trials))
    parts = [pd.DataFrame([{"test": "fit", "kind": "edits", "seconds": fits.seconds}])]
    for number, (trial, edit) in enumerate(zip(trials, fits.treatments, strict=True)):
        assert isinstance(edit, Edit)
        passages = prose[number % len(prose) :: len(trials)]
        kinds = ["built-in" if text in PROSE["check"] else "given" for text in passages]
        parts.append(before_and_after(prompter, trial.tests, edit))
        parts.append(on_prose(prompter, passages, edit).assign(test="prose", kind=kinds))
        if number < OPEN_TEXTS:
            chains = [case.chain for case in trial.job.failures[:texts_each]]
            parts.append(open_text(prompter, chains, edit).assign(test="open text", kind=""))
    return pd.concat([part for part in parts if len(part)])


def _rows_of_prompting(
    prompter: Prompter, prompting: Prompting, trials: Sequence[EditTrial]
) -> pd.DataFrame:
    """Its replies take the place of the outputs after an edit."""
    tests = [test for trial in trials for test in trial.tests if test.test in _PROMPTED_TESTS]
    questions = [Question(test.chain, _PROMPTED_TESTS[test.test]) for test in tests]
    replies = in_parts(250, prompting.ask, prompter, questions)
    return before_and_after(prompter, tests, UNEDITED).assign(
        output_after=replies["output"],
        correct_after=replies["correct"],
        tokens_read=replies["tokens_read"],
        tokens_written=replies["tokens_written"],
    )
