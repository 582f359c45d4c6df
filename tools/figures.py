"""What a cell showed, reduced to its figures, and where two such outputs differ."""

import html
import itertools
import json
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from compositional.display.chapters import CHART

_NUMBER = re.compile(r"([-+]?\d+(?:,\d{3})*(?:\.\d+)?(?:e-\d+)?)")
_HASH = re.compile(r"data-[0-9a-f]{32}")  # Altair names a data set by its content.
# A name holds no "on" and no line break, so that a result which stands before it is compared.
_PROCESSOR = r"(?:(?!\bon )[^,<>|\n])*CPU \([^)]*\), \w+, torch [\w.+]*\w"
# It names the machine that runs the check: in a sentence, or as a whole cell of a table.
_HARDWARE = re.compile(rf"(?<=\bon ){_PROCESSOR}|(?:^|(?<=[|>])){_PROCESSOR}(?= ?\||</td>)")


class Difference(NamedTuple):
    where: str
    new: Any
    old: Any
    size: float = float("inf")  # Of a number, as a share. One in a text is taken to be in points.

    def __str__(self) -> str:
        return f"{self.where}: {self.new!r}, and the stored {self.old!r}"


def shown(outputs: list[Any]) -> list[Any]:
    """Each output's content. Progress is left out, and so is a picture, which its spec draws."""
    found: list[Any] = []
    for output in outputs:
        if "data" in output:
            found.append(_without_picture(output["data"]))
        elif output.get("name") == "stdout":  # It comes in pieces, which depend on the timing.
            begun = found.pop() if found and isinstance(found[-1], str) else ""
            found.append(begun + output["text"])
    return found


def figures(outputs: list[Any]) -> list[Any]:
    """Less still: a chart's data by column, and the words and numbers of anything else."""
    found: list[Any] = []
    for content in shown(outputs):
        if not isinstance(content, dict):
            found.append(content)
            continue
        # A glued output has a prefix before its type.
        by_type = {
            key.removeprefix("application/papermill.record/"): v for key, v in content.items()
        }
        if spec := by_type.get(CHART):
            found += map(_columns, spec["datasets"])
        elif page := by_type.get("text/html"):
            words = html.unescape(re.sub(r"<[^>]*>", " ", page.replace("</td>", "|")))
            found.append(" ".join(words.split()))
        else:
            found.append(by_type.get("text/markdown", by_type["text/plain"]))
    return [_HARDWARE.sub("", each) if isinstance(each, str) else each for each in found]


def differences(new: Any, old: Any, where: str = "") -> Iterator[Difference]:
    """Rounding is forgiven: one in a decimal's last place, and a little in a deep rank."""
    if isinstance(new, dict) and isinstance(old, dict):
        if new.keys() != old.keys():
            yield Difference(f"{where}, its keys", sorted(new), sorted(old))
        for key in [key for key in new if key in old]:
            yield from differences(new[key], old[key], f"{where}/{key}")
    elif isinstance(new, list) and isinstance(old, list):
        if len(new) != len(old):
            yield Difference(f"{where}, its length", len(new), len(old))
        for index, (a, b) in enumerate(zip(new, old, strict=False)):
            yield from differences(a, b, f"{where}/{index}")
    elif isinstance(new, str) and isinstance(old, str):
        yield from _in_text(new, old, where)
    elif {type(new), type(old)} <= {int, float}:
        # Charts round their data to four places.
        slack = _places(old) if "/rank" in where else 2.5e-4
        if "/r2" in where:  # One of the probes is trained, which magnifies rounding.
            slack = 0.01
        if not abs(new - old) <= slack:
            yield Difference(where, new, old, abs(new - old))
    elif new != old:
        yield Difference(where, new, old)


def _places(rank: float) -> float:
    """How far a rank may move. Deep in the vocabulary, tokens are nearly tied."""
    return 0 if rank < 10 else max(1, rank / 200)


def _in_text(new: str, old: str, where: str) -> Iterator[Difference]:
    parts = (_NUMBER.split(_HARDWARE.sub("", _HASH.sub("", each))) for each in (new, old))
    before = ""
    for index, (a, b) in enumerate(itertools.zip_longest(*parts, fillvalue="")):
        if a != b and not (index % 2 and a and b):
            start = max(len(os.path.commonprefix([a, b])) - 30, 0)  # noqa: RUF071
            yield Difference(where, a[start : start + 80], b[start : start + 80])
            return
        if a != b:
            x, y = (float(each.replace(",", "")) for each in (a, b))
            slack = 1.5 * 10.0 ** -len(b.partition(".")[2]) if "." in b else 0
            if before.endswith(("rank is ", "rival's ")):
                slack = _places(y)
            if (
                "e" in b
            ):  # What is left after an erasure is rounding error, and only its size counts.
                slack = 9 * min(x, y)
            if abs(x - y) > slack:
                yield Difference(f"{where}, after {before[-30:]!r}", a, b, abs(x - y) / 100)
        before = b


def _without_picture(content: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in content.items() if not key.endswith("image/png")}
    return {key: _in_order(value) if key.endswith(CHART) else value for key, value in kept.items()}


def _in_order(spec: dict[str, Any]) -> dict[str, Any]:
    """A saved notebook sorts the data sets by name, so they are matched by where they are used."""
    sets, rest = spec["datasets"], {key: value for key, value in spec.items() if key != "datasets"}
    uses = json.dumps(rest, sort_keys=True)
    return rest | {"datasets": [sets[name] for name in sorted(sets, key=uses.find)]}


def _columns(rows: list[dict[str, Any]]) -> dict[str, list[Any]]:
    """The lens's top token is left out: in early layers, many are nearly tied for it."""
    names = sorted({name for row in rows for name in row} - {"top"})
    return {name: [row.get(name) for row in rows] for name in names}
