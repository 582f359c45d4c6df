"""Pictures of one sentence: its tree, and its concept labels."""

from itertools import accumulate

import altair as alt
import pandas as pd

from compositional.data.grammar.labels import COLUMNS
from compositional.data.grammar.sentence import Sentence
from compositional.display.rich import HTML
from compositional.display.theme import BLUE, GREY
from compositional.papers.names import CONCEPTS
from compositional.papers.page import table


def tree(sentence: Sentence) -> alt.TopLevelMixin:
    """The phrase structure, with each word above its position."""
    words = sentence.english.split()[:-1]
    widths = [len(word) + 3 for word in words]
    centres = [end - width / 2 for end, width in zip(accumulate(widths), widths, strict=True)]
    # The highest node so far over each word, as (x, height). A phrase joins those under it.
    tops = [(x, 0) for x in centres]
    labels, lines = [], []
    for phrase in sentence.phrases():
        span = slice(phrase.start, phrase.end + 1)
        children = list(dict.fromkeys(tops[span]))
        x, height = (children[0][0] + children[-1][0]) / 2, max(y for _, y in children) + 1
        labels.append({"x": x, "y": height, "text": phrase.label})
        for cx, cy in children:  # Fan out over one level, then drop, so that no lines cross.
            lines.append({"x": x, "y": height - 0.22, "x2": cx, "y2": height - 0.75})
            lines.append({"x": cx, "y": height - 0.75, "x2": cx, "y2": cy + 0.25})
        tops[span] = [(x, height)] * len(tops[span])

    def layer(rows: list[dict]) -> alt.Chart:
        return alt.Chart(pd.DataFrame(rows)).encode(
            alt.X("x:Q", axis=None).scale(domain=[0, sum(widths)], nice=False),
            alt.Y("y:Q", axis=None).scale(domain=[-0.8, height + 0.4], nice=False),
        )

    leaves = [{"x": x, "y": 0, "text": word} for x, word in zip(centres, words, strict=True)]
    positions = [{"x": x, "y": -0.5, "text": str(at)} for at, x in enumerate(centres)]
    return alt.layer(
        layer(lines).mark_rule(color=GREY).encode(x2="x2", y2="y2"),
        layer(labels).mark_text(color=BLUE, fontSize=13, fontWeight="bold").encode(text="text"),
        layer(leaves).mark_text(fontSize=14).encode(text="text"),
        layer(positions).mark_text(color="#666666").encode(text="text"),
    ).properties(
        width=9 * sum(widths),
        height=42 * (height + 1),
        view=alt.ViewBackground(stroke=None),
        description=f"The phrase-structure tree of: {sentence.english}",
    )


def renderings(sentence: Sentence) -> HTML:
    names = ["English", "Japanese", "logical form"]
    texts = [sentence.english, sentence.japanese, sentence.logical_form]
    return table(pd.DataFrame({"rendering": names, "tokens": texts}))


def labels(sentence: Sentence, concepts: list[str]) -> HTML:
    """A row for each word, with the columns that are 1 there spelt out."""
    rows = pd.DataFrame({"word": sentence.english.split()})
    for concept in concepts:
        kind = concept.partition("_")[0]
        forms = ("[{}", "{}]") if kind == "constituency" else ("{} head", "{} dependent")
        names = [form.format(name) for name in COLUMNS[kind] for form in forms]
        rows[CONCEPTS[concept]] = [
            ", ".join(name for name, on in zip(names, row, strict=True) if on)
            for row in sentence.labels(concept)
        ]
    return table(rows)
