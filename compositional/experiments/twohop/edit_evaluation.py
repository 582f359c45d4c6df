"""Fit edits through the cache, and score them on their tests."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from compositional.core.cache import Result, cached
from compositional.core.checkpoints import Checkpoint
from compositional.core.files import Tensors
from compositional.data.chains.chain import Chain
from compositional.data.chains.matching import normalize
from compositional.data.chains.model_written import PROSE
from compositional.experiments.twohop.caching import identity, in_parts
from compositional.experiments.twohop.edit_tests import EditTest, asked
from compositional.experiments.twohop.editors import Editor, Job, Resumable, Treatment
from compositional.methods.distillation import kl_divergence
from compositional.models.pretrained.edit import UNEDITED, Edit
from compositional.models.pretrained.encoding import Prompt
from compositional.models.pretrained.generation import greedy
from compositional.models.pretrained.prefix_tree import PrefixTree
from compositional.models.pretrained.prompts import Prompter
from compositional.models.pretrained.scoring import Query, ask

TEST_COLUMNS = ["chain", "bridge_id", "subject", "bridge", "test", "kind", "prompt", "answer"]
SCORE_COLUMNS = ["output", "correct", "probability", "leakage", "release_measure"]
PAIRED_COLUMNS = [*TEST_COLUMNS, "output_before", "correct_before", "output_after", "correct_after"]
DRIFT_COLUMNS = ["prompt", "output_before", "output_after", "divergence"]
OPEN_TOKENS = 8


@dataclass(frozen=True, eq=False, repr=False)
class EditTrial:
    """The failures for one edit, and how that edit is tested."""

    job: Job
    tests: Sequence[EditTest]


class Fits(NamedTuple):
    """What one editor made."""

    treatments: Sequence[Treatment | None]  # For each job.
    seconds: float  # Of processor time.


class _ToScore(NamedTuple):
    prompt: Prompt
    answers: list[str]  # Whose probabilities are scored: none, its own, or that and a leaked one.
    treatment: Treatment


def evaluate(
    prompter: Prompter,
    editors: Mapping[str, Editor],
    trials: Sequence[EditTrial],
    *,
    generate: bool = True,
) -> pd.DataFrame:
    """Fit each editor to each trial's job: a row for each `trial`, `method` and test prompt.

    `probability` and `correct` are for the prompt's own answer. Where one failure was edited,
    `leakage` is the probability of its answer on a specificity prompt that has another.
    `release_measure` is the release's measure of the answer that leaks, where there is one, and
    otherwise of the prompt's own. Unless `generate`, only probabilities are scored.
    """
    jobs = [trial.job for trial in trials]
    fits = {method: fit_edits(prompter, editor, jobs) for method, editor in editors.items()}
    rows, prompts = [], []
    for number, trial in enumerate(trials):
        for method in fits:
            treatment = fits[method].treatments[number]
            if treatment is None:
                continue
            for test in trial.tests:
                rows.append({"trial": number, "method": method, **_described(test)})
                prompts.append(_ToScore(test.prompt, _answers_to_score(trial.job, test), treatment))

    # Neighbours share their first tokens, and every editor shares the layers below its edit.
    sort_keys = [(row["trial"], each.prompt.ids) for row, each in zip(rows, prompts, strict=True)]
    order = sorted(range(len(prompts)), key=lambda i: sort_keys[i])
    scores = in_parts(250, scoring_edits, prompter, [prompts[i] for i in order], generate=generate)
    tests = pd.DataFrame(rows, columns=["trial", "method", *TEST_COLUMNS])
    return tests.join(scores.set_axis(order))


def fit_edits(prompter: Prompter, editor: Editor, jobs: Sequence[Job]) -> Fits:
    """An edit for each job, through the cache."""
    if not editor.changes_weights:
        return Fits(editor.fit(prompter, jobs), seconds=0)
    model_id = identity(prompter)
    batches = [[job] for job in jobs] if isinstance(editor, Resumable) else [jobs]
    edits: list[Edit | None] = []
    seconds = 0.0
    for batch in batches:
        tensors, record = _fit_in_cache(prompter, editor, batch, model_id)
        for at in range(len(batch)):
            made = at in record["made"]
            edits.append(Edit.from_tensors(tensors, prompter.model, f"{at}/") if made else None)
        seconds += record["seconds"]
    return Fits(edits, seconds)


def before_and_after(prompter: Prompter, tests: Sequence[EditTest], edit: Edit) -> pd.DataFrame:
    """A row of `PAIRED_COLUMNS` for each test. `bridge_id` is the bridge's key."""
    tests = asked(prompter, tests)
    after = {test.prompt: test.before or "" for test in tests}
    if edit.terms:
        prompts = sorted(after, key=lambda prompt: prompt.ids)  # Neighbours share a prefix.
        said = in_parts(250, testing_the_edit, prompter, prompts, edit)["output"]
        after = dict(zip(prompts, said, strict=True))
    rows = [
        _described(test)
        | {
            "output_before": test.before,
            "correct_before": test.was_right,
            "output_after": after[test.prompt],
            "correct_after": test.is_right(after[test.prompt]),
        }
        for test in tests
    ]
    table = pd.DataFrame(rows, columns=PAIRED_COLUMNS)
    return table.astype({"correct_before": bool, "correct_after": bool})


def testing_the_edit(prompter: Prompter, prompts: Sequence[Prompt], edit: Edit) -> pd.DataFrame:
    """The greedy `output` for each prompt. The edit is added beside the weights, as in peft."""
    queries = [
        Query(prompt.ids, changes=edit.changes, generate=True, expected=prompt.expected)
        for prompt in prompts
    ]
    responses = ask(prompter.model, queries)
    return pd.DataFrame({"output": [response.output for response in responses]})


