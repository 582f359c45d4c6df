"""The report of `compare`."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from compositional.display import tables
from compositional.display.report import parts
from compositional.display.report.parts import Section
from compositional.experiments.twohop.comparison import UNKNOWN
from compositional.experiments.twohop.shortcuts import SUCCESS_TYPES

LISTED = 5_000  # Changes for each model, at most. A browser is slow with more.
_CHANGES = {  # By the outcomes before and after. Damage is listed first.
    ("success", "failure"): "broken",
    ("success", UNKNOWN): "hop lost, was right",
    ("failure", UNKNOWN): "hop lost, was wrong",
    ("failure", "success"): "fixed",
    (UNKNOWN, "success"): "hop gained, now right",
    (UNKNOWN, "failure"): "hop gained, still wrong",
}


def page(
    about: dict[str, Any],
    findings: list[str],
    *,
    counts: pd.DataFrame,
    measured_on: str,
    gaps: pd.DataFrame,
    without_shortcuts: pd.DataFrame,
    by_hops: pd.DataFrame,
    changed: pd.DataFrame,
    charts: dict[str, Any],
) -> str:
    names = [each["name"] for each in about["diagnoses"]]
    first, *others = names
    sections = []
    if about["warnings"]:
        text = "More than the model differs, so a change may have another cause."
        sections.append(
            Section("Warnings", text, parts.macros.bullets(about["warnings"], "warnings"))
        )
    sections.append(_counts(first, counts))
    sections += [_changes(first, name, changed[changed["model"] == name]) for name in others]
    if len(gaps):
        lost = "" if about["known_to_all"] else " A chain with a hop lost counts as wrong."
        sections.append(
            Section(
                f"The gap, on the chains that {measured_on} knows",
                "The share of composed prompts answered wrongly, among the chains whose hops"
                f" {measured_on} answers rightly.{lost} A change is against {first}, chain by"
                " chain. The 95% intervals allow for chains that share a bridge, and are left out"
                " where there are too few bridges. A success is composed if the model is wrong both"
                " with the first relation taken out and with the subject taken out.",
                _gaps(gaps, success_types=SUCCESS_TYPES)
                + parts.chart(charts.get("gap"))
                + parts.chart(charts.get("difference")),
            )
        )
    if len(without_shortcuts):
        sections.append(
            Section(
                "The gap, on the chains that no shortcut answers",
                "The same, less each chain that some model gets right with the first relation or"
                " the subject taken out, or that is untested. A change here is the better evidence"
                " about composition.",
                _gaps(without_shortcuts) + parts.chart(charts.get("gap_without_shortcuts")),
            )
        )
    if "gap_by_hops" in charts:
        content = _gaps(by_hops) + parts.chart(charts["gap_by_hops"])
        sections.append(
            Section("The gap, by number of hops", "The same, for each length.", content)
        )
    sections.append(_diagnoses(about["diagnoses"]))
    return parts.page("Comparison", subject=", ".join(names), findings=findings, sections=sections)


def _gaps(rows: pd.DataFrame, success_types: Sequence[str] = ()) -> Any:
    difference = ("difference", "difference_low", "difference_high")
    shown = rows.filter(["model", "hops"])
    shown["chains"] = rows["n"]
    for name in success_types:
        shown[name] = rows[name]
    shown["gap, %"] = parts.intervals(rows)
    shown["change, points"] = parts.intervals(rows, difference, signed=True)
    return parts.table(shown)


def _counts(first: str, counts: pd.DataFrame) -> Section:
    shown = {
        "model": counts["model"],
        "chains": counts["n"],
        "broken": counts["broken"],
        "hop lost": counts["hop_lost"],
        "fixed": counts["mended"],
        "hop gained, now right": counts["hop_gained_and_right"],
        "hop gained, still wrong": counts["hop_gained"] - counts["hop_gained_and_right"],
    }
    text = (
        f"Each model is held against {first}, on all the chains that the diagnoses share. A broken"
        " chain was a success and is now a failure, and a fixed one is the reverse. A hop is lost"
        f" if {first} knew every hop of the chain and this model does not, which is damage too. A"
        " hop gained is the reverse."
    )
    return Section("What changed", text, parts.table(shown))


def _changes(first: str, name: str, rows: pd.DataFrame) -> Section:
    heading = f"Each change, from {first} to {name}"
    if rows.empty:
        return Section(heading, "Every chain that they share has the same outcome.")
    text = (
        f"Damage comes first, and each chain has its number in the diagnosis of {first}. The"
        " outputs are those of the composed prompt, which can stay right though a hop is lost. A"
        " model's own report shows which hop it missed."
    )
    if len(rows) > LISTED:
        text += f" These are the first {LISTED:,} of {len(rows):,}, which changed.csv has."
    outcomes = zip(rows["outcome_before"], rows["outcome_after"], strict=True)
    changes = pd.Categorical([_CHANGES[each] for each in outcomes], list(_CHANGES.values()))
    rows = rows.assign(change=changes).sort_values("change", kind="stable").head(LISTED)
    fitted = rows["fitted"].map({True: " (the adapter was fitted on it)", False: ""})
    shown = {
        "chain": "Chain\xa0" + rows["chain"].astype(str),
        "composed prompt": rows["composed_prompt"],
        "bridge": rows["bridge"],
        "wanted": rows["answer"],
        "output before": parts.outputs(rows["output_before"]),
        "output after": parts.outputs(rows["output_after"]),
        "change": rows["change"].astype(str) + fitted,
    }
    return Section(heading, text, tables.filtered(parts.table(shown), len(rows), "chain"))


def _diagnoses(entries: list[dict[str, Any]]) -> Section:
    rows = [
        {
            "name": each["name"],
            "model": each["about"]["description"],
            "chains": f"{each['asked']:,} ({each['about']['chains']})",
            "hops known": each["known"],
            "own gap": f"{each['failures'] / each['known']:.0%}" if each["known"] else "",
            "hardware": each["about"]["hardware"],
        }
        for each in entries
    ]
    return Section(
        "Each diagnosis alone",
        "A model's own gap is on the chains whose hops it knows. Those differ from model to model,"
        " so these gaps cannot be compared: a model that loses a hop can even seem to gain.",
        parts.table(pd.DataFrame(rows)),
    )
