"""The tables of chapters 6 to 7d. Every value is escaped, so a model's output stays text."""

from difflib import SequenceMatcher
from typing import Any

import pandas as pd

from compositional.display import tables
from compositional.display.rich import HTML, Markdown
from compositional.experiments.seq2seq.settings import settings_for
from compositional.papers import page
from compositional.papers.kumon2025.claims.calibration import HARMS, SPARES
from compositional.papers.kumon2025.claims.judging import Share, of_count
from compositional.papers.kumon2025.experiments import central_concepts
from compositional.papers.kumon2025.pp_subj import TOLERANCES, stopping
from compositional.papers.kumon2025.transfer import TESTS
from compositional.papers.names import SPLITS

MAX_TOKENS = 80  # Of an output that is shown.

_OUTPUTS = tables.template("""<div class="scroll">{% for source, lines in examples %}
<table><caption>{{ source }}</caption><tbody>{% for name, tokens in lines %}
<tr><th class="tight" style="width: 7em">{{ name }}</th><td>{% for token, differs in tokens %}
{% if differs %}<mark>{{ token }}</mark> {% else %}{{ token }} {% endif %}{% endfor %}</td></tr>
{% endfor %}</tbody></table>{% else %}<p>There is no wrong output to show.</p>{% endfor %}</div>""")


def outputs(examples: list[tuple[str, str, dict[str, str]]]) -> HTML:
    """For each (source, target, outputs by name), mark where an output leaves the target."""

    def marked(target: str, output: str) -> list[tuple[str, bool]]:
        tokens = output.split()
        blocks = SequenceMatcher(None, target.split(), tokens, False).get_matching_blocks()
        same = {block.b + offset for block in blocks for offset in range(block.size)}
        shown = [(token, at not in same) for at, token in enumerate(tokens[:MAX_TOKENS])]
        return shown + [("…", False)] * (len(tokens) > MAX_TOKENS)

    rows: list[Any] = [
        (source, [(name, marked(target, text)) for name, text in {"target": target, **got}.items()])
        for source, target, got in examples
    ]
    return HTML(_OUTPUTS.render(examples=rows))


def beside(ours: pd.DataFrame, authors: pd.DataFrame, across: str = "split") -> HTML:
    """Our accuracies beside the authors', in %, with two columns for each value of `across`.

    One seed has its interval. Several have their mean and standard deviation, as the authors' do.
    """

    def ours_as_text(rows: pd.DataFrame) -> str:
        percent = 100 * rows[["accuracy", "low", "high"]]
        if len(rows) == 1:
            return "{:.1f} [{:.1f},\xa0{:.1f}]".format(*percent.iloc[0])
        return f"{percent['accuracy'].mean():.1f}\xa0±\xa0{percent['accuracy'].std():.1f}"

    keys = ["task", "pattern", "model", across]
    ours = ours[ours["model"].isin(authors["model"])]
    theirs = 100 * authors.set_index(keys)[["accuracy", "spread"]]
    cells = pd.DataFrame({"here": ours.groupby(keys).apply(ours_as_text)})
    cells["authors"] = theirs.apply(lambda r: "{:.1f}\xa0±\xa0{:.1f}".format(*r), axis=1)
    names = SPLITS | {"none": "intact"}
    shown = {
        f"{names.get(value, value)}: {source}": cells[source].xs(value, level=across)
        for value in authors[across].unique()
        for source in cells
    }
    return page.table(pd.DataFrame(shown).fillna("–").reset_index())


def labels_still_true() -> HTML:
    """How many of a control's labels land on a token of which they are true."""
    rows = []
    for concept in central_concepts("pp-iobj", settings_for()):
        true, row = concept.fitted.labels.bool(), {"concept": concept.name}
        for control in ("shuffled", "position"):
            moved = concept.fitted.under(control, seed=0).labels.bool()
            row[control] = f"{(true & moved).sum() / true.sum():.0%}"
        rows.append(row)
    caption = "The share of labels that are still true, under each control"
    return page.table(pd.DataFrame(rows), caption)


def calibration(checked: pd.DataFrame) -> HTML:
    """Each eraser's range over the models, from the rows of `calibrations`."""

    rows = checked.groupby(["erasure", "kind"], sort=False).agg(
        kept=("spared", _span),
        lost=("harmed", _span),
        passes=("passed", lambda passed: f"{passed.sum()} of {len(passed)}"),
    )
    names = {"kept": "% kept without the structure", "lost": "points lost with it, beyond control"}
    rows = rows.rename(columns=names | {"passes": "checks passed"}).sort_index(ascending=False)
    return page.table(rows.reset_index())


