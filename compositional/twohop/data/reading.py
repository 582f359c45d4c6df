"""Read a user's chains from CSV, TSV, JSON Lines or MQuAKE, and name every row that is wrong."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from compositional.core import arguments, sheets
from compositional.errors import InputError
from compositional.twohop.data import mquake
from compositional.twohop.data.cells import COLUMNS, REQUIRED, UNLABELLED, read_cells
from compositional.twohop.data.chains import Chain

MAX_MEGABYTES = 100
MAX_ROWS = 50_000
MAX_BYTES = 800  # Of a prompt with its answer. A token holds at least one, whatever the script.

_MEANINGS = {name.replace("_", ""): name for name in COLUMNS}
_MEANINGS |= {"bridgealias": "bridge_aliases", "answeralias": "answer_aliases"}

Names = tuple[str, ...]
Row = tuple[str, Any]  # Its place in the file, and its record or the error that reading it gave.


def read_chains(path: str | Path, labelled: bool = True) -> list[Chain]:
    """The chains of [a file](formats.md#chains), in order, to check or filter.

    An `InputError` lists every row that cannot be used. Unless `labelled`, a row may lack its
    bridge and its answer, whose names are then "".
    """
    path = arguments.path("path", path)
    required = REQUIRED if arguments.flag("labelled", labelled) else UNLABELLED
    return from_rows(_rows(path, required), required, str(path))


def from_rows(rows: Iterable[Row], required: Names, source: str) -> list[Chain]:
    rows = list(islice(rows, MAX_ROWS + 1))
    if len(rows) > MAX_ROWS:
        raise InputError(f"{source} has more than the limit of {MAX_ROWS:,} rows. Split it.")
    chains: dict[int, Chain] = {}
    faults = []
    for number, (place, record) in enumerate(rows, 1):
        try:
            if chain := _chain(number, record, required):
                if chain.id in chains:
                    raise ValueError(f"an earlier case has the same case_id, {chain.id}")
                chains[chain.id] = within_limit(chain)
        except ValueError as error:
            faults.append(f"{source}, {place}: {error}.")
    if faults:
        raise InputError("\n".join(faults))
    if not chains:
        raise InputError(f"{source} has no two-hop chains.")
    return list(chains.values())


def check_columns(headings: Iterable[object], required: Names, where: str, hint: str = "") -> None:
    names = list(map(_column, headings))
    if missing := [name for name in required if name not in names]:
        raise InputError(
            f"{where}: the header lacks {', '.join(missing)}. It needs {', '.join(required)}{hint}."
        )
    if twice := [name for name in COLUMNS if names.count(name) > 1]:
        raise InputError(f"{where}: there are two columns named {twice[0]}.")


def _rows(path: Path, required: Names) -> Iterable[Row]:
    text = sheets.read_text(path, MAX_MEGABYTES)
    if re.match(r"\s*\[\s*[{\]]", text):
        if isinstance(records := _json(text), Exception):
            raise InputError(f"{path}, line {records.args[1]}: {records.args[0]}.")
        return ((f"case {number}", record) for number, record in enumerate(records, 1))
    if re.match(r'\s*\{\s*"', text) or path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        lines = enumerate(io.StringIO(text, newline=None), 1)
        return ((f"line {number}", _json(line)) for number, line in lines if line.strip())
    return _table(path, text, required)


def _json(text: str) -> Any:
    try:  # Numbers stay as they are written.
        return json.loads(text, parse_int=str, parse_float=str, parse_constant=lambda _: None)
    except json.JSONDecodeError as error:
        return ValueError(f"it is not JSON: {error.msg}", error.lineno)
    except RecursionError:
        return ValueError("it is nested too deeply", 1)


def _table(path: Path, text: str, required: Names) -> Iterator[Row]:
    lines = io.StringIO(text, newline=None)
    top = list(islice(lines, sheets.TITLE_LINES))
    above, separator, names = sheets.find_header(top, _MEANINGS, REQUIRED)
    hint = ", parted by commas, semicolons or tabs"
    check_columns(names, required, f"{path}, line {above + 1}", hint)
    lines.seek(0)
    rest = islice(lines, above, None)
    reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
    header: list[str] = []
    while True:
        place = f"line {above + reader.line_num + 1}"
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            cause = "a cell is too long" if "limit" in str(error) else "its quotes do not pair up"
            if not header:
                raise InputError(f"{path}, {place}: {cause}.") from None
            yield place, ValueError(cause)
            continue
        if not header:
            header = [_column(cell) or "_" * bool(cell.strip()) for cell in cells]
        elif any("\n" in cell and separator in cell and cell.count("{}") > 1 for cell in cells):
            yield place, ValueError("its quotes do not pair up, and take in the next rows")
        elif any(map(str.strip, cells[len(header) - _spills(cells, header) :])):
            cause = (
                f"it has more cells than the header. Put quotes around a {separator!r} in a cell"
            )
            yield place, ValueError(cause)
        elif any(map(str.strip, cells)) and not {*required} <= {*map(_column, cells)}:
            yield place, dict(zip(header, cells, strict=False))


def _spills(cells: list[str], header: list[str]) -> bool:
    """In a row that is too long, text in a last, optional column may belong to the one before."""
    return len(cells) > len(header) and header[-1] not in REQUIRED


def _column(heading: object) -> str:
    return sheets.column(str(heading), _MEANINGS)


def _chain(number: int, record: Any, required: Names) -> Chain | None:
    if isinstance(record, Exception):
        raise ValueError(record.args[0])
    if isinstance(record, Chain):
        return replace(record, id=number)
    if not isinstance(record, Mapping):
        raise ValueError("it is not a JSON object")
    if "single_hops" in record:
        return mquake.chain(dict(record))
    cells = {_column(name): value for name, value in record.items()}
    texts: dict[str, Any] = read_cells({name: cells.get(name) for name in COLUMNS}, required)
    return Chain(**texts | {"subject": texts["subject"][0]}, id=number)


def within_limit(chain: Chain) -> Chain:
    def longest(*texts: str) -> int:
        return max(len(text.encode()) for text in texts)

    size = longest(*chain.first_hop.wordings) + longest(*chain.second_hop.wordings)
    size += longest(chain.subject, chain.bridge.name) + longest(
        chain.bridge.name, chain.answer.name
    )
    if size > MAX_BYTES:
        raise ValueError(f"its prompt and answer take {size:,} bytes. The limit is {MAX_BYTES}")
    return chain
