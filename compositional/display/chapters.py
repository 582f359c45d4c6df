"""What a chapter's tagged cells mean, and the copies of it that the site shows and offers.

A chapter, like the appendix, opens with its title and, in bold, its question. Its cells may have
these tags:

    answer     Its Markdown says what was found. The first paragraph stands alone.
    picture    Its chart stands for the chapter on the front page.
    summary    Its HTML, every claim's verdict, is on the front page too.
    check      It tries an exercise's stub.
    solution   It solves the exercise, and is folded.
"""

import copy
import json
import re
from html import escape
from typing import Any, NamedTuple

Notebook = dict[str, Any]  # As its file holds it.

# JupyterLab has no renderer for version 6. The charts use nothing that version 5 lacks.
CHART = "application/vnd.vegalite.v5+json"
PART_II = "06"  # Its first chapter. The appendix, which sorts after it, is of that part too.

_OPENING = re.compile(r"# (?P<title>.+)\n\n\*\*(?P<question>(?s:.+?))\*\*\n*")
_LOCAL_LINK = re.compile(r"\[([^][]+)\]\((?!https?:)[^()\s]*(?:\.md|\.ipynb|#)[^()\s]*\)")
_TERM = re.compile(r"\{term\}`([^`<]+?)(?:\s*<[^`>]+>)?`")  # {term}`gap`, {term}`gaps <gap>`
_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}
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


def tagged(notebook: Notebook, tag: str) -> list[dict[str, Any]]:
    return [cell for cell in notebook["cells"] if tag in cell["metadata"].get("tags", [])]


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
    return without_terms(found.strip().split("\n\n")[0])


def without_terms(text: str) -> str:
    """Markdown with each link to the glossary as its plain words, which only Sphinx could link."""
    return _TERM.sub(r"\1", text)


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
    """With the answer under the question, and each solution folded."""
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
    return notebook


def standalone(notebook: Notebook, requirement: str) -> Notebook:
    """Unrun, with a first cell that installs the package, and with links that need no clone."""
    notebook = copy.deepcopy(notebook)
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            cell.update(outputs=[], execution_count=None)
        else:
            cell["source"] = without_terms(_LOCAL_LINK.sub(r"\1", "".join(cell["source"])))
    for cell in tagged(notebook, "solution"):  # Colab folds a cell that has a title.
        cell["metadata"]["cellView"] = "form"
        cell["source"] = "# @title Solution\n" + "".join(cell["source"])
    install: dict[str, Any] = {
        "cell_type": "code",
        "id": "install",
        "metadata": {},
        "source": f'# The version that built this chapter.\n%pip install --quiet "{requirement}"',
        "outputs": [],
        "execution_count": None,
    }
    notebook["cells"].insert(1, install)
    notebook["metadata"] = {"kernelspec": _KERNEL}
    return notebook
