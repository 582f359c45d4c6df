"""Read the format of COGS and SLOG: a source, a target and a case on each line."""

from itertools import islice
from pathlib import Path
from typing import NamedTuple

from compositional.core import sheets
from compositional.core.progress import say
from compositional.data.pairs import Pair
from compositional.data.pairs.reading import HEADINGS, Line, entries, read_lines, tokens
from compositional.errors import InputError

_SUFFIXES = (".tsv", ".csv")
_FIELDS = ("source", "target", "case")
_NEEDED = {"source", "target"}
_UNNAMED = (["0", "1"], ["0", "1", "2"])  # The header that pandas gives to columns with no names.


class _Example(NamedTuple):
    source: str
    target: str
    case: str


def files(folder: Path) -> dict[str, Path]:
    """The folder's files by split, or none if it is not in this format."""
    tables = [path for name, path in entries(folder).items() if name.endswith(_SUFFIXES)]
    found = {}
    for split in ("train", "test", "gen", "dev"):
        paths = [path for path in tables if path.stem.lower() == split]
        if split == "gen" and not paths:  # SLOG's is gen_cogsLF.tsv.
            paths = [path for path in tables if path.stem.lower().startswith("gen_")]
        if len(paths) > 1:
            raise InputError(f"{folder} has both {paths[0].name} and {paths[1].name}. Keep one.")
        if paths:
            found[split] = paths[0]
    if "train" not in found or "train_en.txt" in entries(folder):
        return {}
    if "test" not in found:
        raise InputError(f"{folder} lacks test.tsv.")
    if "gen" not in found:
        say(f"{folder} has no gen.tsv, so only the base model is scored, on the test set.")
    return found


def read(paths: dict[str, Path]) -> tuple[dict[str, list[Pair]], dict[str, str]]:
    """The pairs of each split, and the case of each source."""
    sets: dict[str, list[Pair]] = {}
    cases: dict[str, str] = {}
    for split, path in paths.items():
        examples = _examples(path)
        sets[split] = [(example.source, example.target) for example in examples]
        new_cases = {example.source: example.case or split for example in examples}
        cases = new_cases | cases  # A source keeps the case of the first split that has it.
    return sets, cases


def _examples(path: Path) -> list[_Example]:
    rows, has_header = _table(path)
    positions = {"source": 0, "target": 1, "case": 2}
    examples = []
    for row in rows:
        columns = _columns(row.cells)
        if _NEEDED.issubset(columns):  # Files that were joined have a header each.
            positions = {name: columns.index(name) for name in _FIELDS if name in columns}
            has_header = True
            continue
        cells = row.named(positions)
        has_unnamed_cells = not has_header and any(row.cells[len(_FIELDS) :])
        if not cells["source"] or not cells["target"] or has_unnamed_cells:
            raise InputError(
                f"{path}, line {row.number}: expected a source, a target and a case, separated by"
                " tabs. A title, or any other column, needs a header such as source, target, case."
            )
        source = tokens(path, Line(row.number, cells["source"]))
        target = tokens(path, Line(row.number, cells["target"]))
        examples.append(_Example(source, target, cells.get("case", "")))
    if not has_header and _opens_with_unknown_header(examples):
        say(
            f"{path}, line {rows[0].number}: this looks like a header, and is read as a pair. If it"
            " is one, name the columns source, target and case."
        )
    return examples


def _table(path: Path) -> tuple[list[sheets.Row], bool]:
    """The rows that are not blank, less a title or row numbers, and if the first is a header."""

    def is_filled(line: str) -> bool:
        return bool(line.strip(',;\t"'))

    lines = [line.text for line in read_lines(path, strip=" ")]
    top = list(islice(filter(is_filled, lines), sheets.TITLE_LINES))
    # A logical form has commas and semicolons of its own, which a tabbed file does not quote.
    separators = "\t" if any("\t" in line for line in top) else ",;"
    header = sheets.find_header(top, _needed_in, separators=separators, usual_width=len(_FIELDS))
    rows = sheets.read_rows(lines, header.separator, multiline=False)
    filled = [row for row in rows if is_filled(row.lines[0])]
    if _needed_in(header.cells) == len(_NEEDED):
        return filled[header.lines_above :], True
    return _without_row_numbers(path, filled), False


def _columns(cells: list[str]) -> list[str]:
    return [sheets.column(cell, HEADINGS) for cell in cells]


def _needed_in(cells: list[str]) -> int:
    """How many of the needed columns these cells name."""
    return len(_NEEDED.intersection(_columns(cells)))


def _without_row_numbers(path: Path, rows: list[sheets.Row]) -> list[sheets.Row]:
    """As pandas or a spreadsheet writes them. But a task may have numbers for its sources."""
    if rows and [cell for cell in rows[0].cells if cell] in _UNNAMED:
        rows = rows[1:]
    if not rows or not all(len(row.cells) > 2 and row.cells[0].isdecimal() for row in rows):
        return rows
    third_column = {row.cells[2] for row in rows}
    # Cases are few, or single words. Targets are neither.
    holds_targets = 2 * len(third_column) > len(rows) and any(map(_is_phrase, third_column))
    has_fourth_column = any(any(row.cells[3:]) for row in rows)
    if holds_targets or has_fourth_column:
        say(f"{path}: the first column is taken for row numbers, and skipped.")
        return [row._replace(cells=row.cells[1:]) for row in rows]
    if any(third_column):
        say(
            f"{path}: every source is a number. If those are row numbers, delete that column, or"
            " add a header that names the source and the target."
        )
    return rows


def _opens_with_unknown_header(examples: list[_Example]) -> bool:
    """Two words that stand nowhere else, above sentences."""
    if len(examples) < 2:
        return False
    first, second = examples[:2]
    if _is_phrase(first.source) or _is_phrase(first.target):
        return False
    if not (_is_phrase(second.source) and _is_phrase(second.target)):
        return False
    headings = {first.source, first.target}
    return all(headings.isdisjoint(f"{e.source} {e.target}".split()) for e in examples[1:])


def _is_phrase(cell: str) -> bool:
    return " " in cell
