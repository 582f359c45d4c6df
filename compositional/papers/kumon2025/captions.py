"""What to see in each of Part II's charts, computed from the chart's own table."""

import pandas as pd

from compositional.display.rich import Markdown
from compositional.papers.kumon2025 import pp_subj

_IOBJ = "split == 'gen' and pattern == 'pp-iobj'"
_NARROW = "concept.str.endswith('_iobjmod')"


def span(shares: pd.Series, unit: str = "%") -> str:
    """The least and the most, as "37–48%"."""
    if shares.dropna().empty:
        return "no figure"
    low, high = (round(100 * each) for each in (shares.min(), shares.max()))
    ends = ("–" if low >= 0 else " to ").join(map(str, sorted({low, high})))
    return f"{ends}{unit}".replace("-", "−")


def means(table: pd.DataFrame, query: str, column: str = "accuracy") -> pd.Series:
    """Over seeds, for each data set, task, pattern, model and concept."""
    keys = [key for key in ("data", "task", "pattern", "model", "concept") if key in table]
    return table.query(query).groupby(keys)[column].mean()


def scored(table: pd.DataFrame, query: str) -> str:
    return span(means(table, query))


def accuracy(table: pd.DataFrame) -> Markdown:
    rows = table.query("split == 'gen'")
    base, pruned, subj_base, subj_pruned = (
        scored(rows, f"pattern == '{pattern}' and model == '{model}'")
        for pattern in ("pp-iobj", "pp-subj")
        for model in ("base", "subnetwork")
    )
    text = (
        f"Read down from each base model to its subnetwork. On pp-iobj, ours go from {base} to"
        f" {pruned}. On pp-subj, they go from {subj_base} to {subj_pruned}."
    )
    if "untrained_weights" in set(rows["model"]):
        plain, blank = (
            scored(rows, f"{_IOBJ} and model == '{model}'")
            for model in ("in_distribution_mask", "untrained_weights")
        )
        text += (
            f" On pp-iobj the in-distribution mask scores {plain}, and the untrained weights"
            f" {blank}. Only what a subnetwork has beyond those was found in the model."
        )
    return Markdown(text)


def training(stages: pd.DataFrame) -> Markdown:
    rows, first = stages.query("concept == 'none' and pattern == 'pp-iobj'"), stages["stage"].min()
    test, pruned = (
        [scored(rows, f"{query} and stage == {stage}") for stage in (first, 1)]
        for query in ("split == 'test' and model == 'base'", f"{_IOBJ} and model == 'subnetwork'")
    )
    return Markdown(
        "If the held-out structure came late, the solid blue line would rise after the dashed"
        f" ones. At {first:.0%} of training the base models score {test[0]} on the test set, and"
        f" their subnetworks {pruned[0]} on pp-iobj. At the end they score {test[1]} and"
        f" {pruned[1]}."
    )


def kept(weights: pd.DataFrame, *keys: str) -> pd.Series:
    sums = weights.groupby(["task", *keys])[["kept", "total"]].sum()
    return sums["kept"] / sums["total"]


def weights(table: pd.DataFrame) -> Markdown:
    shares = kept(table, "pattern", "side")
    iobj = shares.xs("pp-iobj", level="pattern")
    return Markdown(
        "Compare the solid lines with the paper's dashed ones. On pp-iobj our masks keep"
        f" {span(iobj.xs('encoder', level='side'))} of the encoder, and"
        f" {span(iobj.xs('decoder', level='side'))} of the decoder. On pp-subj they keep"
        f" {span(shares.xs('pp-subj', level='pattern'))} of either."
    )


def trade(differences: pd.DataFrame) -> Markdown:
    ours, *changed, theirs, unfronted = pp_subj.at_once(differences)
    half = (ours + theirs) / 2
    explained = max(changed) > half or unfronted < half
    return Markdown(
        "A path that nears the top right has a mask that does both. At its best step for that,"
        f" which validation chooses, the mask gets at least {theirs:.0%} of both on the authors'"
        f" data, and {unfronted:.0%} without their fronted objects. It gets {ours:.0%} on our"
        f" language, and {span(pd.Series(changed))} with either change. So"
        f" {'one' if explained else 'none'} of the three changes closes half of the gap."
    )


