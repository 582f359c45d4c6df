"""The rows under a table's header, from separated text or from a workbook."""

import datetime
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from compositional.core import sheets, workbooks
from compositional.data.chains import layouts
from compositional.data.chains.layouts import OWN
from compositional.errors import InputError


class Row(NamedTuple):
    place: str
    record: Any  # Or the error that reading it gave.
    doubt: str = ""  # What may have been misread.


class _Header:
    def __init__(self, cells: list[str], labelled: bool, where: str, hint: str = "") -> None:
        self.heading = layouts.checked_heading(cells, labelled, where, hint)
        self.names = [f or cell.strip() for f, cell in zip(self.heading.fields, cells, strict=True)]
        self.needs, self._labelled = self.heading.needs(), labelled
        # A public set has scores of other columns. Among a user's, some may be misnamed.
        own, fields = self.heading.layout is OWN, self.heading.fields
        self._kept = {name: at for at, name in enumerate(self.names) if own or fields[at]}
        self._words = re.findall(r"[a-z\d]+", " ".join(self.heading.layout.marks).lower())

    def recurs_in(self, cells: list[str]) -> bool:
        """Joined files have a header each. A search for its words rules out most rows quickly."""
        text = "".join(cells).lower()
        if not all(word in text for word in self._words):
            return False
        return not layouts.heading(cells).lacks(self._labelled)

    def record(self, cells: list[str]) -> dict[str, str]:
        return {name: cells[at] if at < len(cells) else "" for name, at in self._kept.items()}


def _fit(cells: Iterable[str], labelled: bool) -> tuple[bool, int]:
    """Highest for a whole header, and otherwise for the line that comes nearest to one."""
    found = layouts.heading(cells)
    return (False, found.evidence) if found.lacks(labelled) else (True, 0)


def from_text(path: Path, content: bytes, labelled: bool) -> Iterator[Row]:
    top = sheets.find_header(sheets.lines_of(path, content), lambda cells: _fit(cells, labelled))
    hint = ", parted by commas, semicolons or tabs"
    layouts.checked_heading(top.cells, labelled, f"{path}, line {top.lines_above + 1}", hint)
    header = None
    for row in sheets.read_rows(
        sheets.lines_of(path, content), top.separator, skip=top.lines_above
    ):
        place = f"line {row.number}"
        if row.fault:
            if header is None:
                raise InputError(f"{path}, {place}: {row.fault}.")
            yield Row(place, ValueError(row.fault))
        elif header is None or header.recurs_in(row.cells):
            header = _Header(row.cells, labelled, f"{path}, {place}")
        elif not row.is_blank:
            yield _row(place, row.cells, list(row.lines), top.separator, header)


def _row(place: str, cells: list[str], lines: list[str], separator: str, header: _Header) -> Row:
    width, own = len(header.names), header.heading.layout is OWN
    broken = [cell for cell in cells if "\n" in cell and separator in cell] if lines[1:] else []
    if own and any(cell.count("{}") > 1 for cell in broken):
        return Row(place, ValueError("its quotes do not pair up, and take in the next rows"))
    # In a row that is too long, text in a last, optional column may belong to the one before.
    spills = len(cells) > width and header.names[-1] not in header.needs
    if any(map(str.strip, cells[width - spills :])):
        advice = f"Put quotes around a {separator!r} in a cell"
        return Row(place, ValueError(f"it has more cells than the header. {advice}"))
    if any(cell.count(separator) >= width - 1 for cell in broken):  # Or it is a long prompt.
        doubt = "a cell runs over several lines. Check that its quotes do not take in the next row"
    else:
        doubt = _parted_name(lines[0].rstrip("\n"), header) if own and separator == "," else ""
    return Row(place, header.record(cells), doubt)


def _parted_name(line: str, header: _Header) -> str:
    """An optional column can take the end of "1,300" or "Washington, D.C.", and hide the slip."""
    cells = line.split(",") if '"' not in line else []
    for (name, cell), (following, rest) in pairwise(zip(header.names, cells, strict=False)):
        if name in header.needs and following not in header.needs:
            number = re.fullmatch(r"\D?\d{1,3},\d{3}(?!\d).*", f"{cell},{rest}")
            if number or [each for each in cells if re.match(r" \S", each)] == [rest]:
                return f"its {name} may hold an unquoted comma. If so, put quotes around it"
    return ""


def from_workbook(path: Path, content: bytes, labelled: bool, megabytes: int) -> Iterator[Row]:
    where, above, rows = _sheet(path, content, labelled, megabytes)
    header = None
    for number, values in enumerate(rows, above + 1):
        cells = [value if type(value) is str else workbooks.text(value) for value in values]
        if header is None or header.recurs_in(cells):
            header = _Header(cells, labelled, f"{where}, row {number}")
        elif any(map(str.strip, cells)):
            used = zip(header.heading.fields, values, strict=True)
            dates = [name for name, value in used if name and isinstance(value, datetime.date)]
            doubt = (
                f"its {dates[0]} is kept as a date, and is read in the form 17 July 2004. To keep"
                " what was typed, format the column as text"
                if dates
                else ""
            )
            yield Row(f"row {number}", header.record(cells), doubt)


def _sheet(
    path: Path, content: bytes, labelled: bool, megabytes: int
) -> tuple[str, int, Iterator[list]]:
    """The one sheet that has a header, how many rows are above that, and the rows from there on."""
    found = {}
    for name, rows in workbooks.sheets_of(path, content, megabytes):
        top = list(islice(rows, sheets.TITLE_LINES))
        fits = [_fit(map(workbooks.text, row), labelled) for row in top]
        above = fits.index(max(fits))
        found[name] = (fits[above], above, chain(top[above:], rows))
    if not found:
        raise InputError(f"{path} has no sheet with anything in it.")
    if len(whole := [name for name, (fit, *_) in found.items() if fit[0]]) > 1:
        raise InputError(
            f"{path} has chains on several sheets: {', '.join(map(repr, whole))}. Join them, or"
            " hide all but one."
        )
    name = max(found, key=lambda name: found[name][0])
    return (f"{path}, sheet {name!r}", *found[name][1:])
