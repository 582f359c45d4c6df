"""One look for every chart, and a way to show charts that needs no network."""

import functools
from base64 import b64encode
from typing import Any

import altair as alt
import vl_convert
from altair.utils import update_nested

from compositional.display.chapters import CHART

# Okabe and Ito's colours, which stay distinct with any kind of colour blindness.
BLUE, ORANGE, GREEN, PURPLE, GREY = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#8C8C8C"
VERMILION = "#D55E00"


def enable() -> None:
    """Make Altair use the book's theme and renderer."""
    alt.theme.register("compositional", enable=True)(look)
    alt.renderers.register("compositional", _render)
    alt.renderers.enable("compositional")


def look() -> Any:
    return {
        "config": {
            "background": "white",
            "view": {"stroke": "#dddddd"},
            "range": {"category": [BLUE, ORANGE, GREEN, PURPLE, GREY]},
            "axis": {
                "gridColor": "#eeeeee",
                "labelFontSize": 11,
                "labelLimit": 220,
                "titleFontWeight": "normal",
            },
            "header": {"labelFontSize": 12, "labelFontWeight": "bold", "title": None},
            "legend": {
                "orient": "top",
                "symbolOpacity": 1,
                "title": None,
                "labelFontSize": 12,
                "labelLimit": 320,
            },
            "title": {"anchor": "start", "fontSize": 14},
        }
    }


@functools.cache
def vega() -> str:
    """The script that draws charts. Outside a function, its `_` would replace Sphinx's."""
    bundle = vl_convert.javascript_bundle()  # type: ignore[call-arg]  # Its stub lacks the default.
    return f"(function () {{\n{bundle}\n}})();"


def bundle(chart: alt.TopLevelMixin) -> Any:
    """A chart as a notebook shows it, whichever theme and renderer the user has chosen."""
    return _render(styled(chart))


def picture(chart: alt.TopLevelMixin, extension: str) -> bytes:
    """A chart as an svg, pdf or png file."""
    spec = styled(chart)
    if extension == "svg":
        return vl_convert.vegalite_to_svg(spec, allowed_base_urls=[]).encode()
    if extension == "pdf":
        return vl_convert.vegalite_to_pdf(spec, allowed_base_urls=[])
    return vl_convert.vegalite_to_png(spec, ppi=300, allowed_base_urls=[])


def styled(chart: alt.TopLevelMixin) -> dict[str, Any]:
    """The spec in the book's theme, whichever the user has chosen. Its own `config` wins."""
    own = {} if chart.config is alt.Undefined else chart.config.to_dict()
    return chart.to_dict() | {"config": update_nested(look()["config"], own)}


def _render(spec: dict[str, Any], **_: Any) -> Any:
    """The spec for the site and JupyterLab, and a picture for viewers that run no script."""
    png = b64encode(vl_convert.vegalite_to_png(spec)).decode()
    return {CHART: spec, "image/png": png, "text/plain": spec.get("description", "A chart")}
