"""Decide whether an edit may be written, on prompts that neither its fit nor its report has."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from compositional.data.chains.model_written import PROSE
from compositional.experiments.twohop.edit_evaluation import before_and_after, on_prose
from compositional.experiments.twohop.edit_prompts import topic, writable
from compositional.experiments.twohop.edit_tests import EditTest
from compositional.experiments.twohop.harm_tests import HOP_KINDS
from compositional.experiments.twohop.statistics import DOUBLING, perplexity_change
from compositional.models.pretrained.edit import Edit
from compositional.models.pretrained.prefix_tree import Changes
from compositional.models.pretrained.prompts import Prompter
from compositional.models.pretrained.scoring import Query, ask

MOST_BROKEN = 0.05  # Of each test's prompts.
MOST_PERPLEXITY = 0.05  # The relative rise. On so few passages, chance alone can give 2%.


@dataclass(frozen=True, eq=False, repr=False)
class HarmCheck:
    """`rows` has those of `before_and_after`, with each one's `topic`, and if it is `broken`."""

    rows: pd.DataFrame
    perplexity_change: float

    @property
    def counts(self) -> pd.DataFrame:
        """By test, its prompts, `n`, how many are `broken`, and whether that is `too_many`.

        The edited chains' own "hops" are also counted alone, so that no other prompts hide them.
        """
        hops = self.rows[self.rows["kind"].isin(HOP_KINDS)].assign(test="hops")
        rows = pd.concat([self.rows, hops])
        counts = rows.groupby("test")["broken"].agg(n="size", broken="sum")
        # In a small file one prompt is over any limit. It is forgiven, unless it is a hop.
        forgiven = (counts["broken"] == 1) & (counts.index != "hops")
        return counts.assign(too_many=(counts["broken"] > MOST_BROKEN * counts["n"]) & ~forgiven)

    @property
    def passes(self) -> bool:
        return not self.counts["too_many"].any() and self.perplexity_change <= MOST_PERPLEXITY


def check_harm(prompter: Prompter, tests: Sequence[EditTest], edit: Edit) -> HarmCheck:
    """A prompt is broken if it was right and is now wrong, unless a near tie has only tipped."""
    tests = [test for test in tests if test.was_right]
    rows = before_and_after(prompter, tests, edit)
    now_wrong = [
        test for test, right in zip(tests, rows["correct_after"], strict=True) if not right
    ]
    tipped = _near_ties(prompter, [test for test in now_wrong if test.test != "planting"], edit)
    rows["topic"] = [topic(test.chain) for test in tests]
    rows["broken"] = pd.Series(
        [test in now_wrong and test not in tipped for test in tests], dtype=bool
    )

    prose = on_prose(prompter, writable(prompter, PROSE["choose"]), edit)
    return HarmCheck(rows, perplexity_change(prose) if len(prose) else 0.0)


def _near_ties(prompter: Prompter, tests: Sequence[EditTest], edit: Edit) -> list[EditTest]:
    """Those whose right answer keeps at least half of its probability under the edit."""
    answers = [prompter.answer(test.prompt, _up_to_the_name(test)) for test in tests]

    def log_probabilities(changes: Changes) -> list[float]:
        pairs = zip(tests, answers, strict=True)
        queries = [Query(test.prompt.ids, [answer], changes) for test, answer in pairs]
        return [response.log_probability for response in ask(prompter.model, queries)]

    scored = zip(tests, log_probabilities(()), log_probabilities(edit.changes), strict=True)
    return [test for test, before, after in scored if before - after < DOUBLING]


def _up_to_the_name(test: EditTest) -> str:
    """What the unedited model wrote, which in a chat may be a sentence that leads to its answer."""
    output = test.before or ""
    name = test.prompt.matched(output)
    return output.partition(name)[0] + name if name in output else name
