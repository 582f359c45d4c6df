"""Read a user's chains, name the rows that are wrong, and count those that are passed over."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from compositional.core import arguments, sheets, workbooks
from compositional.core.progress import say
from compositional.data.chains import ambiguities as doubts
from compositional.data.chains import layouts
from compositional.data.chains.chain import Chain, chain_from
from compositional.data.chains.columns import NOUN_PHRASE, count_hops
from compositional.data.chains.fields import Cells, PassedOver
from compositional.data.chains.rows import rows_of
from compositional.data.chains.tables import Row
from compositional.errors import InputError

MAX_MEGABYTES = 500  # MuSiQue's largest file has 477.
MAX_ROWS = 100_000
MAX_BYTES = 800  # Of a prompt with its answer. A token holds at least one, whatever the script.
FEW = 3  # More rows than this with one fault are reported together.
MAX_LINES = 50  # Of a report.

_NUMBERS = {2: "two", 3: "three", 4: "four"}
_IF_NO_PHRASE = (
    "A finished question or sentence goes in first_hop_prompt, second_hop_prompt or"
    " composed_prompt."
)
_UNKNOWN = (
    "its fields are not those of a chain, such as second_hop or composed_prompt, or of a public set"
    " that is read"
)

Hops = int | str | Iterable[int]
Remark = tuple[str, str]  # A place in the file, and what is said of it.


class Reading(NamedTuple):
    """Every row is either among the chains, or counted under a reason."""

    chains: list[Chain]
    passed_over: dict[str, int]

    @property
    def about(self) -> dict[str, Any]:
        return {"rows_read": len(self.chains), "passed_over": self.passed_over}


class _Entry(NamedTuple):
    """All that is kept of a row, which may have had many other fields."""

    place: str
    cells: Cells | Chain | Exception
    public: bool = False  # Then a cell that cannot be used is not the user's to mend.
    doubts: tuple[str, ...] = ()


def read_chains(path: str | Path, labelled: bool = True, hops: Hops = 2) -> list[Chain]:
    """The chains of [a file](formats.md#chains), in order, to check or filter.

    An `InputError` lists the rows that cannot be used. Unless `labelled`, a row may lack its
    bridge and its answer, whose names are then "". `hops` is 2, 3, 4 or several of them. Chains of
    another length are passed over, and a notice counts them.
    """
    path = arguments.path("path", path)
    return from_file(path, arguments.flag("labelled", labelled), wanted_hops(hops)).chains


def wanted_hops(hops: Any) -> tuple[int, ...]:
    """From 3, (2, 3) or "2,3"."""
    if isinstance(hops, str):
        given = re.findall(r"[^,\s]+", hops)
    else:
        given = list(map(str, islice(hops, 100) if isinstance(hops, Iterable) else [hops]))
    if not given or not {*given} <= {*map(str, _NUMBERS)}:
        raise arguments.refusal("hops", "2, 3, 4 or several of them", hops)
    return tuple(sorted({*map(int, given)}))


def from_file(path: Path, labelled: bool, hops: tuple[int, ...]) -> Reading:
    content = sheets.read_bytes(path, MAX_MEGABYTES)
    hint = "In a workbook, a formula's error, such as #N/A, reads as an empty cell."
    rows = rows_of(path, content, labelled, MAX_MEGABYTES)
    return from_rows(rows, labelled, hops, str(path), hint * workbooks.is_workbook(content))


def from_rows(
    rows: Iterable[Row], labelled: bool, hops: tuple[int, ...], source: str, if_empty: str = ""
) -> Reading:
    """`if_empty` is added to a refusal that speaks of an empty cell."""
    entries = list(map(_entry, islice(rows, MAX_ROWS + 1)))
    if len(entries) > MAX_ROWS:
        raise InputError(f"{source} has more than the limit of {MAX_ROWS:,} rows. Split it.")
    chains: dict[int, Chain] = {}
    faults: list[Remark] = []
    doubtful: list[Remark] = []
    passed: list[Remark] = []
    for number, entry in enumerate(entries, 1):
        try:
            chain = _chain(number, entry, labelled, hops)
            if chain.id in chains:
                raise ValueError(f"an earlier case has the same case_id, {chain.id}")
            chains[chain.id] = chain
            own = () if entry.public else doubts.of_prompts(chain)
            doubtful += [(entry.place, doubt) for doubt in (*entry.doubts, *own)]
        except PassedOver as reason:
            passed.append((entry.place, str(reason)))
        except ValueError as error:
            faults.append((entry.place, str(error)))
    if faults:
        hints = {"is empty": if_empty, NOUN_PHRASE: _IF_NO_PHRASE}
        apt = [hint for sign, hint in hints.items() if any(sign in fault for _, fault in faults)]
        raise InputError("\n".join([_report(source, faults), *filter(None, apt)]))
    reading = accounted(list(chains.values()), passed, hops, source)
    if doubtful:
        say(_report(source, doubtful))
    if repeats := len(chains) - len({(c.steps, c.composed_prompt) for c in chains.values()}):
        say(
            f"{source}: {repeats:,} of {len(chains):,} chains repeat an earlier one. Each is"
            " counted, which makes intervals too narrow."
        )
    return reading


def accounted(
    chains: list[Chain], passed: list[Remark], hops: tuple[int, ...], source: str
) -> Reading:
    """Say what was passed over, and refuse if that is all."""
    reasons = Counter(reason for _, reason in passed)
    lines = [_report(source, passed)] if passed else []
    if others := [count for count in _NUMBERS if unwanted(count) in reasons]:
        every = sorted([*others, *(hops if chains else ())])
        lines.append(f"To read them, use --hops {','.join(map(str, every))}, or hops={every}.")
    if not chains:
        kinds = "- or ".join(_NUMBERS[count] for count in hops).replace(" or", ",", len(hops) > 2)
        raise InputError("\n".join([f"{source} has no {kinds}-hop chains.", *lines]))
    if passed:
        total = f"{len(chains):,} read and {len(passed):,} passed over"
        say("\n".join([f"{source} has {len(chains) + len(passed):,} rows: {total}.", *lines]))
    return Reading(chains, dict(reasons.most_common()))


def unwanted(hops: int) -> str:
    return f"it has {hops} hops, which were not asked for"


def _entry(row: Row) -> _Entry:
    if isinstance(row.record, Chain | Exception):
        return _Entry(row.place, row.record)
    if not isinstance(row.record, Mapping):
        return _Entry(row.place, ValueError("it is not a JSON object"))
    found = layouts.heading(row.record)
    if row.record and not found.evidence:
        return _Entry(row.place, ValueError(_UNKNOWN))
    try:
        cells = layouts.cells_of(row.record, found)
    except (PassedOver, ValueError) as error:
        return _Entry(row.place, type(error)(*error.args))  # Its traceback would keep the record.
    public = found.layout is not layouts.OWN
    remarks = [row.doubt, *(() if public else doubts.of_columns(row.record, found))]
    return _Entry(row.place, cells, public, tuple(filter(None, remarks)))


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


def _chain(number: int, entry: _Entry, labelled: bool, hops: tuple[int, ...]) -> Chain:
    cells = entry.cells
    if isinstance(cells, Exception):
        raise type(cells)(cells.args[0])
    if (count := cells.hops if isinstance(cells, Chain) else count_hops(cells)) not in hops:
        raise PassedOver(unwanted(count))
    if isinstance(cells, Chain):
        return within_limit(replace(cells, id=number))
    if not entry.public:
        return within_limit(chain_from(cells, labelled, number))
    try:
        chain = chain_from(cells, labelled, cells.get("id", number))
    except InputError as error:
        raise PassedOver(str(error)) from None
    if _size(chain) > MAX_BYTES:
        raise PassedOver(f"its prompt and answer take more than {MAX_BYTES} bytes")
    return chain


def within_limit(chain: Chain) -> Chain:
    if (size := _size(chain)) > MAX_BYTES:
        raise ValueError(f"its prompt and answer take {size:,} bytes. The limit is {MAX_BYTES}")
    return chain


def _size(chain: Chain) -> int:
    """At least the bytes of its longest prompt, built or finished, with the answer to that."""

    def longest(texts: Iterable[str]) -> int:
        return max(map(len, map(str.encode, texts)), default=0)

    sources, relations, prompts, targets = zip(*chain.steps, strict=True)
    built = longest(sources) + sum(longest(relation.wordings) for relation in relations)
    finished = longest((*prompts, chain.composed_prompt))
    return max(built, finished) + longest(target.name for target in targets)
