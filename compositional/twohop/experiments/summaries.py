"""From a row for each item to the figures that the reports show. Every table has `source`."""

import pandas as pd

from compositional.twohop.experiments.columns import TARGETS, TESTS
from compositional.twohop.experiments.statistics import summarise
from compositional.twohop.experiments.taxonomy import KINDS, error_types

TOP_KS = (10, 100, 1000)


def gap(errors: pd.DataFrame, by: str = "source") -> pd.DataFrame:
    """The share of composed prompts answered wrongly, where both hops are known."""
    known = errors[errors["outcome"] != "a hop unknown"]
    return summarise(known.assign(failed=known["outcome"] == "failure"), [by], "failed")


def kinds(errors: pd.DataFrame) -> pd.DataFrame:
    """Each kind's count and share, for several k. A kind with no cases has a row too."""
    return pd.DataFrame(
        [
            (source, k, kind, int(found.sum()), found.mean())
            for source, failures in errors[errors["outcome"] == "failure"].groupby(
                "source", sort=False
            )
            for k in TOP_KS
            for kind in KINDS
            for found in [error_types(failures, k) == kind]
        ],
        columns=["source", "k", "kind", "count", "share"],
    )


def comparable(lens: pd.DataFrame) -> pd.DataFrame:
    """The lens's rows at its two positions, less chains whose bridge and answer start alike."""
    return lens[~lens["shared_token"].astype(bool) & (lens["position"] != "any")]


def median_ranks(lens: pd.DataFrame) -> pd.DataFrame:
    keys = ["source", "outcome", "position", "layer"]
    medians = comparable(lens).groupby(keys, sort=False)[TARGETS].median().reset_index()
    return medians.melt(keys, var_name="target", value_name="rank")


def gains(locating: pd.DataFrame) -> pd.DataFrame:
    keys = ["source", "guide", "site", "position", "layer"]
    return locating.groupby(keys, sort=False)["gain"].agg(gain="mean", n="size").reset_index()


def before_and_after(tests: pd.DataFrame) -> pd.DataFrame:
    """For each test, the accuracy after an edit with its interval, and what changed."""
    rows = tests.sort_values("kind").sort_values(
        "test", key=lambda test: test.map(TESTS.index), kind="stable"
    )
    was, now, keys = rows["correct_before"], rows["correct_after"], ["test", "kind"]
    groups = rows.assign(mended=~was & now, broken=was & ~now).groupby(keys)
    changes = groups.agg(
        before=("correct_before", "mean"), mended=("mended", "sum"), broken=("broken", "sum")
    )
    return summarise(rows, keys, "correct_after").join(changes, on=keys)
