"""A file of chains, as a record for each row."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from compositional.core import sheets, workbooks
from compositional.data.chains import layouts, tables
from compositional.data.chains.tables import Row
from compositional.errors import InputError


def rows_of(path: Path, content: bytes, labelled: bool, megabytes: int) -> Iterable[Row]:
    if workbooks.is_workbook(content):
        return tables.from_workbook(path, content, labelled, megabytes)
    start = content[:10_000].removeprefix(codecs.BOM_UTF8)
    if re.match(rb"\s*\[\s*[{\]]|\s*\{\s*\n", start):  # One document, where JSON Lines has many.
        if isinstance(document := _json(sheets.decode(path, content)), Exception):
            raise InputError(f"{path}, line {document.args[1]}: {document.args[0]}.")
        return _cases(document)
    if re.match(rb'\s*\{\s*"', start) or path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return _document_or_lines(path, content)
    return tables.from_text(path, content, labelled)


def _document_or_lines(path: Path, content: bytes) -> Iterable[Row]:
    def lines() -> Iterator[Row]:
        for number, line in enumerate(sheets.lines_of(path, content), 1):
            if line.strip():
                yield Row(f"line {number}", _json(line.removeprefix("\ufeff")))  # Files joined.

    match [row.record for row in islice(lines(), 2)]:
        case [dict() as document] if _wrapped(document):
            return _cases(document)
        case [ValueError(), _] if isinstance(whole := _json(sheets.decode(path, content)), dict):
            return _cases(whole)
    return lines()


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
    if layouts.heading(document).evidence:
        return []
    lists = [v for v in document.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
    if len(lists) > 1:
        return [ValueError("the file holds several lists of cases. Keep one, or join them")]
    return lists[0] if lists else []
