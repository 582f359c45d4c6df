"""A file of chains as rows: from JSON, JSON Lines, separated text or a workbook."""

import codecs
import datetime
import io
import json
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from compositional.core import sheets
from compositional.data.chains import layouts
from compositional.errors import InputError

_ZIP, _OLE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"  # The second holds .xls, or a locked .xlsx.


class Row(NamedTuple):
    place: str  # As a message names it: "line 7", "row 7" or "case 7".
    record: Any = None  # By heading, what it holds.
    fault: str = ""  # Why it has no record.
    warning: str = ""  # What may have been misread.


def rows_of(path: Path, content: bytes, *, labelled: bool, megabytes: int) -> Iterable[Row]:
    """The content decides the format. `megabytes` limits what a workbook unpacks to."""
    if is_workbook(content):
        return _workbook_rows(path, content, labelled=labelled, megabytes=megabytes)
    start = content[:10_000].removeprefix(codecs.BOM_UTF8)
    if re.match(rb"\s*\[\s*[{\]]|\s*\{\s*\n", start):  # One document, where JSON Lines has many.
        try:
            return _cases(_json(sheets.decode(path, content)))
        except _NotJson as error:
            raise InputError(f"{path}, line {error.line}: {error}.") from None
    if re.match(rb'\s*\{\s*"', start) or path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return _json_lines_or_document(path, content)
    return _text_rows(path, content, labelled=labelled)


def is_workbook(content: bytes) -> bool:
    return content.startswith((_ZIP, _OLE))


# JSON


class _NotJson(Exception):
    def __init__(self, reason: str, line: int) -> None:
        super().__init__(reason)
        self.line = line


def _json(text: str) -> Any:
    try:  # Numbers stay as they are written.
        return json.loads(text, parse_int=str, parse_float=str, parse_constant=lambda _: None)
    except json.JSONDecodeError as error:
        raise _NotJson(f"it is not JSON: {error.msg}", error.lineno) from None
    except RecursionError:
        raise _NotJson("it is nested too deeply", line=1) from None


def _json_lines_or_document(path: Path, content: bytes) -> Iterable[Row]:
    match list(islice(_json_lines(path, content), 2)):
        case [only] if isinstance(only.record, dict) and _lists_of_cases(only.record):
            return _cases(only.record)
        case [first, _] if first.fault:  # It may be the start of an object over several lines.
            with suppress(_NotJson):
                document = _json(sheets.decode(path, content))
                if isinstance(document, dict):
                    return _cases(document)
    return _json_lines(path, content)


def _json_lines(path: Path, content: bytes) -> Iterator[Row]:
    for number, line in enumerate(sheets.lines_of(path, content), 1):
        if not line.strip():
            continue
        try:  # Files that were joined may have a byte-order mark each.
            yield Row(f"line {number}", _json(line.removeprefix("\ufeff")))
        except _NotJson as error:
            yield Row(f"line {number}", fault=str(error))


def _cases(document: list | dict) -> Iterable[Row]:
    lists = [document] if isinstance(document, list) else _lists_of_cases(document)
    if len(lists) > 1:
        fault = "the file holds several lists of cases. Keep one, or join them"
        return [Row("case 1", fault=fault)]
    records = lists[0] if lists else [document]
    return (Row(f"case {number}", record) for number, record in enumerate(records, 1))


def _lists_of_cases(document: dict) -> list[list]:
    """Those inside an object such as {"chains": […]}, or none if it is itself a case."""
    if layouts.schema_of(document).evidence:
        return []
    lists = [value for value in document.values() if isinstance(value, list)]
    return [items for items in lists if items and isinstance(items[0], dict)]


# Tables: separated text, and the sheets of a workbook


