"""Read tables as people save them: with any separator, any spelling of a heading, and a title."""

import csv
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from compositional.errors import InputError

TITLE_LINES = 50  # The header may be on any of these.


class Header(NamedTuple):
    """The likeliest one. In a file that has none, it names no column."""

    line: int  # Counted from 0.
    separator: str
    columns: list[str]  # What each cell means, or "".


def read_text(path: Path, megabytes: int) -> str:
    """A UTF-8 file of at most that size. It may be a pipe."""
    try:
        with path.open("rb") as file:
            content = file.read(megabytes * 10**6 + 1)
        if len(content) > megabytes * 10**6:
            raise InputError(f"{path} is larger than the limit of {megabytes} MB.")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f'{path}, line {line}: it is not UTF-8 text. Save it as "CSV UTF-8", or as UTF-8.'
        ) from None


def column(heading: str, meanings: Mapping[str, str]) -> str:
    """What a heading means, or "". `meanings` is keyed by headings' letters, in lower case."""
    return meanings.get(re.sub(r"[\W_]", "", heading[:100].casefold()), "")


def cells(line: str, separator: str) -> list[str]:
    # csv refuses a very long cell. Cut short, it is left for the caller to refuse, with its line.
    [row] = csv.reader([line[: csv.field_size_limit()]], delimiter=separator)
    return [cell.strip() for cell in row]


def find_header(
    lines: Sequence[str],
    meanings: Mapping[str, str],
    required: Collection[str],
    separators: str = ",;\t",
) -> Header:
    """The line and the separator that name the most required columns.

    A tie goes to the separator that parts the most lines into as many cells as there are columns.
    """
    top, width = lines[:TITLE_LINES] or [""], len(set(meanings.values()))
    rows = {mark: [cells(line, mark) for line in top] for mark in separators}
    fits = {mark: sum(len(row) == width for row in rows[mark]) for mark in separators}
    readings = [
        Header(at, mark, [column(cell, meanings) for cell in rows[mark][at]])
        for at in range(len(top))
        for mark in separators
    ]
    return max(readings, key=lambda h: (len({*h.columns} & {*required}), fits[h.separator]))