def stopping(differences: pd.DataFrame, published: pd.DataFrame) -> Markdown:
    """`published` is the paper's Table 2."""
    path = differences[differences["arm"] == "the authors' data"]
    strict, loose = (pp_subj.stopping(path, loss) for loss in pp_subj.TOLERANCES)
    case = "task == 'mt' and pattern == 'pp-subj' and model == 'subnetwork' and split"
    gen, test = (scored(published, f"{case} == '{split}'") for split in ("gen", "test"))
    return Markdown(
        f"On the authors' data, our rule stops at {strict['gen']:.0%}, with {strict['test']:.0%} of"
        f" the test set, and the looser one at {loose['gen']:.0%}, with {loose['test']:.0%}. The"
        f" authors' own figures are {gen}, with {test}."
    )


def masks(table: pd.DataFrame) -> Markdown:
    right, wrong = (
        scored(table, f"{_IOBJ} and model == 'subnetwork' and targets == '{targets}'")
        for targets in ("right", "wrong")
    )
    return Markdown(
        "A long orange bar under *generalization* would mean that a mask can teach. For the wrong"
        f" targets the subnetworks reach {wrong}, and for the right ones {right}."
    )


def attachments(decoding: pd.DataFrame) -> Markdown:
    wrong = decoding.query("model == 'base' and not greedy")
    parts = [
        f"on {pattern} it is *{rows.mode()[0]}*, in {rows.value_counts().max()} of {len(rows)}"
        for pattern, rows in wrong.groupby("pattern")["attachment"]
    ]
    return Markdown(
        f"The longest orange bars give the base models' commonest error: {', and '.join(parts)}."
    )


def scrubbing(table: pd.DataFrame, model: str = "subnetwork") -> Markdown:
    rows = table.query(f"{_IOBJ} and model == '{model}'")
    whose = {"base": "base model"}.get(model, model)
    whole = "concept in ('constituency', 'dependency') and control == 'none'"
    intact = scored(rows, "concept == 'none'")
    erased, shuffled, moved = (
        scored(rows, f"{_NARROW} and control == '{control}'")
        for control in ("none", "shuffled", "position")
    )
    text = (
        f"With nothing erased, a {whose} scores {intact} on pp-iobj. With a whole concept erased it"
        f" scores {scored(rows, whole)}. With iobj-mod erased it scores {erased}, against"
        f" {shuffled} with shuffled labels"
    )
    if "position" in set(rows["control"]):
        text += f", and {moved} with another sentence's"
    return Markdown(f"{text}.")


def side_effects(table: pd.DataFrame) -> Markdown:
    """What erasing the held-out PP costs on test sentences, which lack it."""
    rows = table.query("split == 'test' and concept.str.contains('_(?:iobj|subj)mod')")
    cost = means(rows, "control == 'shuffled'") - means(rows, "control == 'none'")
    failed = (cost > 0.05).sum()
    return Markdown(
        f"**The check {'fails' if failed else 'passes'}.** Erasing iobj-mod or subj-mod costs"
        f" {span(cost, ' points')} more than its control, on sentences that have neither. It costs"
        f" over 5 points in {failed} of these {len(cost)} pairs of bars."
    )


def scrubbed_training(stages: pd.DataFrame) -> Markdown:
    rows = stages.query(f"{_IOBJ} and model == 'subnetwork' and control == 'none'")
    early, late = (scored(rows, f"{_NARROW} and stage == {stage}") for stage in (0.4, 1))
    return Markdown(
        "A shortcut that is learned early would hold the solid blue line level, and well above"
        f" zero. With iobj-mod erased, the subnetworks score {early} at 40% of training, and {late}"
        " at its end."
    )


def hints(table: pd.DataFrame) -> Markdown:
    rows = table.query(f"{_IOBJ} and control == 'none'")
    (plain, hinted), (erased, hinted_erased) = (
        [scored(rows, f"{query} and hinted == {hints}") for hints in (False, True)]
        for query in ("concept == 'none'", _NARROW)
    )
    return Markdown(
        f"Compare the dashed lines: the base models score {plain} without hints, and {hinted} with"
        f" them. With iobj-mod erased they score {erased} and {hinted_erased}."
    )