class _Header:
    """A table's header, checked."""

    def __init__(self, cells: list[str], *, labelled: bool, where: str) -> None:
        self.schema = layouts.checked_schema(cells, labelled=labelled, where=where)
        self.labelled = labelled
        self.is_own = self.schema.layout is layouts.OWN
        self.required = self.schema.required(labelled=True)
        fields = self.schema.fields
        self.names = [field or cell.strip() for field, cell in zip(fields, cells, strict=True)]
        # A public set has scores of other columns. Among a user's, some may be misnamed.
        self.positions = {
            name: at for at, name in enumerate(self.names) if self.is_own or fields[at]
        }
        self._words = re.findall(r"[a-z\d]+", " ".join(self.schema.layout.marks).lower())

    def recurs_in(self, cells: list[str]) -> bool:
        """Joined files have a header each. A search for its words rules out most rows quickly."""
        text = "".join(cells).lower()
        if not all(word in text for word in self._words):
            return False
        return not layouts.schema_of(cells).missing(labelled=self.labelled)


class _Score(NamedTuple):
    """Highest for a whole header, and otherwise for the line that comes nearest to one."""

    is_whole: bool
    evidence: int = 0


def _score(cells: Iterable[str], *, labelled: bool) -> _Score:
    schema = layouts.schema_of(cells)
    if schema.missing(labelled=labelled):
        return _Score(is_whole=False, evidence=schema.evidence)
    return _Score(is_whole=True)


def _text_rows(path: Path, content: bytes, *, labelled: bool) -> Iterator[Row]:
    above, separator, headings = sheets.find_header(
        sheets.lines_of(path, content), score=partial(_score, labelled=labelled)
    )
    hint = ", separated by commas, semicolons or tabs"
    layouts.checked_schema(
        headings, labelled=labelled, where=f"{path}, line {above + 1}", hint=hint
    )
    header = None
    for row in sheets.read_rows(sheets.lines_of(path, content), separator, skip=above):
        place = f"line {row.number}"
        if row.fault and header is None:
            raise InputError(f"{path}, {place}: {row.fault}.")
        if row.fault:
            yield Row(place, fault=row.fault)
        elif header is None or header.recurs_in(row.cells):
            header = _Header(row.cells, labelled=labelled, where=f"{path}, {place}")
        elif not row.is_blank:
            yield _checked_row(place, row, separator, header)


def _checked_row(place: str, row: sheets.Row, separator: str, header: _Header) -> Row:
    """Look for the signs of a quote too many or too few."""
    width = len(header.names)
    long_cells = []  # Those that look as if they had taken in further rows.
    if len(row.lines) > 1:
        long_cells = [cell for cell in row.cells if "\n" in cell and separator in cell]
    if header.is_own and any(cell.count("{}") > 1 for cell in long_cells):
        return Row(place, fault="its quotes do not pair up, and take in the next rows")

    # In a row that is too long, text in a last, optional column may belong to the one before.
    may_spill = len(row.cells) > width and header.names[-1] not in header.required
    surplus = row.cells[width - 1 :] if may_spill else row.cells[width:]
    if any(map(str.strip, surplus)):
        advice = f"Put quotes around a {separator!r} in a cell"
        return Row(place, fault=f"it has more cells than the header. {advice}")

    warning = ""
    if any(cell.count(separator) >= width - 1 for cell in long_cells):  # Or it is a long prompt.
        warning = (
            "a cell runs over several lines. Check that its quotes do not take in the next row"
        )
    elif header.is_own and separator == ",":
        warning = _unquoted_comma(row.lines[0].rstrip("\n"), header)
    return Row(place, row.named(header.positions), warning=warning)


def _unquoted_comma(line: str, header: _Header) -> str:
    """An optional column can take the end of "1,300" or "Washington, D.C.", and hide the slip."""
    if '"' in line:
        return ""
    cells = line.split(",")
    for (name, cell), (next_name, next_cell) in pairwise(zip(header.names, cells, strict=False)):
        if name in header.required and next_name not in header.required:
            is_one_number = re.fullmatch(r"\D?\d{1,3},\d{3}(?!\d).*", f"{cell},{next_cell}")
            after_a_space = [each for each in cells if re.match(r" \S", each)]
            if is_one_number or after_a_space == [next_cell]:
                return f"its {name} may hold an unquoted comma. If so, put quotes around it"
    return ""


