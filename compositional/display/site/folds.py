"""Sections that stay closed until the reader, or a link, opens them."""

from typing import Any

from docutils import nodes

from compositional.display.chapters import FOLD


def close(app: Any, doctree: nodes.document, page: str) -> None:
    """Wrap each marked section in <details>, with its heading as the summary.

    This waits until the page is written, since the table of contents takes a section's first
    child for its heading.
    """
    for mark in list(doctree.findall(nodes.raw)):
        if mark.astext().strip() == FOLD:
            section = mark.parent
            mark.replace_self(_html("</summary>"))
            section.insert(0, _html('<details class="fold"><summary>'))
            section.append(_html("</details>"))


def _html(text: str) -> nodes.raw:
    return nodes.raw(text=text, format="html")
