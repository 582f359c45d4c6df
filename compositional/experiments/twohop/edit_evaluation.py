"""The one way to try an edit: each editor is fitted to each job, and put through its tests."""

import functools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from compositional.core.cache import Result, cached
from compositional.core.checkpoints import Checkpoint
from compositional.data.chains.chain import Chain
from compositional.data.chains.matching import key, naming
from compositional.data.chains.prose import PROSE
from compositional.experiments.twohop.caching import identity, in_parts
from compositional.experiments.twohop.edit_prompts import EditTest
from compositional.experiments.twohop.edit_scores import (
    Question,
    Treatment,
    drifts,
    scoring_edits,
    surprisals,
)
from compositional.experiments.twohop.editors import Editor, Job, Resumable
from compositional.models.pretrained.edit import Edit
from compositional.models.pretrained.prompts import Prompter

ABOUT = ["chain", "bridge_id", "subject", "bridge", "test", "kind", "prompt", "answer"]
PAIRED = [*ABOUT, "output_before", "correct_before", "output_after", "correct_after"]

Seconds = dict[str, float]  # Of processor time, for the "edits" and for the "whitening" they used.


@dataclass(frozen=True, eq=False, repr=False)
class Attempt:
    job: Job
    tests: Sequence[EditTest]
    prose: Sequence[str] = ()  # Passages whose perplexity should not move.


@dataclass(frozen=True, eq=False, repr=False)
class Tried:
    """Both tables have the number of the `attempt`, and the editor's name as `method`.

    In `tests`, `probability` and `correct` are for the prompt's own answer. Where one failure was
    edited, `leakage` is the probability of its answer on a specificity prompt that has another.
    `release_measure` is the release's measure of the answer that leaks, where there is one, and
    otherwise of the prompt's own. `bridge_id` is still the bridge's key.
    """

    treatments: dict[str, Sequence[Treatment | None]]  # By method, for each attempt.
    tests: pd.DataFrame  # A row for each attempt, method and test prompt.
    prose: pd.DataFrame  # A row for each attempt, method and passage, with its nats and tokens.
    seconds: dict[str, Seconds]  # By method.

    def __add__(self, other: "Tried") -> "Tried":
        """Other methods, on the same attempts."""
        tests, prose = (
            pd.concat([each for each in pair if len(each)] or pair[:1], ignore_index=True)
            for pair in ([self.tests, other.tests], [self.prose, other.prose])
        )
        return Tried(self.treatments | other.treatments, tests, prose, self.seconds | other.seconds)

    def paired(self, method: str) -> tuple[pd.DataFrame, pd.DataFrame]:
        """One method's rows of both tables, each beside the "unedited" model's score."""

        def beside(rows: pd.DataFrame, scores: list[str]) -> pd.DataFrame:
            after = rows[rows["method"] == method].reset_index(drop=True)
            before = rows[(rows["method"] == "unedited") & rows["attempt"].isin(after["attempt"])]
            for name in scores:
                after[f"{name}_before"], after[f"{name}_after"] = before[name].array, after[name]
            return after

        tests, prose = beside(self.tests, ["output", "correct"]), beside(self.prose, ["nats"])
        return tests[PAIRED], prose[["text", "nats_before", "nats_after", "tokens"]]