class _Sheet(NamedTuple):
    name: str
    score: _Score  # Of its header.
    rows_above: int
    rows: Iterator[list]  # From its header on.


def _workbook_rows(path: Path, content: bytes, *, labelled: bool, megabytes: int) -> Iterator[Row]:
    sheet = _sheet_of_chains(path, content, labelled=labelled, megabytes=megabytes)
    header = None
    for number, values in enumerate(sheet.rows, sheet.rows_above + 1):
        place = f"row {number}"
        row = sheets.Row(number, [v if type(v) is str else _as_typed(v) for v in values])
        if header is None or header.recurs_in(row.cells):
            where = f"{path}, sheet {sheet.name!r}, {place}"
            header = _Header(row.cells, labelled=labelled, where=where)
        elif not row.is_blank:
            yield Row(place, row.named(header.positions), warning=_kept_as_date(values, header))


def _kept_as_date(values: list, header: _Header) -> str:
    for name, value in zip(header.schema.fields, values, strict=True):
        if name and isinstance(value, datetime.date):
            return (
                f"its {name} is kept as a date, and is read in the form 17 July 2004. To keep"
                " what was typed, format the column as text"
            )
    return ""


def _sheet_of_chains(path: Path, content: bytes, *, labelled: bool, megabytes: int) -> _Sheet:
    """The one sheet that has a header, or else the one that comes nearest."""
    found = []
    for name, rows in _visible_sheets(path, content, megabytes):
        top = list(islice(rows, sheets.TITLE_LINES))
        scores = [_score(map(_as_typed, row), labelled=labelled) for row in top]
        above = scores.index(max(scores))
        found.append(_Sheet(name, scores[above], above, chain(top[above:], rows)))
    if not found:
        raise InputError(f"{path} has no sheet with anything in it.")
    with_header = [repr(sheet.name) for sheet in found if sheet.score.is_whole]
    if len(with_header) > 1:
        raise InputError(
            f"{path} has chains on several sheets: {', '.join(with_header)}. Join them, or"
            " hide all but one."
        )
    return max(found, key=lambda sheet: sheet.score)


def _visible_sheets(
    path: Path, content: bytes, megabytes: int
) -> Iterator[tuple[str, Iterator[list]]]:
    """The name and the rows of each sheet that is not hidden or empty, from its row 1.

    A formula gives the value that was saved with it. An error, such as #N/A, gives "".
    """
    from python_calamine import CalamineError, CalamineWorkbook, PasswordError, SheetVisibleEnum

    try:
        if content.startswith(_ZIP):
            parts = zipfile.ZipFile(io.BytesIO(content)).infolist()
            if sum(part.file_size for part in parts) > megabytes * 10**6:
                raise InputError(f"{path} unpacks to more than the limit of {megabytes} MB.")
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        for about in workbook.sheets_metadata:
            if about.visible != SheetVisibleEnum.Visible:
                continue
            sheet = workbook.get_sheet_by_name(about.name)
            if sheet.height:
                yield about.name, sheet.iter_rows()
    except PasswordError:
        raise InputError(f"{path} has a password. Save a copy without one.") from None
    except (CalamineError, zipfile.BadZipFile, NotImplementedError) as error:
        raise InputError(
            f"{path} cannot be read as a workbook: {error}. If it is an archive, unpack it. If it"
            " has a password, save a copy without one."
        ) from None


def _as_typed(value: Any) -> str:
    """A cell as it would be typed. A workbook keeps 1947 as 1947.0, and a date as a day."""
    if isinstance(value, float):
        return f"{value:.15g}"
    if isinstance(value, datetime.date) and not isinstance(value, datetime.datetime):
        return f"{value.day} {value:%B %Y}"
    return str(value)