def erasers(table: pd.DataFrame) -> Markdown:
    rows = table.query(f"{_IOBJ} and {_NARROW} and control == 'none'")
    ours = scored(rows, "eraser == 'exact' and not dropout")
    theirs = scored(rows, "eraser == 'default' and dropout")
    return Markdown(
        "If the authors' settings explained what survives, the blue bars would differ by row. With"
        f" iobj-mod erased, our exact eraser leaves {ours}, and their default with dropout on"
        f" leaves {theirs}."
    )


def left_over(table: pd.DataFrame) -> Markdown:
    rows = table.query(f"{_IOBJ} and control == 'none' and not dropout")
    best = rows.groupby("eraser")[["linear", "mlp"]].max().round(2) + 0.0
    return Markdown(
        "A blue mark to the right of zero is a concept that can still be read. After the exact"
        f" eraser, the best $R^2$ is {best['linear']['exact']:.2f} for the linear probe and"
        f" {best['mlp']['exact']:.2f} for the MLP. With nothing erased they reach"
        f" {best['linear']['none']:.2f} and {best['mlp']['none']:.2f}."
    )


def widths(table: pd.DataFrame) -> Markdown:
    rows = table.query(f"{_IOBJ} and model == 'subnetwork'")
    queries = [
        "concept == 'none'",
        *(f"{_NARROW} and control == '{c}'" for c in ("shuffled", "none")),
    ]
    return Markdown(
        "Follow the solid lines as the model widens. "
        + " ".join(
            "At width {}, the subnetwork scores {} intact, {} under the control, and {} with"
            " iobj-mod erased.".format(width, *(scored(some, query) for query in queries))
            for width, some in rows.groupby("width")
            if width in (rows["width"].min(), rows["width"].max())
        )
    )


def calibration(checked: pd.DataFrame) -> Markdown:
    def passes(query: str) -> str:
        passed = checked.query(query)["passed"]
        return f"{passed.sum()} of {len(passed)}"

    plain = passes("erasure == 'plain'")
    translators, taught, parsers = (
        passes(f"erasure == 'conditional' and {whose}")
        for whose in ("task == 'mt' and model != 'taught'", "model == 'taught'", "task == 'sp'")
    )
    return Markdown(
        "A mark must be to the right of the tick in both panels. With a check for each model, seed"
        f" and kind of syntax, the paper's eraser passes {plain}. The conditional one passes"
        f" {translators} on translation's base models and subnetworks, {parsers} on the parsers,"
        f" and {taught} on the taught models, which are a yardstick below."
    )


def survival(table: pd.DataFrame) -> Markdown:
    rows = table.query("erasure == 'conditional' and control == 'none'")
    rows = rows.query("model == 'subnetwork' and task == 'mt' and before > 0")
    rows = rows.assign(accuracy=rows["kept"] / rows["before"])
    text = "A shortcut would make a panel's first blue bar longer than those below it."
    for pattern, some in rows.groupby("pattern"):
        own = scored(some, "split == 'gen' and not concept.str.endswith('_dobjmod')")
        known = scored(some, "split == 'dobj PP' and concept.str.endswith('_dobjmod')")
        text += (
            f" In translation, the subnetworks for {pattern} keep {own} there, and {known} with a"
            " PP on the direct object."
        )
    return Markdown(
        f"{text} The bars have each seed that had enough to lose. Only those that calibrate are"
        " judged."
    )


def carried(table: pd.DataFrame, test: str, arm: str = "held out") -> str:
    """The share of their right answers that the subnetworks keep."""
    rows = table.query("model == 'subnetwork' and before > 0")
    rows = rows.assign(accuracy=rows["kept"] / rows["before"])
    return scored(rows, f"split == '{test}' and arm == '{arm}'")


def transfer(table: pd.DataFrame) -> Markdown:
    return Markdown(
        "A blue bar that is shorter than its orange twin is a failure to carry over. In an embedded"
        f" clause the subnetworks keep {carried(table, 'embedded')}, against"
        f" {carried(table, 'embedded', 'control')} in the control. In a passive they keep"
        f" {carried(table, 'passive')}, against {carried(table, 'passive', 'control')}."
    )
