"""Each claim's effect on each item, at a setting that the validation bridges chose.

A claim's function takes one run's table, and gives its rows on the *other* bridges at that setting,
with the column `effect`. They are of chains that no shortcut answers. A setting must pass its
positive control, and with none there are no rows. The text and the charts both call these, so a
figure is the one that its chart rings.
"""

import pandas as pd

from compositional.experiments.twohop import lens_controls, shortcuts
from compositional.experiments.twohop.lens_controls import middle
from compositional.experiments.twohop.names import READING_AHEAD

TEN_POINTS = 0.1  # The smallest change in a share that matters.
CONTROL_PROMPTS = ["short-cut", "other relation"]
CREME_AND_CONTROLS = ["creme", "unedited", "wrong_bridge", "answer_injection"]

LENS_SETTING = ["reader", "layer"]  # The columns that make up a setting.


def held_out(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows of the bridges that choose no setting."""
    return rows[~rows["validation"].astype(bool)]


def shortcut_free(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows of the chains that need both hops. A record with no such test is taken whole."""
    return rows[shortcuts.is_shortcut_free(rows)] if "shortcut_from" in rows else rows


def consistent(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows of the failures that are wrong in every prompt variant."""
    return rows[rows["steady"].astype(bool)]


def at_best_setting(rows: pd.DataFrame, setting: list[str], score: str = "effect") -> pd.DataFrame:
    """The held-out rows, at the setting where the validation bridges score highest."""
    rows = rows.dropna(subset=score)
    validation = rows[rows["validation"].astype(bool)]
    scores = validation.groupby(setting)[score].mean().astype(float)
    best = scores.nlargest(1).reset_index()[setting]
    return held_out(rows).merge(best)


# Chapter 1: the gap.


def failed(hops: pd.DataFrame) -> pd.DataFrame:
    """The chains whose hops are known, shortcuts included. It has no setting to choose."""
    known = hops[hops["outcome"] != "a hop unknown"]
    return known.assign(effect=known["outcome"] == "failure")


# Chapter 2: the lenses.


def over_chance(readings: pd.DataFrame, position: str) -> pd.DataFrame:
    """How much more often than by chance a lens puts the bridge first.

    It takes the lenses that show what a state holds, and not what later layers would make of it.
    """
    rows = _readable(readings, position)
    rows = rows[(rows["prompt"] == "composed") & ~rows["reader"].isin(READING_AHEAD)]
    return at_best_setting(rows.assign(effect=rows["first"] - rows["chance"]), LENS_SETTING)


def over_control_prompts(readings: pd.DataFrame, position: str) -> pd.DataFrame:
    """The composed prompt less the stronger control. Each prompt's `first` is in a column."""
    keys = ["chain", "bridge_id", "relations", "validation", *LENS_SETTING]
    rows = _readable(readings, position).pivot(index=keys, columns="prompt", values="first")
    rows = rows.reindex(columns=["composed", *CONTROL_PROMPTS]).astype(float).dropna().reset_index()
    means = rows.groupby(["validation", *LENS_SETTING])[CONTROL_PROMPTS].transform("mean")
    short_cut_is_stronger = means["short-cut"] >= means["other relation"]
    control = rows["short-cut"].where(short_cut_is_stronger, rows["other relation"])
    return at_best_setting(rows.assign(effect=rows["composed"] - control), LENS_SETTING)


def _readable(readings: pd.DataFrame, position: str) -> pd.DataFrame:
    """The rows of the middle layers at which a lens passes its controls, on any known chains."""
    rows = readings[readings["position"] == position]
    return shortcut_free(lens_controls.middle_among(rows, lens_controls.passing(held_out(rows))))


# Chapter 3: interchange.


def best_interchange(interchange: pd.DataFrame) -> pd.DataFrame:
    """The test that passed on the planted models, at its best middle layer."""
    rows = interchange.astype({"follows": float, "by_chance": float})
    rows = rows.assign(effect=rows["follows"] - rows["by_chance"])
    written = held_out(rows[rows["donors"] == "written"]).groupby("layer")["effect"].mean()
    passing = written.index[written >= 2 * TEN_POINTS]
    rows = shortcut_free(from_sound_donors(middle(rows)))
    return at_best_setting(rows[rows["layer"].isin(passing)], ["layer"])


def from_sound_donors(interchange: pd.DataFrame) -> pd.DataFrame:
    """The rows in which the donor's subject, without its first relation, would not do."""
    same_first_relation = interchange["same_first_relation"].astype(bool)
    return interchange[(interchange["donors"] == "no short-cut") & ~same_first_relation]


# Chapter 4: patching, and knocking out heads.


def best_patch(
    locating: pd.DataFrame, *, position: str, site: str, guide: str = "sibling"
) -> pd.DataFrame:
    """One patch of consistent failures, at its best layer of any depth."""
    rows = _patches(locating, position, guide)
    return at_best_setting(rows[rows["site"] == site], ["layer"], "gain")


def attention_and_mlp(
    locating: pd.DataFrame, position: str, guide: str = "sibling"
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Attention's patch, with the `effect`, and the MLP's, each at its own best middle layer."""
    rows = _patches(locating, position, guide)
    best_anywhere = at_best_setting(rows, ["site", "layer"], "gain")
    passes_positive_control = best_anywhere["gain"].mean() >= TEN_POINTS
    rows = middle(rows) if passes_positive_control else rows[:0]

    attention = at_best_setting(rows[rows["site"] == "attn_out"], ["layer"], "gain")
    mlp = at_best_setting(rows[rows["site"] == "mlp_out"], ["layer"], "gain")
    # Attention must help, and help more than the MLP: beating a harmful patch is no sign.
    mlp_helps = mlp["gain"].mean() > 0
    mlp_gain = attention["chain"].map(mlp.set_index("chain")["gain"])
    return attention.assign(effect=attention["gain"] - mlp_gain * mlp_helps), mlp


def _patches(locating: pd.DataFrame, position: str, guide: str) -> pd.DataFrame:
    """A chain's own guide holds its answer, and so points to the wrong place in a planted model."""
    rows = shortcut_free(consistent(locating))
    return rows[(rows["guide"] == guide) & (rows["position"] == position)]


def lost_beyond_random(heads: pd.DataFrame) -> pd.DataFrame:
    """For each success, whether the chosen heads lose its answer, less how often random ones do.

    Each knock-out has a column. The positive control is that all heads together lose half.
    """
    rows = knock_outs(heads, "lost").query("outcome == 'success'")
    passes_positive_control = rows["all"].mean() >= 0.5
    rows = rows if passes_positive_control else rows[:0]
    return rows.assign(effect=rows["chosen"] - rows["random"])


def drop_beyond_random(heads: pd.DataFrame) -> pd.DataFrame:
    """For each success, how much more of its logit difference the chosen heads take, in nats."""
    rows = knock_outs(heads, "logit_difference").query("outcome == 'success'")
    return rows.assign(effect=rows["random"] - rows["chosen"])


def knock_outs(heads: pd.DataFrame, measure: str) -> pd.DataFrame:
    """A row for each chain, and a column for each kind of knock-out, over its draws."""
    keys = ["chain", "bridge_id", "relations", "outcome"]
    rows = shortcut_free(heads).astype({measure: float})
    means = rows.groupby([*keys, "heads"])[measure].mean().unstack()
    return means.reindex(columns=["chosen", "random", "all"]).reset_index()


# Chapter 5: CREME. Its layers are chosen before it edits, so no setting is left to choose.


def with_all_controls(repairs: pd.DataFrame) -> pd.DataFrame:
    """The rows of one run's prompts that CREME and all its controls were scored on.

    A failure with no distractor has no wrong bridge. `number` counts an edit's prompts in a test.
    """
    rows = repairs.assign(number=repairs.groupby(["chain", "test", "method"]).cumcount())
    prompt = [rows["chain"], rows["test"], rows["number"]]
    scored_by = rows["method"].isin(CREME_AND_CONTROLS).groupby(prompt).transform("sum")
    return rows[scored_by == len(CREME_AND_CONTROLS)]


def creme_over_controls(repairs: pd.DataFrame, test: str) -> pd.DataFrame:
    """CREME less the better of no edit and a wrong bridge. Each method's score is in a column."""
    rows = with_all_controls(repairs[repairs["test"] == test])
    scores = rows.pivot(index=["chain", "bridge_id", "number"], columns="method", values="correct")
    scores = scores.reindex(columns=CREME_AND_CONTROLS).astype(float)
    means = scores.mean()
    baseline = "unedited" if means["unedited"] >= means["wrong_bridge"] else "wrong_bridge"
    return scores.assign(effect=scores["creme"] - scores[baseline]).reset_index()