def on_prose(prompter: Prompter, passages: Sequence[str], edit: Edit) -> pd.DataFrame:
    """A row for each passage, with its `tokens`, `nats_before` and `nats_after`."""
    before = in_parts(100, surprisals, prompter, passages, UNEDITED)
    after = in_parts(100, surprisals, prompter, passages, edit)
    return before.rename(columns={"nats": "nats_before"}).assign(nats_after=after["nats"])


def open_text(prompter: Prompter, chains: Sequence[Chain], edit: Edit) -> pd.DataFrame:
    """A row for each subject: how text that begins with it goes on, with no edit and with this."""
    bridges = {chain.subject: normalize(chain.bridge.name) for chain in chains if chain.subject}
    openings = [subject[:1].upper() + subject[1:] for subject in bridges]
    rows = in_parts(25, drifts, prompter, openings, edit)
    return rows.assign(subject=list(bridges), bridge_id=list(bridges.values()))


def scoring_edits(
    prompter: Prompter, prompts: Sequence[_ToScore], *, generate: bool
) -> pd.DataFrame:
    """A row of `SCORE_COLUMNS` for each prompt, under its treatment."""
    queries = [
        Query(
            prompt.ids,
            answers=[prompter.answer(prompt, text) for text in answers],
            changes=treatment.changes_for(prompt),
            generate=generate,
            expected=prompt.expected,
        )
        for prompt, answers, treatment in prompts
    ]
    rows = []
    responses = ask(prompter.model, queries)
    for (prompt, _, _), query, response in zip(prompts, queries, responses, strict=True):
        correct = bool(prompt.matched(response.output))
        row = {"output": response.output, "correct": correct}
        if query.answers:
            row["probability"] = math.exp(response.log_probabilities[0])
            row["release_measure"] = response.release_measures[-1]
        if len(query.answers) == 2:
            row["leakage"] = math.exp(response.log_probabilities[1])
        rows.append(row)
    return pd.DataFrame(rows, columns=SCORE_COLUMNS)


def surprisals(prompter: Prompter, passages: Sequence[str], edit: Edit) -> pd.DataFrame:
    """For each text under the edit: its `tokens` after the first, and their surprisal in `nats`."""
    queries = []
    for text in passages:
        ids = prompter.model.tokenizer(text.removeprefix(prompter.start_token))["input_ids"]
        queries.append(Query(ids[:1], answers=[ids[1:]], changes=edit.changes))
    nats = [-response.log_probability for response in ask(prompter.model, queries)]
    return pd.DataFrame({"nats": nats, "tokens": [len(query.answers[0]) for query in queries]})


def drifts(prompter: Prompter, openings: Sequence[str], edit: Edit) -> pd.DataFrame:
    """How each opening goes on, without the edit and with it.

    `divergence` is KL(unedited ‖ edited) in nats a token, along the unedited model's own text.
    """
    model = prompter.model
    prompts = [tuple(model.tokenizer(text)["input_ids"]) for text in openings]
    written_before = greedy(model, prompts, OPEN_TOKENS)
    written_after = greedy(model, prompts, OPEN_TOKENS, edit.changes)

    tree = PrefixTree(model)
    paths = []
    for prompt, written in zip(prompts, written_before, strict=True):
        ids, last = prompt + written[:-1], len(prompt) - 1
        paths.append((tree.add(ids)[last:], tree.add(ids, edit.changes)[last:]))
    tree.run()
    divergences = [
        float(kl_divergence(before=tree.logits(unedited), after=tree.logits(edited)).mean())
        for unedited, edited in paths
    ]
    return pd.DataFrame(
        {
            "prompt": openings,
            "output_before": [model.tokenizer.decode(ids).strip() for ids in written_before],
            "output_after": [model.tokenizer.decode(ids).strip() for ids in written_after],
            "divergence": divergences,
        }
    )


def _described(test: EditTest) -> dict[str, object]:
    answer = test.prompt.expected[0]
    return {
        "chain": test.chain.id,
        "bridge_id": normalize(test.chain.bridge.name),
        "subject": test.chain.subject,
        "bridge": test.chain.bridge.name,
        "test": test.test,
        "kind": test.kind,
        "prompt": test.prompt.text,
        "answer": f"anything but {answer}" if test.test == "planting" else answer,
    }


def _answers_to_score(job: Job, test: EditTest) -> list[str]:
    if not test.answer:
        return []
    if test.test == "specificity" and len(job.failures) == 1:
        edited_answer = job.failures[0].answer
        # On a locality prompt that shares the edited answer, giving that answer is simply right.
        if not test.prompt.matched(edited_answer):
            return [test.answer, edited_answer]
    return [test.answer]


def _fit_in_cache(prompter: Prompter, editor: Editor, jobs: Sequence[Job], model_id: str) -> Result:
    """The edits' tensors, and a record of which jobs have one and of the seconds taken."""

    def compute(checkpoint: Checkpoint) -> Result:
        start = time.process_time()
        fitted: Sequence[Treatment | None]
        if isinstance(editor, Resumable):
            [job] = jobs
            fitted = [editor.fit_one(prompter, job, checkpoint)]
        else:
            fitted = editor.fit(prompter, jobs)
        seconds = time.process_time() - start

        tensors: Tensors = {}
        made = []
        for at, edit in enumerate(fitted):
            if isinstance(edit, Edit):
                tensors |= edit.tensors(f"{at}/")
                made.append(at)
        return tensors, {"made": made, "seconds": seconds}

    compute.__module__ = type(editor).__module__  # The cache's key then follows the editor's code.
    settings = [(job.failures, job.others, job.layers, job.prefixes) for job in jobs]
    inputs = [model_id, type(editor).__name__, editor, settings, PROSE["fit"]]
    return cached("edits", inputs, compute)
