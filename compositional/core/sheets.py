"""The one reader of separated text, for files of chains, saved diagnoses and the COGS format.

It takes tables as people save them: with any separator, any spelling of a heading, and a title.
`find_header` gives the header's line and the separator, and `read_rows` gives the cells.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from compositional.errors import InputError

TITLE_LINES = 50  # The header may be on any of these.


class Header(NamedTuple):
    lines_above: int
    separator: str
    cells: list[str]


class Row(NamedTuple):
    number: int  # Of its first line, counted from 1.
    cells: list[str]
    lines: tuple[str, ...] = ()  # As they were written. A quoted cell may run over several.
    fault: str = ""  # Why it could not be split into cells.

    @property
    def is_blank(self) -> bool:
        return not self.fault and not any(map(str.strip, self.cells))

    def named(self, positions: Mapping[str, int]) -> dict[str, str]:
        """The cells at these positions, by name. A row that is too short gives ""."""
        width = len(self.cells)
        return {name: self.cells[at] if at < width else "" for name, at in positions.items()}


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
    letters = re.sub(r"[\W_]", "", heading[:100].casefold())
    return meanings.get(letters, "")


def find_header(
    lines: Iterable[str],
    score: Callable[[list[str]], Any],
    *,
    separators: str = ",;\t",
    usual_width: int | None = None,
) -> Header:
    """Of each of the first lines, split at each separator, the one whose cells score highest.

    A tie goes to the separator that splits the most lines into `usual_width` cells, and then to
    the earliest line. So a file with no header still has its separator found.
    """
    top = list(islice(lines, TITLE_LINES)) or [""]
    candidates = [
        Header(lines_above, separator, _split_line(line, separator))
        for lines_above, line in enumerate(top)
        for separator in separators
    ]
    usual = Counter(header.separator for header in candidates if len(header.cells) == usual_width)
    return max(candidates, key=lambda header: (score(header.cells), usual[header.separator]))


def read_rows(
    lines: Iterable[str], separator: str, *, skip: int = 0, multiline: bool = True
) -> Iterator[Row]:
    """The rows from the header on, which has `skip` lines above it.

    If `multiline`, a quoted cell may run over several lines, and a row whose quotes do not pair up
    has a fault. Otherwise each line is a row, its cells are stripped, and no quote is a fault.
    """
    lines = islice(lines, skip, None)
    if not multiline:
        for number, line in enumerate(lines, skip + 1):
            yield Row(number, _split_line(line, separator), (line,))
        return

    consumed: list[str] = []  # The lines of the row that is being read.

    def recorded_lines() -> Iterator[str]:
        for line in lines:
            consumed.append(line)
            yield line

    reader = csv.reader(recorded_lines(), delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        is_header = reader.line_num == 0
        number = skip + reader.line_num + 1
        consumed.clear()
        cells, fault = [], ""
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if "limit" in str(error):
                fault = "a cell is too long"
            elif separator == "\t" and len(consumed) == 1 and not is_header:
                cells = consumed[0].rstrip("\n").split("\t")  # Most tabbed files are never quoted.
            else:
                fault = "its quotes do not pair up"
        yield Row(number, cells, tuple(consumed), fault)


def _split_line(line: str, separator: str) -> list[str]:
    # csv refuses a very long cell. Cut short, it is left for the caller to refuse, with its line.
    [cells] = csv.reader([line[: csv.field_size_limit()]], delimiter=separator)
    return [cell.strip() for cell in cells]
