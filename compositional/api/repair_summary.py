"""What `repair` says of its result: a short verdict, and then the details."""

import pandas as pd

from compositional.api.diagnosis import sample_findings
from compositional.core.files import Record
from compositional.core.formatting import counted
from compositional.experiments.twohop.editors import EDITORS
from compositional.experiments.twohop.harm_check import MOST_BROKEN, MOST_PERPLEXITY
from compositional.experiments.twohop.skipped import Skipped

NAMED = 3  # Broken prompts that the verdict quotes. The report has them all.

_NEEDS = {
    "paraphrase": 'it needs a subject, and a hop as a noun phrase, with a paraphrase after "|"',
    "generalization": "it needs another fact about an edited bridge that the model knows, and"
    " whose composed prompt was not itself edited",
    "specificity": "it needs a prompt that was not edited",
    "format": "it needs a subject, and the hops as noun phrases",
    "harm": "it needs the first hop, or another fact about an edited subject or bridge",
    "planting": "it needs the subject, or the words that describe the bridge",
}
_CHECKED = {  # By test, what its broken prompts are.
    "harm": "prompts about the edited subjects and bridges broke",
    "hops": "of the edited chains' own hops broke",
    "planting": "other questions took an edited answer",
    "specificity": "other chains broke",
}


def verdict(about: Record, prompts: pd.DataFrame) -> list[str]:
    """Whether there is an adapter, what it fixed, and what it broke."""
    if not about["edited"]:
        return [
            f"There is nothing to repair: the model knows the hops of {about['known']} of"
            f" {counted(about['asked'], 'chain')}, and fails to compose none of those. There"
            " is no adapter, and no test was run."
        ]
    return [_decision(about), *_fixed(about, prompts), _broken(prompts)]


def details(
    about: Record, prompts: pd.DataFrame, *, open_text: pd.DataFrame, skipped: list[Skipped]
) -> list[str]:
    sample = sample_findings(about, about["asked"])
    if not about["edited"]:
        return sample
    return [
        *sample,
        *_what_was_edited(about),
        *map(_left_out, about["harmful"]),
        *_still_broken(about),
        *_side_effects(about, open_text),
        *_tests_not_run(prompts, skipped),
    ]


def _decision(about: Record) -> str:
    check = about["harm_check"]
    if not about["refused"]:
        if not check["tests"]:
            return "The check for harm had no prompt to ask, so it judged the perplexity alone."
        checked = sum(counts["n"] for test, counts in check["tests"].items() if test != "hops")
        return f"The edit passed the check for harm, on {counted(checked, 'prompt')}."
    reasons = [
        f"{counts['broken']} of {counts['n']} {_CHECKED[test]}, and the limit is {MOST_BROKEN:.0%}"
        for test, counts in check["tests"].items()
        if counts["too_many"]
    ]
    if check["perplexity_change"] > MOST_PERPLEXITY:
        reasons.append(
            f"perplexity rose by {check['perplexity_change']:.1%}, and the limit is"
            f" {MOST_PERPLEXITY:.0%}"
        )
    if len(about["harmful"]) == about["failures"]:
        reasons.append("the edit of every chain did harm, so none was left to fit again")
    return (
        f"There is no adapter, because the edit failed the check for harm: {'; '.join(reasons)}."
        " The figures below are those of the rejected edit."
    )


def _fixed(about: Record, prompts: pd.DataFrame) -> list[str]:
    edited = prompts[prompts["test"] == "correction"]
    fixed = (edited["correct_after"] & ~edited["correct_before"]).sum()
    line = f"Fixed: {fixed} of {counted(about['failures'], 'failure')}, asked as they were edited."
    if left_out := about["failures"] - about["edited"]:
        line += f" The edit leaves out {left_out}, whose first edit did harm."

    def right(rows: pd.DataFrame) -> str:
        after, before = rows["correct_after"].sum(), rows["correct_before"].sum()
        return f"{after} of {len(rows)} ({before} before)"

    unseen = {
        "in other words": prompts[prompts["test"] == "paraphrase"],
        "with no demonstrations": prompts[prompts["test"] == "format"],
        "with another second hop": prompts[prompts["test"] == "generalization"],
    }
    parts = [f"{name}, {right(rows)}" for name, rows in unseen.items() if len(rows)]
    return [line, f"Right in prompts that no fit saw: {'; '.join(parts)}."] if parts else [line]


def _broken(prompts: pd.DataFrame) -> str:
    right = prompts[prompts["correct_before"]]
    if right.empty:
        return "Harm is unknown: no other prompt was right before, so none could break."
    broken = right[~right["correct_after"]]
    topics = prompts["subject"].where(prompts["subject"] != "", prompts["bridge"])
    edited = set(topics[prompts["test"] == "correction"])
    tested = set(topics[prompts["correct_before"] & prompts["test"].isin(["harm", "planting"])])
    line = (
        f"Broken: {len(broken)} of {counted(len(right), 'prompt')} that had been right. Those cover"
        f" {len(edited & tested)} of the {counted(len(edited), 'edited subject')}."
    )
    return " ".join([line, *map(_change, broken.head(NAMED).to_dict("records"))])


def _change(row: Record) -> str:
    prompt = " ".join(row["prompt"].split())
    return f'"{prompt}" went from "{row["output_before"]}" to "{row["output_after"]}".'


def _left_out(row: Record) -> str:
    entities = " → ".join(filter(None, [row["subject"], row["bridge"]]))
    return f"The edit of chain {row['chain']} ({entities}) did harm: {_change(row)}"


def _still_broken(about: Record) -> list[str]:
    broken = about["harm_check"]["broken"]
    if not broken or len(about["harmful"]) == about["failures"]:  # Those are named already.
        return []
    opening = f"In the check for harm, this edit broke {counted(len(broken), 'prompt')}."
    return [" ".join([opening, *map(_change, broken[:NAMED])])]


def _what_was_edited(about: Record) -> list[str]:
    layers = about["layers"]
    lines = [
        f"Edited {about['edited']} of {counted(about['asked'], 'chain')} with"
        f" {EDITORS[about['method']].label}, in layers {layers[0]} to {layers[-1]}."
    ]
    if about["longer"]:
        lines.append(f"Edited at their last bridge: {counted(about['longer'], 'longer chain')}.")
    if about["label_free"]:
        lines.append(
            "The edit used no labels. Where a chain has none, the right answer is taken to be"
            " the model's own, asked a hop at a time."
        )
    return lines


def _side_effects(about: Record, open_text: pd.DataFrame) -> list[str]:
    lines = []
    if "perplexity_change" in about:
        lines.append(
            f"Perplexity on {about['perplexity_tokens']} tokens of ordinary prose:"
            f" {about['perplexity_change']:+.2%}."
        )
    if len(open_text):
        changed = (open_text["output_before"] != open_text["output_after"]).sum()
        lines.append(
            f"Open text that begins with an edited subject goes on differently for {changed} of"
            f" {len(open_text)}, and diverges by {open_text['divergence'].mean():.3f} nats a token."
        )
    return lines


def _tests_not_run(prompts: pd.DataFrame, skipped: list[Skipped]) -> list[str]:
    """Those with no prompt, unless `skipped` says why already."""
    run = set(prompts["test"])
    explained = {each.analysis for each in skipped if each.count == each.total}
    return [
        f"The {test} test could not be run: {needs}."
        for test, needs in _NEEDS.items()
        if test not in run and f"The {test} test" not in explained
    ]
