"""What `generalize`, `scrub` and `grid` print."""

from collections.abc import Sequence

import pandas as pd

_RUN = ["task", "pattern", "seed", "model"]


def accuracy_summary(
    table: pd.DataFrame,
    where: str,
    skipped: Sequence[str] = (),
    constructions: pd.DataFrame | None = None,
) -> str:
    """`where` is as in "at scale quick", and `skipped` has a sentence for each control not run."""
    # A file that names no cases has its split's name as the case, which would only repeat it.
    has_cases = "case" in table and (table["case"] != table["split"]).any()
    index = [*_RUN, "case"] if has_cases else _RUN
    lines = [f"Exact match, in %, {where}", _in_percent(table, index, across="split")]
    if constructions is not None and "case" not in table:
        for pattern, rows in constructions.groupby("pattern"):
            if rows["construction"].nunique() > 1:
                lines.append(f"\nThe generalization set of {pattern}, by construction")
                lines.append(_in_percent(rows, ["task", "seed", "model"], across="construction"))
    return "\n".join([*lines, *skipped])


def _in_percent(table: pd.DataFrame, index: list[str], *, across: str) -> str:
    accuracies = table.pivot_table("accuracy", index=index, columns=across, sort=False)
    return (100 * accuracies).round(1).to_string(na_rep="")


def scrubbing_summary(table: pd.DataFrame, where: str) -> str:
    """A row for each erasure. One that was not tested shows no effect, and refers to its reason."""
    shown = table[table["control"] == "none"]
    shown = shown.reindex(columns=shown.columns.union(["verdict", "reason"], sort=False))
    numbers = {reason: n for n, reason in enumerate(shown["reason"].dropna().unique(), 1)}
    rows = []
    for row in shown.to_dict("records"):
        cells = {name: row[name] for name in [*_RUN, "concept", "split"]}
        cells["exact match"] = _in_points(row["accuracy"], row["low"], row["high"], sign="")
        cells["effect"] = cells["verdict"] = ""
        if row["reason"] in numbers:
            cells["verdict"] = f"{row['verdict']} ({numbers[row['reason']]})"
        elif row["concept"] != "none":
            effect = _in_points(row["effect"], row["effect_low"], row["effect_high"], sign="+")
            cells |= {"effect": effect, "verdict": row["verdict"]}
        rows.append(cells)
    lines = [
        f"Exact match after each erasure, in %, with 95% intervals, {where}",
        "The effect is that less the matched control's, over several draws.",
        pd.DataFrame(rows).set_index([*_RUN, "concept", "split"]).to_string(),
        *(f"({number}) {reason}" for reason, number in numbers.items()),
    ]
    return "\n".join(lines)


def grid_summary(tables: dict[str, pd.DataFrame], where: str) -> str:
    parts = [accuracy_summary(tables["accuracy"], where)]
    if "scrubbing" in tables and (tables["scrubbing"]["concept"] != "none").any():
        parts.append(scrubbing_summary(tables["scrubbing"], where))
    return "\n\n".join(parts)


def _in_points(estimate: float, low: float, high: float, *, sign: str) -> str:
    return f"{100 * estimate:{sign}.1f} [{100 * low:{sign}.1f}, {100 * high:{sign}.1f}]"
