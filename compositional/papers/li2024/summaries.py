"""From a row for each item to the figures that chapters 1 to 4 show."""

import pandas as pd

from compositional.core.intervals import Interval
from compositional.experiments.twohop import error_types, lens_controls, shortcuts, summaries
from compositional.experiments.twohop.statistics import mean_by_bridge, summarise
from compositional.papers.li2024 import effects, published
from compositional.papers.li2024.evidence import Compared

ALL_KNOWN, SHORTCUT_FREE = "all with known facts", "only those with no shortcut"
KINDS = {  # Each of Li et al.'s types of error, by what the model does.
    "incomplete reasoning": "names the bridge",
    "short-cut": "skips the first hop",
    "hasty answer": "other, bridge found",
    "distortion": "other, bridge not found",
    error_types.UNDETERMINED: "other, not tested",
}
_RELATIONS = {  # The others read well with their underscores replaced.
    "spanish_adjective": "Spanish adjective → English",
    "spanish_verb": "Spanish verb → English",
    "ing_form": "-ing form",
    "iso_code": "ISO code",
    "state_capital": "capital",
}


def mean_effect(rows: pd.DataFrame, column: str = "effect") -> Interval:
    """Of what a function of `effects` gives."""
    return mean_by_bridge(rows, column)


def family_name(relations: str) -> str:
    """A built-in pair of relations, as "city → country → capital"."""
    first, _, second = relations.partition(" → ")
    first = _RELATIONS.get(first, first.replace("_", " → "))
    return f"{first} → {_RELATIONS.get(second, second.replace('_', ' '))}"


def by_first_hop(rows: pd.DataFrame) -> pd.DataFrame:
    """The mean `effect` for each first relation, largest first."""
    names = [family_name(relations).rpartition(" → ")[0] for relations in rows["relations"]]
    means = summarise(rows.assign(**{"first hop": names}), ["first hop"], "effect")
    return means.sort_values("estimate", ascending=False, kind="stable")


# Chapter 1: the gap, and the kinds of error.


def gap_by(hops: pd.DataFrame, column: str) -> pd.DataFrame:
    """The gap for each value of a column, such as "relations", widest first."""
    return summaries.gap(hops, column).sort_values("estimate", ascending=False, kind="stable")


def gaps(hops: Compared) -> pd.DataFrame:
    """Each run's gap on both sets of `chains`, and that of the authors' release."""
    rows = [
        summaries.gap(hops.rows).assign(chains=ALL_KNOWN),
        summaries.gap_without_shortcuts(hops.rows).assign(chains=SHORTCUT_FREE),
    ]
    release = {
        "source": f"{published.SOURCE}, published",
        "estimate": published.FAILURES / published.BOTH_HOPS_KNOWN,
        "n": published.BOTH_HOPS_KNOWN,
        "chains": ALL_KNOWN,
    }
    return pd.concat([*rows, pd.DataFrame([release])], ignore_index=True)


def change(gap: pd.Series) -> Interval:
    """From a row of a comparison, how far its gap is from the first model's."""
    return Interval(gap["difference"], gap["difference_low"], gap["difference_high"], gap["n"])


def gap_by_variant(variants: pd.DataFrame) -> pd.DataFrame:
    """From `Study.askings`, the gap in each prompt `variant`."""
    names = [
        f"examples {'ABC'[row.demonstrations]}, wording {row.wording + 1}"
        for row in variants.itertuples()
    ]
    rows = variants.assign(variant=names, failed=~variants["correct"].astype(bool))
    return summarise(rows, ["variant"], "failed")


def outcomes(hops: pd.DataFrame) -> pd.DataFrame:
    """For each pair of `relations`, the `count` of known chains with each `result`."""
    known = hops[hops["outcome"] != "a hop unknown"]
    result = shortcuts.success_types(known).replace("", "failure").rename("result")
    counts = known.groupby(["relations", result]).size().rename("count").reset_index()
    composed = (result == "composed").groupby(known["relations"]).mean()
    return counts.sort_values("relations", key=lambda names: -names.map(composed), kind="stable")


def kinds_by_lens(errors: pd.DataFrame) -> pd.DataFrame:
    """Each failure's type of error, with a column for each lens that may look for the bridge."""
    failures = errors[errors["outcome"] == "failure"]
    return pd.DataFrame(
        {
            "calibrated lens": failures["error_type"],
            "logit lens": error_types.logit_lens_error_types(failures),
        }
    )


# Chapter 2: the lenses.


def written_name_accuracy(readings: pd.DataFrame) -> pd.Series:
    """By kind of lens, how often a written name is first at its own token, in the middle layers."""
    rows = lens_controls.middle(effects.held_out(readings))
    rows = rows[(rows["prompt"] == "written") & (rows["position"] == "description")]
    return rows.groupby("reader")["first"].mean()
