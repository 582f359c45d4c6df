"""The charts of Part II's answer: calibration, survival, transfer, and the mask's trade."""

import altair as alt
import pandas as pd

from compositional.display.charts.panels import colours, grid
from compositional.display.theme import BLUE, GREEN, GREY, ORANGE, PURPLE
from compositional.papers.kumon2025.charts.bars import bars, legend, over_seeds
from compositional.papers.kumon2025.claims.calibration import HARMS, SPARES
from compositional.papers.kumon2025.claims.judging import of_count
from compositional.papers.names import MODELS, readable

ERASERS = {"plain": ORANGE, "conditional": BLUE}
_CHECKS = {"spared": "kept where it should spare", "harmed": "lost where it should harm"}


def calibration(checked: pd.DataFrame) -> alt.VConcatChart:
    """`checked` is from `calibrations`. Each eraser must reach the tick in both columns."""
    rows = _with_case(checked)
    rows["model"] += ", " + rows["kind"]
    rows = rows.melt(["case", "model", "kind", "erasure", "seed"], list(_CHECKS), "check", "share")
    rows["target"] = rows["kind"].map(SPARES).where(rows["check"] == "spared", HARMS)
    rows["check"] = rows["check"].map(_CHECKS)
    base = alt.Chart(width=190, height=alt.Step(18)).encode(alt.Y("model:N").title(None))
    x = alt.X("share:Q").title(None).scale(domainMax=1).axis(format="%", tickCount=2)
    layers = [
        base.mark_tick(color="black", size=16, thickness=1.5).encode(x="target:Q"),
        base.mark_point(filled=True, size=70, opacity=0.85).encode(
            x,
            colours("erasure", ERASERS),
            alt.Shape("erasure:N").scale(domain=list(ERASERS)),
            tooltip=["erasure:N", "seed:N", alt.Tooltip("share:Q", format=".1%")],
        ),
    ]
    subtitle = "A mark for each seed. An eraser passes to the right of both black ticks."
    return grid(layers, rows, "case", "check").properties(
        title=alt.Title("Calibration of the two erasers", subtitle=subtitle),
        description="What each eraser spares, and what it harms beyond its control, by model.",
    )


def survival(table: pd.DataFrame) -> alt.VConcatChart:
    """What survives the conditional eraser on the held-out structure, beside the yardsticks."""
    rows = table.query("erasure == 'conditional' and model != 'base'")
    kind, scope = (rows["concept"].str.split("_").str[at] for at in (0, 1))
    own = (scope != "dobjmod") & (rows["split"] == "gen")
    known = (scope == "dobjmod") & (rows["split"] == "dobj PP") & (rows["model"] == "subnetwork")
    names = [
        "subnetwork, held-out PP",
        "yardstick: PP on the direct object",
        "yardstick: taught model",
    ]
    line = pd.Series(names[0], rows.index).mask(known, names[1])
    rows = rows.assign(kind=kind, line=line.mask(rows["model"] == "taught", names[2]))[own | known]
    arms = {"PP erased": BLUE, "matched control": ORANGE}
    rows["arm"] = rows["control"].map(dict(zip(("none", "matched"), arms, strict=True)))
    return _kept(rows, "line", names, arms, "kind").properties(
        title=alt.Title("Right answers that survive conditional erasure", subtitle=legend(rows)),
        description="Bars of a subnetwork's surviving answers, and of two yardsticks'.",
    )


def transfer(table: pd.DataFrame) -> alt.VConcatChart:
    rows = table.query("split != 'plain'").rename(columns={"split": "test"})
    arms = {"the test": BLUE, "its control": ORANGE}
    rows["arm"] = rows["arm"].map(dict(zip(("held out", "control"), arms, strict=True)))
    return _kept(rows, "test", list(rows["test"].unique()), arms, "model").properties(
        title=alt.Title("Right answers that survive a change of sentence", subtitle=legend(rows)),
        description="Bars of surviving answers on each test of transfer, and on its control.",
    )


def trade(table: pd.DataFrame) -> alt.Chart:
    """Each mask's path through test and generalization accuracy."""
    arms = dict(zip(table["arm"].unique(), (BLUE, ORANGE, PURPLE, GREEN, GREY), strict=False))
    shares = [alt.Tooltip(f"{name}:Q", format=".1%") for name in ("test", "gen", "kept")]
    return (
        alt.Chart(table[["arm", "step", "test", "gen", "kept"]].round(4), width=300, height=220)
        .mark_line(point=True)
        .encode(
            alt.X("test:Q").title("test accuracy").scale(zero=False).axis(format="%"),
            alt.Y("gen:Q").title("accuracy on pp-subj").axis(format="%"),
            colours("arm", arms).legend(direction="vertical"),
            order="step:Q",
            tooltip=["arm:N", "step:Q", *shares],
        )
        .properties(
            title=alt.Title("What a mask trades", subtitle="Each path starts at the bottom right."),
            description="Generalization against test accuracy, along each mask's training.",
        )
    )


def _kept(
    table: pd.DataFrame, field: str, order: list[str], arms: dict[str, str], column: str
) -> alt.VConcatChart:
    rows = _with_case(table[table["before"] > 0])
    shares = [of_count(row.kept, row.before) for row in rows.itertuples()]
    rows[["accuracy", "low", "high", "total"]] = pd.DataFrame(shares, rows.index).round(4)
    rows = over_seeds(rows, ["case", column, field, "arm"])
    if column == "model":
        rows = rows.sort_values("model", key=lambda m: m.map(list(MODELS.values()).index))
    layers = bars(field, order, arms, table["seed"].nunique(), title="right answers kept")
    return grid(layers, rows.sort_values("case", kind="stable"), "case", column)


def _with_case(table: pd.DataFrame) -> pd.DataFrame:
    rows = readable(table)
    case = rows["data"] + ", " + rows["task"] + ", " + rows["pattern"]
    return rows.assign(case=case).sort_values("case", kind="stable")
