"""The report of `repair`."""

from typing import Any

import pandas as pd

from compositional.display import tables
from compositional.display.charts.gaps import names_of_tests
from compositional.display.report import parts
from compositional.display.report.parts import Section

# By whether a prompt was right before and after, in the order in which they are listed.
_RESULTS = {
    (True, False): "broken",
    (False, True): "fixed",
    (False, False): "still wrong",
    (True, True): "kept",
}

_ABOUT = {
    "tests": (
        "The tests",
        "Correction asks the edited prompts, and paraphrase asks them in words that the edit"
        " never saw. Generalization asks something else about the same bridge, which an edit that"
        " only injected the answer would not help. Specificity asks prompts that were not edited."
        " Only a prompt that was wrong can be fixed, and only one that was right can be broken."
        " The 95% intervals resample bridges, and are left out where there are too few.",
    ),
    "further_tests": (
        "Other formats, harm, and planted answers",
        "A format asks the edited chains as a user might: with no demonstrations, in a prompt that"
        ' the edit never saw. "Bare" means that nothing stands before the prompt. Harm asks what'
        " the model had right: each first hop, and other facts about the edited subjects and"
        " bridges. Planting asks other questions about those, and counts one as right if it does"
        " not get the edited answer. None of these prompts decided which chains were edited.",
    ),
}


def page(
    about: dict[str, Any],
    findings: list[str],
    *,
    details: list[str],
    tests: dict[str, pd.DataFrame],
    charts: dict[str, Any],
    items: pd.DataFrame,
    open_text: pd.DataFrame,
) -> str:
    sections = [_tests(name, table, charts.get(name)) for name, table in tests.items()]
    if details:
        text = "What was edited, what was left out, and what else moved."
        sections.append(Section("Details", text, parts.macros.bullets(details)))
    if len(open_text):
        sections.append(_open_text(open_text))
    if len(items):
        sections.append(_prompts(items))
    sections += [*parts.skipped(about), parts.how_asked(about)]
    return parts.page("Repair", subject=about["description"], findings=findings, sections=sections)


def _tests(name: str, tests: pd.DataFrame, chart: Any) -> Section:
    right_before = (tests["before"] * tests["n"]).round().astype(int)
    wrong_before = tests["n"] - right_before
    shown = {
        "test": names_of_tests(tests),
        "prompts": tests["n"],
        "right before, %": (100 * tests["before"]).round(1),
        "right after, %": parts.intervals(tests),
        "fixed": _out_of(tests["mended"], wrong_before),
        "broken": _out_of(tests["broken"], right_before),
    }
    heading, text = _ABOUT[name]
    return Section(heading, text, parts.table(shown) + parts.chart(chart))


def _out_of(counts: pd.Series, totals: pd.Series) -> list[str]:
    pairs = zip(counts, totals, strict=True)
    return [f"{count} of {total}" if total else "none could be" for count, total in pairs]


def _open_text(rows: pd.DataFrame) -> Section:
    rows = rows.sort_values("divergence", ascending=False, kind="stable")
    shown = {
        "it begins": rows["prompt"],
        "goes on, before": parts.outputs(rows["output_before"]),
        "goes on, after": parts.outputs(rows["output_after"]),
        "divergence": rows["divergence"].map("{:.3f}".format),
    }
    return Section(
        "Open text",
        "How the model goes on from an edited subject alone. The divergence is the KL divergence"
        " from the unedited model, in nats a token. The largest come first.",
        parts.table(shown),
    )


def _prompts(items: pd.DataFrame) -> Section:
    pairs = zip(items["correct_before"], items["correct_after"], strict=True)
    results = pd.Categorical([_RESULTS[pair] for pair in pairs], list(_RESULTS.values()))
    shown = {
        "prompt": items["prompt"],
        "wanted": items["answer"],
        "output before": parts.outputs(items["output_before"]),
        "output after": parts.outputs(items["output_after"]),
        "result": results,
        "test": names_of_tests(items),
    }
    rows = pd.DataFrame(shown).sort_values("result", kind="stable")
    return Section(
        "Every prompt",
        "Those that the edit broke come first.",
        tables.filtered(parts.table(rows), len(rows), "prompt"),
    )
