"""The book's Sphinx plug-in. myst-nb loads it for every project, so it imports no Altair."""

import json
import re
from pathlib import Path
from typing import Any, ClassVar

from docutils import nodes

from compositional.display import chapters
from compositional.display.site import folds, front, notebooks


class ChartPlugin:
    """Writes a chart's spec into the page, where static/charts.js finds it."""

    mime_priority_overrides: ClassVar[list[tuple[str, str, int]]] = []

    @staticmethod
    def handle_mime(renderer: Any, data: Any, inline: bool) -> list[nodes.Element] | None:
        if data.mime_type != chapters.CHART:
            return None
        return [nodes.raw(text=chapters.chart(data.content), format="html")]


def setup(app: Any) -> dict[str, bool]:
    # Set here, so that other projects in this environment keep their pictures.
    ChartPlugin.mime_priority_overrides = [("html", chapters.CHART, 1)]
    app.connect("builder-inited", _add_assets)
    app.connect("source-read", _arrange)
    app.connect("doctree-read", _declare_anchors)
    app.connect("doctree-read", _mark_diagrams)
    app.connect("doctree-resolved", folds.close)
    app.connect("html-page-context", _choose_scripts, priority=900)
    app.connect("html-page-context", notebooks.offer)
    app.connect("build-finished", notebooks.build_wheel)
    app.add_directive("findings", front.Findings)
    app.add_css_file("book.css")
    app.add_css_file("charts.css")
    app.add_js_file("book.js", loading_method="defer")
    return {"parallel_read_safe": True}


def _arrange(app: Any, page: str, source: list[str]) -> None:
    if str(app.env.doc2path(page)).endswith(".ipynb"):
        source[0] = json.dumps(chapters.for_site(json.loads(source[0])))


def _declare_anchors(app: Any, doctree: nodes.document) -> None:
    """Let MyST resolve a link from another page, such as [the chart](02_lens.ipynb#picture)."""
    slugs = app.env.metadata[app.env.docname].setdefault("myst_slugs", {})
    for html in doctree.findall(nodes.raw):
        for name in re.findall(r'<span class="anchor" id="([^"]+)"', html.astext()):
            slugs[name] = (html.line, name, name)


def _mark_diagrams(app: Any, doctree: nodes.document) -> None:
    for image in doctree.findall(nodes.image):
        if Path(image["uri"]).parent.name == "diagrams":
            image["classes"] += ["diagram", "dark-light"]  # The theme then leaves its colours.


def _add_assets(app: Any) -> None:
    from compositional.display.theme import vega

    app.config.html_static_path.append(str(Path(__file__).parent / "static"))
    static = Path(app.outdir) / "_static"
    static.mkdir(parents=True, exist_ok=True)
    (static / "vega.js").write_text(vega(), encoding="utf-8")


def _choose_scripts(app: Any, page: str, template: str, context: Any, doctree: Any) -> None:
    if 'class="chart"' in context.get("body", ""):
        for name in ("vega.js", "fit.js", "charts.js"):
            app.add_js_file(name, loading_method="defer")
    # The book has no live code, and sphinx-thebe declares its constants twice: a console error.
    context["script_files"][:] = [
        script
        for script in context["script_files"]
        if "thebe" not in f"{script.filename}{script.attributes.get('body')}"
    ]
