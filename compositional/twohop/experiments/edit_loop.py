"""The one way to try an edit: each editor is fitted to each job, and put through its tests."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd
from torch import Tensor

from compositional.core.cache import Result, cached
from compositional.core.checkpoints import Checkpoint
from compositional.twohop.data.matching import key, naming
from compositional.twohop.data.prose import PROSE
from compositional.twohop.experiments.caching import identity, in_parts
from compositional.twohop.experiments.edit_tests import EditTest
from compositional.twohop.experiments.editors import Editor, Job, Treatment
from compositional.twohop.model.edit import Edit, Term
from compositional.twohop.model.encoding import Prompt
from compositional.twohop.model.prompts import Prompter
from compositional.twohop.model.scoring import Query, ask

ABOUT = ["chain", "bridge_id", "subject", "bridge", "test", "kind", "prompt", "answer"]
SCORES = ["output", "correct", "probability", "leakage", "release_measure"]
PAIRED = [*ABOUT, "output_before", "correct_before", "output_after", "correct_after"]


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

    def paired(self, method: str) -> tuple[pd.DataFrame, pd.DataFrame]:
        """One method's rows of both tables, each beside the "unedited" model's score."""

        def beside(rows: pd.DataFrame, scores: list[str]) -> pd.DataFrame:
            after = rows[rows["method"] == method].reset_index(drop=True)
            before = rows[(rows["method"] == "unedited") & rows["attempt"].isin(after["attempt"])]
            for name in scores:
                after[f"{name}_before"], after[f"{name}_after"] = before[name].array, after[name]
            return after

        tests, prose = beside(self.tests, ["output", "correct"]), beside(self.prose, ["nats"])
        return tests[PAIRED], prose[["nats_before", "nats_after", "tokens"]]


class _Question(NamedTuple):
    prompt: Prompt
    answers: list[str]
    treatment: Treatment


def try_edits(
    prompter: Prompter,
    editors: Mapping[str, Editor],
    attempts: Sequence[Attempt],
    decode: bool = True,
) -> Tried:
    """Edits and scores are cached. Unless `decode`, only probabilities are scored."""
    jobs = [attempt.job for attempt in attempts]
    treatments = {name: _fitted(editor, prompter, jobs) for name, editor in editors.items()}
    rows, questions, passages, texts = [], [], [], []
    for number, attempt in enumerate(attempts):
        edited = [case.answer for case in attempt.job.failures]
        for name, found in treatments.items():
            if (treatment := found[number]) is None:
                continue
            for test in attempt.tests:
                leaked = edited if _could_leak(edited, test) else []
                rows.append((number, name, *_about(test)))
                questions.append(_Question(test.prompt, [test.answer, *leaked], treatment))
            if isinstance(treatment, Edit):  # An injection needs a subject, which prose lacks.
                passages += [(number, name)] * len(attempt.prose)
                texts += [(text, treatment) for text in attempt.prose]
    # Neighbours share their first tokens, and every editor shares the layers below its edit.
    order = sorted(range(len(rows)), key=lambda at: (rows[at][0], questions[at].prompt.ids))
    scores = in_parts(250, scoring_edits, prompter, [questions[at] for at in order], decode)
    return Tried(
        treatments,
        pd.DataFrame(rows, columns=["attempt", "method", *ABOUT]).join(scores.set_axis(order)),
        pd.DataFrame(passages, columns=["attempt", "method"]).join(
            in_parts(100, surprisals, prompter, texts)
        ),
    )


def scoring_edits(prompter: Prompter, questions: Sequence[_Question], decode: bool) -> pd.DataFrame:
    queries = [
        Query(
            prompt.ids,
            [prompter.answer(prompt, text) for text in answers],
            treatment.changes_for(prompt),
            generate=decode,
            expected=prompt.expected,
        )
        for prompt, answers, treatment in questions
    ]
    ask(prompter.model, queries)
    rows = []
    for query in queries:
        own, *leaked = map(math.exp, query.log_probabilities)
        correct = bool(naming(query.output, query.expected))
        leakage = leaked[0] if leaked else math.nan
        rows.append((query.output, correct, own, leakage, query.release_measures[-1]))
    return pd.DataFrame(rows, columns=SCORES)


def surprisals(prompter: Prompter, texts: Sequence[tuple[str, Edit]]) -> pd.DataFrame:
    """For each text under its edit: its `tokens` after the first, and their surprisal in `nats`."""
    encoded = [(prompter.model.tokenizer(text)["input_ids"], edit) for text, edit in texts]
    queries = [Query(ids[:1], [ids[1:]], edit.changes) for ids, edit in encoded]
    ask(prompter.model, queries)
    rows = [(-query.log_probabilities[0], len(query.answers[0])) for query in queries]
    return pd.DataFrame(rows, columns=["nats", "tokens"])


def _could_leak(edited: Sequence[str], test: EditTest) -> bool:
    """On a bystander that shares the edited answer, giving that answer is simply right."""
    single = test.test == "specificity" and len(edited) == 1
    return single and not naming(edited[0], test.prompt.expected)


def _about(test: EditTest) -> tuple[object, ...]:
    chain, prompt = test.chain, test.prompt
    names = (chain.id, key(chain.bridge.name), chain.subject, chain.bridge.name)
    return (*names, test.test, test.kind, prompt.text, prompt.expected[0])


def _fitted(editor: Editor, prompter: Prompter, jobs: Sequence[Job]) -> Sequence[Treatment | None]:
    if not editor.changes_weights:
        return editor.fit(prompter, jobs)

    @functools.wraps(editor.fit)  # The cache's key then follows the editor's code, and not this.
    def compute(_: Checkpoint) -> Result:
        tensors: dict[str, Tensor] = {}
        places = []
        for number, edit in enumerate(editor.fit(prompter, jobs)):
            terms = edit.terms if isinstance(edit, Edit) else None
            places.append(terms if terms is None else [(term.site, term.layer) for term in terms])
            for at, term in enumerate(terms or ()):
                tensors |= {f"{number}.{at}.a": term.a.clone(), f"{number}.{at}.b": term.b.clone()}
        return tensors, {"places": places}

    def edit(number: int, places: list[tuple[str, int]]) -> Edit:
        def part(at: int, name: str) -> Tensor:
            return tensors[f"{number}.{at}.{name}"].to(prompter.model.network.device)

        return Edit(tuple(Term(*p, part(at, "a"), part(at, "b")) for at, p in enumerate(places)))

    inputs = [identity(prompter), type(editor).__name__, editor, jobs, PROSE["fit"]]
    tensors, found = cached("edits", inputs, compute)
    return [None if each is None else edit(at, each) for at, each in enumerate(found["places"])]
