"""The charts of a model across its training."""

import altair as alt
import pandas as pd

from compositional.display.charts.panels import grid
from compositional.display.theme import BLUE, GREEN, GREY, ORANGE, PURPLE
from compositional.papers.kumon2025.charts.bars import SHARES, lines
from compositional.papers.names import MODELS, SCOPES, SPLITS, TASKS, readable

_STAGE = (
    alt.X("stage:Q").title("share of training").scale(domain=[0, 1]).axis(format="%", tickCount=5)
)


def accuracy(stages: pd.DataFrame) -> alt.VConcatChart:
    """Figures 5 and 8."""
    rows = readable(stages.query("concept == 'none'")).rename(
        columns={"model": "arm", "split": "kind"}
    )
    arms = {MODELS["base"]: ORANGE, MODELS["subnetwork"]: BLUE}
    rows = rows[["task", "pattern", "stage", "arm", "kind", "total", *SHARES]]
    layers = lines(_STAGE, arms, [SPLITS["gen"], SPLITS["test"]])
    return grid(layers, rows, "task", "pattern").properties(
        title=alt.Title("Accuracy across training", subtitle="Whiskers: 95% intervals."),
        description="Lines of the base model's and the subnetwork's accuracy, across training.",
    )


def scrubbed(stages: pd.DataFrame, task: str) -> alt.VConcatChart:
    """Figures 6 and 9, with the shuffled control of the two concepts that the claims compare."""
    rows = stages[stages["task"] == task].query("model == 'subnetwork' and split == 'gen'")
    intact, rows = rows.query("concept == 'none'"), rows.query("concept != 'none'").copy()
    rows[["syntax", "arm"]] = [SCOPES[name] for name in rows["concept"]]
    both = [intact.assign(syntax=kind, arm="nothing") for kind in rows["syntax"].unique()]
    rows = pd.concat([*both, rows])
    held_out = "iobj-mod or subj-mod"
    rows["arm"] = rows["arm"].replace(["iobj-mod", "subj-mod"], held_out)
    kinds = {"none": "erased", "shuffled": "its shuffled control"}
    rows["kind"] = rows["control"].map(kinds)
    arms = {"nothing": GREY, "all": ORANGE, held_out: BLUE, "dobj-mod": GREEN, "mod": PURPLE}
    rows = rows[["pattern", "syntax", "stage", "arm", "kind", "total", *SHARES]].round(4)
    title = f"{TASKS[task].capitalize()}: the subnetwork across training, by what is erased"
    return grid(lines(_STAGE, arms, list(kinds.values())), rows, "pattern", "syntax").properties(
        title=alt.Title(title, subtitle="On the held-out structure. Whiskers: 95% intervals."),
        description=f"{title}: lines of generalization accuracy.",
    )