def try_edits(
    prompter: Prompter,
    editors: Mapping[str, Editor],
    attempts: Sequence[Attempt],
    decode: bool = True,
) -> Tried:
    """Edits and scores are cached. Unless `decode`, only probabilities are scored."""
    jobs = [attempt.job for attempt in attempts]
    fits = {name: _fitted(editor, prompter, jobs) for name, editor in editors.items()}
    treatments = {name: found for name, (found, _) in fits.items()}
    rows, questions, passages, texts = [], [], [], []
    for number, attempt in enumerate(attempts):
        edited = [case.answer for case in attempt.job.failures]
        for name, found in treatments.items():
            if (treatment := found[number]) is None:
                continue
            for test in attempt.tests:
                leaked = edited if _could_leak(edited, test) else []
                rows.append((number, name, *_about(test)))
                answers = [test.answer, *leaked] if test.answer else []
                questions.append(Question(test.prompt, answers, treatment))
            if isinstance(treatment, Edit):  # An injection needs a subject, which prose lacks.
                passages += [(number, name, text) for text in attempt.prose]
                texts += [(text, treatment) for text in attempt.prose]
    # Neighbours share their first tokens, and every editor shares the layers below its edit.
    order = sorted(range(len(rows)), key=lambda at: (rows[at][0], questions[at].prompt.ids))
    scores = in_parts(250, scoring_edits, prompter, [questions[at] for at in order], decode)
    return Tried(
        treatments,
        pd.DataFrame(rows, columns=["attempt", "method", *ABOUT]).join(scores.set_axis(order)),
        pd.DataFrame(passages, columns=["attempt", "method", "text"]).join(
            in_parts(100, surprisals, prompter, texts)
        ),
        {name: seconds for name, (_, seconds) in fits.items()},
    )


def open_text(prompter: Prompter, chains: Sequence[Chain], edit: Edit) -> pd.DataFrame:
    """A row for each subject: how text that begins with it goes on, with no edit and with this."""
    about = {chain.subject: key(chain.bridge.name) for chain in chains if chain.subject}
    openings = [subject[:1].upper() + subject[1:] for subject in about]
    rows = in_parts(25, drifts, prompter, openings, edit)
    return rows.assign(subject=list(about), bridge_id=list(about.values()))


def _could_leak(edited: Sequence[str], test: EditTest) -> bool:
    """On a bystander that shares the edited answer, giving that answer is simply right."""
    single = test.test == "specificity" and len(edited) == 1
    return single and not naming(edited[0], test.prompt.expected)


def _about(test: EditTest) -> tuple[object, ...]:
    chain, prompt = test.chain, test.prompt
    names = (chain.id, key(chain.bridge.name), chain.subject, chain.bridge.name)
    return (*names, test.test, test.kind, prompt.text, prompt.expected[0])


def _fitted(
    editor: Editor, prompter: Prompter, jobs: Sequence[Job]
) -> tuple[Sequence[Treatment | None], Seconds]:
    if not editor.changes_weights:
        return editor.fit(prompter, jobs), {}
    model = identity(prompter)
    seconds = {"edits": 0.0, "whitening": 0.0}

    def through_the_cache(
        method: Callable, some: Sequence[Job], fit: Callable[[Checkpoint], Sequence[object]]
    ) -> list[Edit | None]:
        def whitening() -> float:
            used = {job.whitening for job in some if editor.whitened(job.layers)}
            return sum(sum(each.seconds) for each in used)

        @functools.wraps(method)  # The cache's key then follows the editor's code, and not this.
        def compute(checkpoint: Checkpoint) -> Result:
            start = time.process_time() - whitening()
            edits = {at: e for at, e in enumerate(fit(checkpoint)) if isinstance(e, Edit)}
            took = {"edits": time.process_time() - whitening() - start, "whitening": whitening()}
            tensors = {n: t for at, e in edits.items() for n, t in e.tensors(f"{at}/").items()}
            return tensors, {"made": list(edits), **took}

        # Which other cells the whitening has changes no edit.
        given = [(j.failures, j.layers, j.prefixes, j.whitening.prompts) for j in some]
        inputs = [model, type(editor).__name__, editor, given, PROSE["fit"]]
        tensors, record = cached("edits", inputs, compute)
        seconds["edits"] += record["edits"]
        seconds["whitening"] = max(seconds["whitening"], record["whitening"])
        made = {at: Edit.from_tensors(tensors, prompter.model, f"{at}/") for at in record["made"]}
        return [made.get(at) for at in range(len(some))]

    def alone(each: Resumable, job: Job) -> list[Edit | None]:
        return through_the_cache(each.edit, [job], lambda saved: [each.edit(prompter, job, saved)])

    if isinstance(editor, Resumable):
        return [edit for job in jobs for edit in alone(editor, job)], seconds
    return through_the_cache(editor.fit, jobs, lambda _: editor.fit(prompter, jobs)), seconds
