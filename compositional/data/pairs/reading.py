"""Read line-aligned text files in the authors' layout, and refuse those that cannot be used."""

import io
import re
from pathlib import Path
from typing import NamedTuple

from compositional.core.progress import say
from compositional.core.sheets import column, read_text
from compositional.data.grammar.folders import TAG
from compositional.errors import InputError

MAX_MEGABYTES = 200
MAX_LINES = 1_000_000
MAX_TOKENS = 1_024  # In a line. SLOG's longest has 601.
MAX_MISSING = 0.1  # The share of a file's targets that may be empty.
HEADINGS = {  # The files have no header, but a spreadsheet may have been given one.
    **dict.fromkeys(("source", "src", "sentence", "input"), "source"),
    **dict.fromkeys(("target", "tgt", "trg", "logicalform", "lf", "output"), "target"),
    **dict.fromkeys(("case", "type", "generalizationtype", "category"), "case"),
}


class Line(NamedTuple):
    number: int
    text: str


def entries(folder: Path) -> dict[str, Path]:
    """A folder's contents, by name in lower case."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    return {path.name.lower(): path for path in sorted(folder.iterdir())}


def aligned(first: Path, second: Path) -> list[tuple[Line, Line]]:
    """The two files' lines side by side, less headers and empty lines."""
    ones, others = read_lines(first), read_lines(second)
    if len(ones) == len(others) or _last(ones) == _last(others):
        missing = _missing(first, ones, second, others)
        ones = [line for line in ones if line.number not in missing]
    ones, others = ([line for line in lines if line.text] for lines in (ones, others))
    if len(ones) != len(others):
        raise InputError(
            f"{first} has {len(ones)} lines and {second.name} has {len(others)}, so they do not"
            " align. Each line of one must go with the same line of the other, with no header."
        )
    found = [pair for pair in zip(ones, others, strict=True) if not _headings(*pair)]
    if not found:
        raise InputError(f"{first} is empty.")
    return found


def _missing(first: Path, ones: list[Line], second: Path, others: list[Line]) -> set[int]:
    """The lines that are empty in the second file alone, if the files align in spite of them.

    Lines that have slipped leave a gap in the first file too, or end the two at different lines.
    """
    odd = [(a, b) for a, b in zip(ones, others, strict=False) if bool(a.text) != bool(b.text)]
    if not odd:
        return set()
    line, total = odd[0][0], sum(bool(one.text) for one in ones)
    slipped = _last(ones) != _last(others) or any(other.text for _, other in odd)
    if slipped or len(odd) > MAX_MISSING * total:
        empty, full = (second, first) if line.text else (first, second)
        raise InputError(
            f"{empty}, line {line.number}: it is empty, but that line of {full.name} is not, so the"
            " files do not align."
        )
    say(
        f"{second}: left out {len(odd)} of {total:,} sentences, whose lines here are empty. The"
        f" first is line {line.number}."
    )
    return {one.number for one, _ in odd}


def _headings(one: Line, other: Line) -> bool:
    return column(one.text, HEADINGS) == "source" and column(other.text, HEADINGS) == "target"


def tokens(path: Path, line: Line) -> str:
    """A line with single spaces, and without the authors' tag."""
    words = line.text.removesuffix(TAG).split()
    if not 0 < len(words) <= MAX_TOKENS:
        raise InputError(
            f"{path}, line {line.number}: it has {len(words)} tokens, and a line may have from 1"
            f" to {MAX_TOKENS:,}."
        )
    return " ".join(words)


def label_rows(path: Path, line: Line, sentence: Line) -> list[list[bool]]:
    """A row for the start token, each word and the end token. The tag's row is dropped."""
    rows = [row.replace(",", " ").split() for row in re.findall(r"\[([^]]*)\]", line.text)]
    if not rows or not rows[0] or any(set(row) - {"0", "1"} for row in rows):
        raise InputError(
            f"{path}, line {line.number}: expected a list of 0s and 1s for each token, such as"
            " [0, 1]."
        )
    expected = len(sentence.text.split()) + 2
    if len(rows) != expected:
        raise InputError(
            f"{path}, line {line.number}: it has {len(rows)} lists, but its sentence has"
            f" {expected} tokens, counting the start and the end, so they do not align."
        )
    if sentence.text.split()[-1] == TAG:
        del rows[-2]
    return [[value == "1" for value in row] for row in rows]


def _last(lines: list[Line]) -> int:
    return max((line.number for line in lines if line.text), default=0)


def read_lines(path: Path, strip: str | None = None) -> list[Line]:
    text = io.StringIO(read_text(path, MAX_MEGABYTES), newline=None).read()
    lines = text.removesuffix("\n").split("\n")
    if len(lines) > MAX_LINES:
        raise InputError(f"{path} has more than the limit of {MAX_LINES:,} lines.")
    return [Line(number, text.strip(strip)) for number, text in enumerate(lines, 1)]
