"""A translator's outputs for a few sentences, read back into English, with a menu of sentences."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence

import altair as alt
import pandas as pd

from compositional.data.grammar.sentence import Sentence
from compositional.display.theme import BLUE
from compositional.experiments.seq2seq.runs import Run
from compositional.papers.kumon2025 import outputs
from compositional.papers.kumon2025.charts.common import with_pickers
from compositional.papers.names import MODELS

_INK, _WRONG = "#222222", "#A84400"
_LINE = 46  # Characters, which fit a phone.


def translations(
    run: Run, sentences: Mapping[str, Sentence], models: Sequence[str], title: str
) -> alt.LayerChart:
    """`sentences` has one for each choice of the menu."""
    rows = pd.DataFrame(
        {"sentence": name, "line": number, "text": text, "colour": colour, "is_part": is_part}
        for name, sentence in sentences.items()
        for number, (text, colour, is_part) in enumerate(_lines(run, sentence, models))
    )
    base = alt.Chart(rows, width=300, height=alt.Step(18)).encode(
        alt.Y("line:O", axis=None), alt.Color("colour:N", scale=None), x=alt.value(0), text="text:N"
    )
    headings = base.mark_text(align="left", fontSize=13, fontWeight="bold")
    parts = base.mark_text(align="left", fontSize=13, dx=14)
    layers = [headings.transform_filter("!datum.is_part"), parts.transform_filter("datum.is_part")]
    return with_pickers(layers, rows, {"sentence": "Sentence"}).properties(
        title=alt.Title(title, subtitle="Each Japanese output is read back into English."),
        view=alt.ViewBackground(stroke=None),
        description=f"Translations. {title}",
    )


def _lines(run: Run, sentence: Sentence, models: Sequence[str]) -> Iterator[tuple[str, str, bool]]:
    """Each line's text and colour, and whether it is a part of an output."""
    english = sentence.english
    for line in textwrap.wrap(f"“{english.replace(' .', '.')}”", _LINE):
        yield line, _INK, False
    target = outputs.read_back(english, sentence.japanese)
    yield "The right translation", _INK, False
    yield from ((part, _INK, True) for part in target)
    for model in models:
        output = run.output(english, model)
        if output == sentence.japanese:
            yield f"The {MODELS[model]} gives the right translation", BLUE, False
            continue
        yield f"The {MODELS[model]} is wrong", _WRONG, False
        for part in outputs.read_back(english, output):
            yield (part, _INK, True) if part in target else (f"{part} (wrong)", _WRONG, True)
        if missing := outputs.left_out(sentence, output):
            yield f"left out: {', '.join(missing)}", _WRONG, True
