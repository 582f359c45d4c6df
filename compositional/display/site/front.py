"""The front page's directive, which repeats what each executed chapter found."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from docutils import nodes
from sphinx.util.docutils import SphinxDirective

from compositional.display import chapters


class Finding(NamedTuple):
    """What one chapter found."""

    path: Path
    name: str  # As it stands in a sentence: "chapter 2".
    answer: str  # Markdown, on one line.
    chart: Any  # The spec of its deciding chart, or None.


def finding(book: Path, number: str) -> Finding:
    """Of the chapter whose file starts with a number such as "06", or a word such as "world"."""
    [path] = [path for path in book.glob("*.ipynb") if path.stem.split("_")[0] == number]
    notebook = json.loads(path.read_text(encoding="utf-8"))
    answer = chapters.caveat(notebook) + chapters.answer(notebook)
    title = chapters.opening(notebook).title
    return Finding(
        path,
        name=f"chapter {int(number)}" if number.isdigit() else f"“{title}”",
        answer=re.sub(r"[ \n]+", " ", answer),
        chart=chapters.output(notebook, "picture", chapters.CHART),
    )


class Findings(SphinxDirective):
    """A list of answers, each with a link to its chart. Its argument is the chapters' numbers."""

    required_arguments = 1
    final_argument_whitespace = True

    def run(self) -> list[nodes.Node]:
        book = Path(self.env.doc2path(self.env.docname)).parent
        items = []
        for number in self.arguments[0].split():
            found = finding(book, number)
            self.env.note_dependency(str(found.path))
            items.append(f"- {found.answer} See [{found.name}]({found.path.name}#picture).")
        return self.parse_text_to_nodes("\n".join(items))
