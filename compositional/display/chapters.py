"""What a chapter's tagged cells mean, and the copy of it that the site shows.

A chapter, like the appendix, opens with its title and, in bold, its question. Its cells may have
these tags:

    answer      Its Markdown says what was found. The first paragraph stands alone.
    picture     Its chart decides the question. A link to #picture lands there.
    claim-NAME  It shows the claim of the rule NAME. A link to #claim-NAME lands there.
    computed, recorded, published
                Where the figures of its tables and charts come from. The site prints that.
    fold        It opens with a heading, whose whole section is shown closed.
    check       It tries an exercise's stub.
    solution    It solves the exercise, and is folded.
"""

import copy
import json
import re
from html import escape
from typing import Any, NamedTuple

Notebook = dict[str, Any]  # As its file holds it.
Cell = dict[str, Any]

# JupyterLab has no renderer for version 6. The charts use nothing that version 5 lacks.
CHART = "application/vnd.vegalite.v5+json"
PART_II = "06"  # Its first chapter. The appendix, which sorts after it, is of that part too.
ORIGINS = {
    "computed": "computed in this build",
    "recorded": "recorded from an earlier run",
    "published": "published by the authors",
}
FOLD = "<!-- fold -->"  # Stands under a heading, where site/folds.py finds it.

_OPENING = re.compile(r"# (?P<title>.+)\n\n\*\*(?P<question>(?s:.+?))\*\*\n*")

_SOLUTION = {"code_prompt_show": "Show the solution", "code_prompt_hide": "Hide the solution"}


class Opening(NamedTuple):
    """A chapter's first cell."""

    title: str
    question: str
    rest: str


def opening(notebook: Notebook) -> Opening:
    text = "".join(notebook["cells"][0]["source"])
    found = _OPENING.match(text)
    if not found:
        raise ValueError("A chapter must open with its title and, in bold, its question.")
    return Opening(found["title"], found["question"], rest=text[found.end() :])


def tags(cell: Cell) -> list[str]:
    return cell["metadata"].get("tags", [])


def tagged(notebook: Notebook, tag: str) -> list[Cell]:
    return [cell for cell in notebook["cells"] if tag in tags(cell)]


def claim_anchor(name: str) -> str:
    """The tag, and the anchor, of a rule's claim. "growth, mt" has claim-growth-mt."""
    return "claim-" + re.sub(r"\W+", "-", name)


def anchors(cell: Cell) -> list[str]:
    """Its tags that a link can land on."""
    names = [tag.removeprefix("claim-") for tag in tags(cell) if tag.startswith("claim-")]
    claims = [claim_anchor(name) for name in names]
    return ["picture", *claims] if "picture" in tags(cell) else claims


def is_figure(shown: dict[str, Any]) -> bool:
    """Whether a cell's output is a table or a chart."""
    data = shown.get("data", {})
    return CHART in data or "<table" in "".join(data.get("text/html", ""))


def label(cell: Cell, scale: str = "standard") -> str:
    """HTML that says where the cell's figures come from, or nothing if no tag says so."""
    origins = [words for tag, words in ORIGINS.items() if tag in tags(cell)]
    if not origins:
        return ""
    lead = "Source" if len(origins) == 1 else "Sources"
    if scale != "standard":  # Another scale may compute what this one reads, or the reverse.
        lead += ", at the standard scale"
    return f'<p class="origin">{lead}: {"; ".join(origins)}.</p>'


def output(notebook: Notebook, tag: str, mime_type: str) -> Any:
    """The first output of this type from a cell with this tag, or None."""
    for cell in tagged(notebook, tag):
        for each in cell["outputs"]:
            if mime_type in each.get("data", {}):
                return each["data"][mime_type]
    return None


def answer(notebook: Notebook) -> str:
    """The first paragraph of what was found."""
    found = "".join(output(notebook, "answer", "text/markdown") or "")
    return found.strip().split("\n\n")[0]


def caveat(notebook: Notebook) -> str:
    """What must stand beside the answer, wherever that is repeated."""
    if notebook["metadata"].get("scale") == "quick":
        return "At the `quick` scale, which says nothing about the papers: "
    return ""


def chart(spec: dict[str, Any]) -> str:
    """A chart as the page holds it, where static/charts.js finds it."""
    # With "<" escaped, no text in the data can end the script element.
    text = json.dumps(spec, separators=(",", ":")).replace("<", "\\u003c")
    label = escape(spec.get("description", "A chart"))
    return (
        f'<div class="chart" role="figure" aria-label="{label}">'
        f'<script type="application/json">{text}</script></div>'
    )


def for_site(notebook: Notebook) -> Notebook:
    """With the answer under the question, its anchors and labels, and its folds marked."""
    notebook = copy.deepcopy(notebook)
    if text := answer(notebook):
        title, question, rest = opening(notebook)
        box = f":::{{admonition}} Answer\n:class: answer\n{caveat(notebook)}{text}\n:::"
        notebook["cells"][0]["source"] = f"# {title}\n\n**{question}**\n\n{box}\n\n{rest}"
    for cell in tagged(notebook, "check"):  # It could only say that the stub is not written.
        cell["metadata"]["tags"].append("remove-output")
    for cell in tagged(notebook, "solution"):
        cell["metadata"]["tags"].append("hide-cell")
        cell["metadata"]["mystnb"] = _SOLUTION
    for cell in tagged(notebook, "fold"):
        heading, _, rest = "".join(cell["source"]).partition("\n")
        if cell["cell_type"] != "markdown" or not heading.startswith("##"):
            raise ValueError(f"A cell with the tag `fold` must open with a heading: {heading}")
        cell["source"] = f"{heading}\n\n{FOLD}\n\n{rest}"
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            _mark(cell, notebook["metadata"].get("scale", "standard"))
    return notebook


def _mark(cell: Cell, scale: str) -> None:
    """Put its anchors and its label above its first table or chart."""
    marks = "".join(f'<span class="anchor" id="{escape(name)}"></span>' for name in anchors(cell))
    figures = [at for at, each in enumerate(cell["outputs"]) if is_figure(each)]
    if figures:
        marks += label(cell, scale)
    if marks:
        data = {"text/markdown": f"<div>{marks}</div>"}
        shown = {"output_type": "display_data", "data": data, "metadata": {}}
        cell["outputs"].insert(min(figures, default=0), shown)
