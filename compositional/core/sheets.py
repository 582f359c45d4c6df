"""Read tables as people save them: with any separator, any spelling of a heading, and a title."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from compositional.errors import InputError

TITLE_LINES = 50  # The header may be on any of these.


class Header(NamedTuple):
    line: int  # Counted from 0.
    separator: str
    columns: list[str]


def read_bytes(path: Path, megabytes: int) -> bytes:
    """A file of at most that size. It may be a pipe."""
    try:
        with path.open("rb") as file:
            content = file.read(megabytes * 10**6 + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    if len(content) > megabytes * 10**6:
        raise InputError(f"{path} is larger than the limit of {megabytes} MB.")
    return content


def read_text(path: Path, megabytes: int) -> str:
    return decode(path, read_bytes(path, megabytes))


def decode(path: Path, content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f'{path}, line {line}: it is not UTF-8 text. Save it as "CSV UTF-8", or as UTF-8.'
        ) from None


def lines_of(path: Path, content: bytes) -> Iterator[str]:
    """One at a time: with one emoji in it, a whole text takes four bytes for every letter."""
    try:
        yield from io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig")
    except UnicodeDecodeError:
        decode(path, content)  # Its refusal names the line.


def column(heading: str, meanings: Mapping[str, str]) -> str:
    """What a heading means, or "". `meanings` is keyed by headings' letters, in lower case."""
    return meanings.get(re.sub(r"[\W_]", "", heading[:100].casefold()), "")


def cells(line: str, separator: str) -> list[str]:
    # csv refuses a very long cell. Cut short, it is left for the caller to refuse, with its line.
    [row] = csv.reader([line[: csv.field_size_limit()]], delimiter=separator)
    return [cell.strip() for cell in row]


def possible_headers(lines: Iterable[str], separators: str = ",;\t") -> list[Header]:
    """Each of the first lines, parted by each separator."""
    top = list(islice(lines, TITLE_LINES)) or [""]
    return [Header(at, m, cells(line, m)) for at, line in enumerate(top) for m in separators]


def find_header(
    lines: Sequence[str],
    meanings: Mapping[str, str],
    required: Collection[str],
    separators: str = ",;\t",
) -> Header:
    """The line and the separator that name the most required columns, and what each cell means.

    A tie goes to the separator that parts the most lines into as many cells as there are columns.
    """
    readings = [
        header._replace(columns=[column(cell, meanings) for cell in header.columns])
        for header in possible_headers(lines, separators)
    ]
    width = len(set(meanings.values()))
    fits = Counter(header.separator for header in readings if len(header.columns) == width)
    return max(readings, key=lambda h: (len({*h.columns} & {*required}), fits[h.separator]))
