"""What the studies' tables show. An erasure counts only if it passes its own checks."""

import pandas as pd

from compositional.core.intervals import Interval, paired_difference, proportion

CONTROLS = ("shuffled labels", "random subspace")
RELIANCE = 0.10  # The least loss of accuracy that means that the model needs a number.
MAX_CONTROL_HARM = 0.05
SENTENCES = {False: "no distractor", True: "with a distractor"}


def accuracies(items: pd.DataFrame) -> pd.DataFrame:
    """A row for each condition and kind of sentence, and for each `noun` if the items have one."""
    keys = [name for name in ("noun", "distractor", "condition") if name in items]
    rows = [
        dict(zip(keys, key, strict=True)) | proportion(own["right"])._asdict()
        for key, own in items.groupby(keys, sort=False)
    ]
    return pd.DataFrame(rows).assign(sentences=lambda table: table["distractor"].map(SENTENCES))


def change(items: pd.DataFrame, condition: str, baseline: str) -> Interval:
    """One condition's accuracy less another's. The groups of nouns are the interval's units."""
    first, second = (items[items["condition"] == name] for name in (condition, baseline))
    return paired_difference(first["right"], second["right"], clusters=first["group"])


def reliance(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """For each `noun`, what erasing its number does beyond shuffled labels, and the verdict."""
    rows = []
    for noun, items in tables["items"].groupby("noun", sort=False):
        checks = tables["checks"][tables["checks"]["noun"] == noun].set_index("condition")
        effect = change(items, "erased", "shuffled labels")
        control_harm = max(change(items, "intact", control).estimate for control in CONTROLS)
        if checks.at["erased", "verdict"] != "erased" or control_harm > MAX_CONTROL_HARM:
            verdict = "not tested"
        elif effect.high < -RELIANCE:
            verdict = "needed"
        elif effect.low > -RELIANCE:
            verdict = "not needed"
        else:
            verdict = "in doubt"
        rows.append(
            {
                "noun": noun,
                "probe_before": checks.at["intact", "probe"],
                "probe_after": checks.at["erased", "probe"],
                "majority": checks.at["erased", "majority"],
                "control_harm": control_harm,
                **effect._asdict(),
                "verdict": verdict,
            }
        )
    return pd.DataFrame(rows).set_index("noun", drop=False)


def resistance(items: pd.DataFrame) -> tuple[Interval, str]:
    """What the subnetwork gains on sentences with a distractor, and whether that is a gain."""
    gain = change(items[items["distractor"]], "subnetwork", "whole model")
    if gain.low > 0:
        return gain, "resists the distractor better"
    if gain.high < 0:
        return gain, "resists the distractor worse"
    return gain, "is not shown to resist the distractor better"


def harms(table: pd.DataFrame) -> pd.DataFrame:
    """For each `model` of the parts of speech, each condition's increase of the loss.

    The `verdict` is on whether the erasure does more harm than both controls.
    """
    rows = []
    for model, own in table.groupby("model", sort=False):
        own = own.set_index("condition")
        erased, controls = own.loc["erased"], own.loc[list(CONTROLS)]
        beyond_controls = erased["increase_low"] > controls["increase_high"].max()
        verdict = "more harm than both controls" if beyond_controls else "no more harm"
        if erased["verdict"] != "erased":
            verdict = "not tested"
        probes = {
            "probe_before": own.at["intact", "probe"],
            "probe_after": erased["probe"],
            **erased[["highest_probe", "majority", "tokens"]],
        }
        rows.append({"model": model, **own["increase"], **probes, "verdict": verdict})
    return pd.DataFrame(rows)
