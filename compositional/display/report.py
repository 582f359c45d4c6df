"""The one-file reports of `diagnose` and `repair`. They need no network, and escape all text."""

import re
from typing import Any

import altair as alt
import pandas as pd
from jinja2 import Environment, PackageLoader
from markupsafe import Markup

from compositional.display import tables, theme
from compositional.display.charts import errors, lens, patching
from compositional.display.rich import Markdown

_templates = Environment(loader=PackageLoader(__package__), autoescape=True, trim_blocks=True)
_templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}

Section = tuple[str, str, Any]  # A heading, a paragraph, and a chart or a table.


def diagnosis(
    about: dict[str, Any],
    findings: list[str],
    *,
    gaps: pd.DataFrame,
    kinds: pd.DataFrame,
    ranks: pd.DataFrame,
    gains: pd.DataFrame,
    failures: pd.DataFrame,
    pictures: pd.DataFrame,
) -> str:
    patched = int(gains["n"].max()) if len(gains) else 0
    sections = [
        (
            "The gap, by pair of relations",
            "The share of composed prompts answered wrongly, among the n chains whose two hops are"
            " each answered rightly. The 95% interval resamples bridges, and is left out where"
            " there are too few.",
            tables.intervals(gaps.sort_values(["n", "estimate"], ascending=False), "gap, %"),
        ),
        (
            "Kinds of error",
            "The first rule that applies decides. Incomplete reasoning: the output names the"
            " bridge. Short-cut: it is what the model says with the first hop left out. Distortion:"
            " the bridge never reaches the lens's top k. Hasty answer: it does. The tables use"
            " k = 100.",
            errors.kinds(kinds),
        ),
        (
            "Where the bridge appears",
            "The logit lens reads each layer as if it were the last. A rival is an entity of"
            " the same type from another chain: a bridge that ranks no higher has not appeared.",
            lens.median_ranks(ranks),
        ),
        (
            "Where patches help",
            f"For {patched} failures, activations are copied in from the guide, the prompt that"
            " names the bridge. The own guide can also carry the answer. A sibling guide asks"
            " something else about the bridge, so it can carry only the bridge.",
            patching.mean_gains(gains),
        ),
    ]
    columns = ["token", "top", "bridge", "answer"]
    drawn = {chain: rows[columns].values.tolist() for chain, rows in pictures.groupby("chain")}
    example = {"position": 0, "token": "", "layer": 0, "top": "", "target": "", "rank": 1}
    return _page(
        "Diagnosis",
        sections,
        about=about,
        findings=findings,
        failures=failures.to_dict("records"),
        pictures=drawn,
        picture=_drawable(lens.picture(pd.DataFrame([example]), ["bridge", "answer"], columns=2)),
    )


def repair(
    about: dict[str, Any], findings: list[str], tests: pd.DataFrame, items: pd.DataFrame
) -> str:
    shown = tests[["test", "kind", "n", "mended", "broken", "before", "estimate", "low", "high"]]
    shown = shown.assign(before=(100 * shown["before"]).round(1))
    changes = {(0, 0): "still wrong", (0, 1): "mended", (1, 0): "broken", (1, 1): "kept"}
    pairs = zip(items["correct_before"], items["correct_after"], strict=True)
    prompts = items[["test", "kind", "prompt", "answer", "output_before", "output_after"]]
    prompts = prompts.assign(result=[changes[pair] for pair in pairs])
    sections = [
        (
            "The tests",
            "Correction asks the edited prompts, and paraphrase asks them in a wording that the"
            " edit never saw. Generalization asks something else about the same bridge, which an"
            " edit that only planted the answer would not help. Specificity asks prompts that"
            " were not edited. The 95% intervals resample bridges, and are left out where there"
            " are too few.",
            tables.intervals(shown.rename(columns={"before": "before, %"}), "after, %"),
        ),
        (
            "Every prompt",
            'Type "broken" to see what the edit cost.',
            tables.searchable(prompts.rename(columns=lambda name: name.replace("_", " "))),
        ),
    ]
    return _page("Repair", sections if len(items) else [], about=about, findings=findings)


def _page(title: str, sections: list[Section], picture: Any = None, **content: Any) -> str:
    # No text inside a script element may end it.
    vega = re.sub(r"<(?=/script|!--)", r"\\x3c", theme.vega()) if picture else ""
    return _templates.get_template("report.html").render(
        title=title,
        sections=[(heading, text, _drawable(part)) for heading, text, part in sections],
        picture=picture,
        vega=Markup(vega),
        **content,
    )


def _drawable(part: Any) -> Any:
    if isinstance(part, alt.TopLevelMixin):
        return part.to_dict() | theme.look()
    return "There are no items to draw." if isinstance(part, Markdown) else part
