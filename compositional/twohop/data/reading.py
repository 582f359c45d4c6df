"""Read a user's chains from CSV, TSV, JSON or MQuAKE, and name the rows that are wrong."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from compositional.core import arguments, sheets
from compositional.core.progress import say
from compositional.errors import InputError
from compositional.twohop.data import mquake
from compositional.twohop.data.cells import COLUMNS, REQUIRED, UNLABELLED, read_cells
from compositional.twohop.data.chains import Chain
from compositional.twohop.data.rows import Names, Row, column, rows_of

MAX_MEGABYTES = 100
MAX_ROWS = 50_000
MAX_BYTES = 800  # Of a prompt with its answer. A token holds at least one, whatever the script.
FEW = 3  # More rows than this with one fault are reported together.
MAX_LINES = 50  # Of a report.

Remark = tuple[str, str]  # A place in the file, and what is said of it.


def read_chains(path: str | Path, labelled: bool = True) -> list[Chain]:
    """The chains of [a file](formats.md#chains), in order, to check or filter.

    An `InputError` lists the rows that cannot be used. Unless `labelled`, a row may lack its
    bridge and its answer, whose names are then "".
    """
    path = arguments.path("path", path)
    required = REQUIRED if arguments.flag("labelled", labelled) else UNLABELLED
    rows = rows_of(path, sheets.read_text(path, MAX_MEGABYTES), required)
    return from_rows(rows, required, str(path))


def from_rows(rows: Iterable[Row], required: Names, source: str) -> list[Chain]:
    rows = list(islice(rows, MAX_ROWS + 1))
    if len(rows) > MAX_ROWS:
        raise InputError(f"{source} has more than the limit of {MAX_ROWS:,} rows. Split it.")
    chains: dict[int, Chain] = {}
    faults: list[Remark] = []
    doubts: list[Remark] = []
    for number, row in enumerate(rows, 1):
        try:
            if not (chain := _chain(number, row.record, required)):
                doubts.append((row.place, "it does not have two hops, and is passed over"))
                continue
            if chain.id in chains:
                raise ValueError(f"an earlier case has the same case_id, {chain.id}")
            chains[chain.id] = within_limit(chain)
            doubts += [(row.place, doubt) for doubt in _doubts(row)]
        except ValueError as error:
            faults.append((row.place, str(error)))
    if faults:
        raise InputError(_report(source, faults))
    if not chains:
        raise InputError(f"{source} has no two-hop chains.")
    if doubts:
        say(_report(source, doubts))
    distinct = {(c.subject, c.first, c.bridge, c.second, c.answer) for c in chains.values()}
    if repeats := len(chains) - len(distinct):
        say(
            f"{source}: {repeats:,} of {len(chains):,} chains repeat an earlier one. Each is"
            " counted, which makes intervals too narrow."
        )
    return list(chains.values())


def _doubts(row: Row) -> Iterator[str]:
    """What was read in one way, and may have been meant in another."""
    if row.doubt:
        yield row.doubt
    if not isinstance(row.record, Mapping) or "single_hops" in row.record:
        return
    for heading, value in row.record.items():
        if "alias" not in str(heading).lower():
            continue
        if not column(heading):
            yield f"{heading!r} is passed over. Name it answer_aliases or bridge_aliases"
        elif isinstance(value, str) and re.fullmatch(r"(?=.*[,;] ?\D)[^|[][^|]*", value):
            yield (
                f"{column(heading)} is read as one name, since a name can hold a comma. Aliases are"
                " parted by a bar, as in USA|America"
            )


def _report(source: str, remarks: list[Remark]) -> str:
    places = defaultdict(list)
    for place, remark in remarks:
        places[remark].append(place)
    lines = []
    for place, remark in remarks:
        if len(same := places[remark]) <= FEW:
            lines.append(f"{source}, {place}: {remark}.")
        elif place is same[0]:
            lines.append(
                f"{source}, {', '.join(same[:FEW])} and {len(same) - FEW:,} more: {remark}."
            )
    more = [f"And {len(lines) - MAX_LINES:,} more."] * (len(lines) > MAX_LINES)
    return "\n".join(lines[:MAX_LINES] + more)


def _chain(number: int, record: Any, required: Names) -> Chain | None:
    if isinstance(record, Exception):
        raise ValueError(record.args[0])
    if isinstance(record, Chain):
        return replace(record, id=number)
    if not isinstance(record, Mapping):
        raise ValueError("it is not a JSON object")
    if "single_hops" in record:
        return mquake.chain(dict(record))
    cells = {column(name): value for name, value in record.items()}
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
