"""Every finding of the paper as it measures it, and again under each control that bears on it."""

from dataclasses import replace

import pandas as pd

from compositional.papers.kumon2025.claims import RULES, judged, slices
from compositional.papers.kumon2025.claims.controls import SETTINGS
from compositional.papers.kumon2025.claims.judging import Counts
from compositional.papers.recordings import Evidence
from compositional.papers.rules import judge

NO_CONTROL = "no control"
# The tables of the paper's own claims, and then those that only our controls need.
PAPERS = tuple(dict.fromkeys(rule.table for rule in RULES.values() if not rule.ours))
TABLES = (*PAPERS, "position", "erasers", "widths", "authors_accuracy", "authors_scrubbing")


def under_every_control(found: dict[str, Evidence]) -> pd.DataFrame:
    """`found` has each of the `TABLES`. `changed` marks a verdict that a control moved."""
    plain = pd.concat(judged(table, found[table], "none") for table in PAPERS)
    plain = plain[[not RULES[name].ours for name in plain["name"]]]
    # The paper assumes that a mask does not teach, and does not measure it.
    plain["verdict"] = plain["verdict"].mask(plain["name"] == "found", "not tested")
    controlled = judged("accuracy", found["masks"], targets="right").query("name == 'subnetwork'")
    columns = {
        NO_CONTROL: plain,
        "other masks": pd.concat([controlled, judged("masks", found["masks"])]),
        "shuffled labels": judged("scrubbing", found["scrubbing"]),
        "position": judged("scrubbing", found["position"], "position"),
    }
    for name, setting in SETTINGS.items():
        parts = (_with_one_setting(each, *setting) for each in slices(found["erasers"]))
        columns[name] = judge(RULES, "scrubbing", parts)
    for width in sorted(set(found["widths"].table["width"])):
        rows = judged("scrubbing", found["widths"], width=width)
        columns[f"width {width}"] = rows.assign(model="the translation model, at each width")
    columns["the authors' data"] = pd.concat(
        judged(table, found[f"authors_{table}"]) for table in ("accuracy", "scrubbing")
    )
    rows = pd.concat([c.assign(control=name) for name, c in columns.items()], ignore_index=True)
    first = rows.groupby(["name", "task", "pattern", "variant"])["verdict"].transform("first")
    return rows.assign(changed=rows["verdict"] != first)


def _with_one_setting(counts: Counts, eraser: str, dropout: bool) -> Counts:
    """That setting's rows, shaped as those of `scrub` are."""
    intact, erased = (counts.where(dropout=dropout, eraser=each).rows for each in ("none", eraser))
    intact = intact.drop_duplicates("split").assign(concept="none")
    return replace(counts, rows=pd.concat([intact, erased]))
