"""The charts of the controls that Kumon and Yanaka's paper lacks."""

import altair as alt
import pandas as pd

from compositional.data.grammar.attachment import KINDS
from compositional.display.charts.panels import colours, grid
from compositional.display.theme import BLUE, GREY, ORANGE
from compositional.papers.kumon2025.charts.bars import SHARES, bars, legend, lines, over_seeds
from compositional.papers.kumon2025.charts.erasure import ERASURES
from compositional.papers.names import MODELS, SCOPES, SPLITS, readable

_ERASED = {"nothing erased": GREY} | dict(ERASURES[name] for name in ("none", "shuffled"))


def masks(table: pd.DataFrame) -> alt.VConcatChart:
    rows = readable(over_seeds(table, ["task", "split", "model", "targets"]))
    arms = {"right targets": BLUE, "wrong targets": ORANGE}
    rows["arm"] = rows.pop("targets").map(dict(zip(("right", "wrong"), arms, strict=True)))
    rows = rows.sort_values("split", kind="stable")
    return grid(bars("model", MODELS.values(), arms), rows, "task", "split").properties(
        title=alt.Title("Masks for the right and for a wrong attachment", subtitle=legend(table)),
        description="Bars of accuracy for masks that are trained on right and on wrong targets.",
    )


def attachments(decoding: pd.DataFrame) -> alt.VConcatChart:
    groups = readable(decoding).groupby(["task", "pattern", "model"], sort=False)["attachment"]
    rows = groups.value_counts(sort=False).reset_index().query("attachment != 'correct'")
    arms = {MODELS["base"]: ORANGE, MODELS["subnetwork"]: BLUE}
    total = int(groups.size().max())
    layer = (
        alt.Chart(width=190, height=alt.Step(10))
        .mark_bar()
        .encode(
            alt.X("count:Q").title(f"wrong outputs, of {total} sentences").scale(domain=[0, total]),
            alt.Y("attachment:N").scale(domain=list(KINDS)).title(None),
            alt.YOffset("model:N").scale(domain=list(arms)),
            colours("model", arms),
            tooltip=["model:N", "count:Q"],
        )
    )
    return grid([layer], rows, "task", "pattern").properties(
        title="In a wrong output, the held-out PP is…",
        description="Bars that count the wrong outputs by where they put the held-out PP.",
    )


def erasers(table: pd.DataFrame) -> alt.VConcatChart:
    """The subnetwork's accuracy under each eraser, with dropout off and on."""
    rows = _by_eraser(table)
    rows = rows[["syntax", "scope", "setting", "arm", "total", *SHARES]]
    return grid(
        bars("setting", rows["setting"].unique(), _ERASED), rows, "syntax", "scope"
    ).properties(
        title=alt.Title("The subnetwork on pp-iobj, by eraser", subtitle=legend(table)),
        description="Bars of generalization accuracy for two erasers, with dropout off and on.",
    )


def left_over(table: pd.DataFrame) -> alt.VConcatChart:
    """What a linear probe and an MLP can still read, under each eraser."""
    keys = ["syntax", "scope", "setting", "arm"]
    rows = _by_eraser(table).melt(keys, ["linear", "mlp"], "probe", "r2").replace({"mlp": "MLP"})
    layer = (
        alt.Chart(width=230, height=alt.Step(13))
        .mark_point(size=45, opacity=0.9)
        .encode(
            alt.X("r2:Q").title("R² on held-out sentences").scale(domainMax=1),
            alt.Y("setting:N").sort(list(rows["setting"].unique())).title(None),
            alt.YOffset("probe:N"),
            colours("arm", _ERASED),
            alt.Shape("probe:N"),
            tooltip=["arm:N", "probe:N", alt.Tooltip("r2:Q", format=".2f")],
        )
    )
    return grid([layer], rows, "syntax", "scope").properties(
        title="What a fresh probe reads from the encoder's output",
        description="A linear and a non-linear probe's R² for each concept, under each eraser.",
    )


def widths(table: pd.DataFrame) -> alt.VConcatChart:
    rows = _by_concept(table.query("split == 'gen' and concept != 'none'"))
    intact = readable(table.query("split == 'gen' and concept == 'none'"))
    panels = rows[["syntax", "scope"]].drop_duplicates()
    rows = pd.concat([rows, panels.merge(intact.assign(arm="nothing erased"), how="cross")])
    rows = rows.rename(columns={"model": "kind"})
    rows = rows[["syntax", "scope", "width", "arm", "kind", "total", *SHARES]]
    x = alt.X("width:O").title("width").axis(labelAngle=0)
    layers = lines(x, _ERASED, [MODELS["subnetwork"], MODELS["base"]])
    title = f"Translation: {SPLITS['gen']} accuracy on pp-iobj, by the model's width"
    return grid(layers, rows, "syntax", "scope").properties(
        title=alt.Title(title, subtitle=legend(table)),
        description=f"{title}, with each concept and its control erased.",
    )


def _by_concept(table: pd.DataFrame) -> pd.DataFrame:
    rows = readable(table)
    rows[["syntax", "scope"]] = [SCOPES[name] for name in table["concept"]]
    return rows.assign(arm=[ERASURES[control][0] for control in rows["control"]])


def _by_eraser(table: pd.DataFrame) -> pd.DataFrame:
    rows = _by_concept(table.query("split == 'gen'"))
    intact = rows[rows["eraser"] == "none"].assign(arm="nothing erased")
    rows = pd.concat([intact.assign(eraser="default"), intact.assign(eraser="exact"), rows])
    rows = rows[rows["eraser"] != "none"].sort_values(["eraser", "dropout"], ascending=False)
    dropout = rows["dropout"].map({True: "on", False: "off"})
    return rows.assign(setting=rows["eraser"] + ", dropout " + dropout)
