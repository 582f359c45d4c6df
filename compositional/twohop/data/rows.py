"""The text of a file of chains, as a record for each row."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from compositional.core import sheets
from compositional.errors import InputError
from compositional.twohop.data.cells import COLUMNS, REQUIRED

_MEANINGS = {name.replace("_", ""): name for name in COLUMNS}
_MEANINGS |= {"bridgealias": "bridge_aliases", "answeralias": "answer_aliases"}

Names = tuple[str, ...]


class Row(NamedTuple):
    place: str
    record: Any  # Or the error that reading it gave.
    doubt: str = ""  # What may have been misread.


def rows_of(path: Path, text: str, required: Names) -> Iterable[Row]:
    if re.match(r"\s*\[\s*[{\]]|\s*\{\s*\n", text):  # One document, where JSON Lines has many.
        if isinstance(document := _json(text), Exception):
            raise InputError(f"{path}, line {document.args[1]}: {document.args[0]}.")
        return _cases(document)
    if re.match(r'\s*\{\s*"', text) or path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        document = _json(text)
        if isinstance(document, dict) and ("\n" in text.strip() or _wrapped(document)):
            return _cases(document)
        lines = enumerate(io.StringIO(text, newline=None), 1)
        return (Row(f"line {number}", _json(line)) for number, line in lines if line.strip())
    return _table(path, text, required)


def column(heading: object) -> str:
    return sheets.column(str(heading), _MEANINGS)


def check_columns(headings: Iterable[object], required: Names, where: str, hint: str = "") -> None:
    names = list(map(column, headings))
    if missing := [name for name in required if name not in names]:
        raise InputError(
            f"{where}: the header lacks {', '.join(missing)}. It needs {', '.join(required)}{hint}."
        )
    if twice := [name for name in COLUMNS if names.count(name) > 1]:
        raise InputError(f"{where}: there are two columns named {twice[0]}.")


def _json(text: str) -> Any:
    try:  # Numbers stay as they are written.
        return json.loads(text, parse_int=str, parse_float=str, parse_constant=lambda _: None)
    except json.JSONDecodeError as error:
        return ValueError(f"it is not JSON: {error.msg}", error.lineno)
    except RecursionError:
        return ValueError("it is nested too deeply", 1)


def _cases(document: list | dict) -> Iterator[Row]:
    records = document if isinstance(document, list) else _wrapped(document) or [document]
    return (Row(f"case {number}", record) for number, record in enumerate(records, 1))


def _wrapped(document: dict) -> list:
    """The cases inside an object such as {"chains": […]}, or none if it is itself a case."""
    if "single_hops" in document or any(map(column, document)):
        return []
    lists = [v for v in document.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
    if len(lists) > 1:
        return [ValueError("the file holds several lists of cases. Keep one, or join them")]
    return lists[0] if lists else []


def _table(path: Path, text: str, required: Names) -> Iterator[Row]:
    lines = io.StringIO(text, newline=None).readlines()
    above, separator, names = sheets.find_header(lines, _MEANINGS, REQUIRED)
    hint = ", parted by commas, semicolons or tabs"
    check_columns(names, required, f"{path}, line {above + 1}", hint)
    rest = islice(lines, above, None)
    reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
    header: list[str] = []
    while (at := above + reader.line_num) < len(lines):
        place, line = f"line {at + 1}", lines[at].rstrip("\n")
        try:
            cells = next(reader)
        except csv.Error as error:
            cause = "a cell is too long" if "limit" in str(error) else "its quotes do not pair up"
            if not header:
                raise InputError(f"{path}, {place}: {cause}.") from None
            if separator != "\t" or "limit" in str(error) or above + reader.line_num > at + 1:
                yield Row(place, ValueError(cause))
                continue
            cells = line.split("\t")  # Most programs write tabbed files with no quoting.
        if not header or {*required} <= {*map(column, cells)}:  # Joined files have a header each.
            check_columns(cells, required, f"{path}, {place}")
            header = [column(cell) or cell.strip() for cell in cells]
        elif any("\n" in cell and separator in cell and cell.count("{}") > 1 for cell in cells):
            yield Row(place, ValueError("its quotes do not pair up, and take in the next rows"))
        elif any(map(str.strip, cells[len(header) - _spills(cells, header) :])):
            advice = f"Put quotes around a {separator!r} in a cell"
            yield Row(place, ValueError(f"it has more cells than the header. {advice}"))
        elif any(map(str.strip, cells)):
            doubt = _parted_name(line, header) if separator == "," else ""
            yield Row(place, dict(zip(header, cells, strict=False)), doubt)


def _spills(cells: list[str], header: list[str]) -> bool:
    """In a row that is too long, text in a last, optional column may belong to the one before."""
    return len(cells) > len(header) and header[-1] not in REQUIRED


def _parted_name(line: str, header: list[str]) -> str:
    """An optional column can take the end of "1,300" or "Washington, D.C.", and hide the slip."""
    cells = line.split(",") if '"' not in line else []
    spaced = [cell for cell in cells if re.match(r" \S", cell)]
    for (name, cell), (following, rest) in pairwise(zip(header, cells, strict=False)):
        number = re.fullmatch(r"\D?\d{1,3},\d{3}(?!\d).*", f"{cell},{rest}")
        if name in REQUIRED and following not in REQUIRED and (number or spaced == [rest]):
            return f"its {name} may hold an unquoted comma. If so, put quotes around it"
    return ""
