"""What every report is made of: a page of sections, with charts and tables that fit a phone."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd
from jinja2 import ChoiceLoader, Environment, PackageLoader
from markupsafe import Markup, escape

from compositional.core.formatting import points
from compositional.display import theme

_folders = [PackageLoader("compositional.display", name) for name in ("templates", "static")]
_templates = Environment(loader=ChoiceLoader(_folders), autoescape=True, trim_blocks=True)
_templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
macros: Any = _templates.get_template("parts.html").module

LONG_WORD = 17  # Characters. A table may break such a word, and keeps every shorter one whole.


class Section(NamedTuple):
    heading: str
    text: str
    content: Any = ""  # Text, or HTML from the functions below.


def page(
    title: str,
    *,
    subject: str,
    findings: Sequence[str],
    sections: Sequence[Section],
    shared: Mapping[str, Any] | None = None,
) -> str:
    """`shared` has the charts that many entries draw, each with its own data."""
    # No text inside a script element may end it.
    vega = re.sub(r"<(?=/script|!--)", r"\\x3c", theme.vega())
    return _templates.get_template("report.html").render(
        title=title,
        subject=subject,
        findings=findings,
        sections=sections,
        shared={name: theme.styled(each) for name, each in (shared or {}).items()},
        vega=Markup(vega),
    )


def chart(drawn: Any) -> Markup:
    """Nothing, for None: a chart that could not be drawn."""
    return Markup() if drawn is None else macros.chart(theme.styled(drawn))


def table(columns: pd.DataFrame | Mapping[str, Any]) -> Markup:
    """On a phone, one of over three columns becomes a card for each row."""
    rows = pd.DataFrame(columns)
    cells = [[_cell(value) for value in row] for row in rows.astype(object).values]
    return macros.table(list(rows.columns), cells)


def _cell(value: Any) -> tuple[Any, bool]:
    """Its content, and whether it has a long word. A path breaks first at a slash."""
    if all(len(word) < LONG_WORD for word in str(value).split()):
        return value, False
    return Markup(re.sub(r"(?<=\w)/(?=\w)", "/<wbr>", escape(value))), True


def intervals(
    rows: pd.DataFrame,
    columns: Sequence[str] = ("estimate", "low", "high"),
    *,
    signed: bool = False,
) -> list[str]:
    """Each row's estimate in points, with its interval if it has one."""
    found = []
    for estimate, low, high in rows[list(columns)].values:
        text = "" if pd.isna(estimate) else points(estimate, signed)
        if not pd.isna(low):
            text += f" [{points(low, signed)},\xa0{points(high, signed)}]"
        found.append(text)
    return found


def outputs(texts: pd.Series) -> pd.Series:
    return texts.replace("", "(nothing)")


def skipped(about: dict[str, Any]) -> list[Section]:
    """A section on the analyses that were skipped, if there were any."""
    if not about["left_out"]:
        return []
    text = "These analyses lacked what they need. The rest ran."
    return [Section("What was skipped", text, macros.bullets(about["left_out"]))]


def how_asked(about: dict[str, Any]) -> Section:
    text = "Each prompt is answered greedily, with nothing before it."
    if about["opening"]:
        text = (
            "Each prompt follows this opening, and is answered greedily. With another, the answers"
            " may differ."
        )
        if not about["demonstrations"]:  # The opening is then a chat template's.
            text += " But a prompt that ends in a question mark is itself the user's whole turn."
    if about["demonstrations"] and about["demonstrations_from"] == "rows":
        text = (
            "Each prompt follows up to three other rows, of its own relations where there are"
            " enough, and is answered greedily. No row is shown before a chain whose bridge or"
            " answer it holds. This is one such opening."
        )
    return Section("How it was asked", text, macros.how_asked(about))