def control_in_words(table: pd.DataFrame) -> Markdown:
    """How well the matched control does match, in a `calibration` table."""
    narrow = table[table["concept"].str.contains("_") & (table["split"] == "gen")]
    true, control = (narrow[narrow["control"] == each] for each in ("none", "matched"))
    same = (control["rank"].to_numpy() == true["rank"].to_numpy()).sum()
    ratio = control["variance_removed"].to_numpy() / true["variance_removed"].to_numpy()
    return Markdown(
        f"Of these {len(control)} controls, {same} have their eraser's rank. They remove from"
        f" {ratio.min():.2f} to {ratio.max():.2f} times its variance, and at most"
        f" {control['labels_true'].max():.1%} of their labels are true."
    )


def cuts(table: pd.DataFrame) -> HTML:
    """What each model keeps under the two cuts of a `cuts` table, over its seeds."""
    keys, rows = ["task", "data", "model"], []
    for names, runs in table[table["concept"] == "none"].groupby(keys):
        row = dict(zip(keys, names, strict=True)) | {"seeds": runs["seed"].nunique()}
        for change in ("unmodified", "cut off"):
            each = runs[runs["change"] == change].itertuples()
            kept = Share(tuple(of_count(r.kept, r.before) for r in each)).span
            row |= {"n": kept.n, change: tables.interval_text(kept, True)}
        rows.append(row)
    caption = (
        "The % of right answers kept, on validation sentences with a dobj PP: the mean over seeds,"
        " the span of their 95% intervals, and their least n"
    )
    return page.table(pd.DataFrame(rows), caption)


def cuts_in_words(table: pd.DataFrame) -> Markdown:
    """The same, and what the eraser with no word classes does to the parser."""
    keys = ["data", "seed", "model", "concept"]
    rows = table.assign(share=table["kept"] / table["before"]).set_index(keys)

    def of(task: str, change: str, split: str = "dobj PP", control: str = "none") -> pd.DataFrame:
        asked = {"task": task, "change": change, "split": split, "control": control}
        return rows[(rows[list(asked)] == pd.Series(asked)).all(axis=1)]

    parser, translator = (1 - of(task, "cut off")["share"] for task in ("sp", "mt"))
    unmodified = 1 - of("mt", "unmodified")["share"]
    taught = unmodified.index.get_level_values("model") == "taught"
    spared = of("sp", "no word classes", "no PP")["share"]
    erased, control = (of("sp", "no word classes", control=c) for c in ("none", "matched"))
    bars = [SPARES[name.partition("_")[0]] for name in spared.index.get_level_values("concept")]
    needless = (
        "So the parser's decoder attaches the PP by itself, from the words and their places. An"
        " eraser that took only the attachment from its encoder could not reach the bar of"
        f" {100 * HARMS:.0f} points."
    )
    return page.say(
        "The ranges that follow are of single seeds. With the PP cut off, **the parser loses"
        f" {_span(parser)}% of its right answers, and the translator {_span(translator)}%**."
        f" {needless if parser.max() < HARMS else ''}",
        "An eraser with one class for all words may also take what a word says by being a noun or a"
        f" preposition. That costs the parser {_span(control['accuracy'] - erased['accuracy'])}"
        f" points beyond its control. But it keeps only {_span(spared)}% of the right answers on"
        f" sentences with no PP, and spares enough in {(spared >= bars).sum()} of"
        f" {len(spared)} cases.",
        "In translation, an unmodified noun costs the base models and subnetworks"
        f" {_span(unmodified[~taught])}% of their right answers, and the taught models"
        f" {_span(unmodified[taught])}%. That is about the most to expect of erasing the label"
        " from that noun alone.",
    )


def shortcuts() -> HTML:
    """What each test of transfer looks for."""
    rows = [(name, *test) for name, test in TESTS.items()]
    return page.table(pd.DataFrame(rows, columns=["test", "suspected shortcut", "prediction"]))


def stopped(differences: pd.DataFrame) -> HTML:
    """What each mask of the `differences` table scores under each stopping rule."""
    rows = []
    tolerances = {f"within {100 * t:.0f} points": t for t in TOLERANCES} | {"any loss": 1.0}
    for arm, path in differences.groupby("arm", sort=False):
        row = {"mask": arm, "several PPs": f"{path['several_pps'].iloc[0]:.0%}"}
        for name, tolerance in tolerances.items():
            at = stopping(path, tolerance)
            gen = of_count(round(at["gen"] * at["total"]), at["total"])
            row[name] = f"{tables.interval_text(gen, True)}; test {100 * at['test']:.0f}"
        rows.append(row)
    caption = (
        f"pp-subj accuracy in %, on {differences['total'].min()} sentences, by the in-distribution"
        " loss that the stopping rule allows"
    )
    return page.table(pd.DataFrame(rows), caption)


def _span(shares: pd.Series) -> str:
    """From the least to the most, in %."""
    return " to ".join(dict.fromkeys(f"{100 * each:.0f}" for each in (shares.min(), shares.max())))
