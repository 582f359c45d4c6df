"""Read the format of COGS and SLOG: a source, a target and a case on each line."""

from collections.abc import Iterable
from pathlib import Path

from compositional.core import sheets
from compositional.core.progress import say
from compositional.data.pairs.pair import Pair
from compositional.data.pairs.reading import HEADINGS, Line, entries, read_lines, tokens
from compositional.errors import InputError

Table = list[tuple[int, list[str]]]  # Each line's number and cells.

_SUFFIXES = (".tsv", ".csv")
_FIELDS = ("source", "target", "case")
_NEEDED = {"source", "target"}
_UNNAMED = (["0", "1"], ["0", "1", "2"])  # The header that pandas gives to columns with no names.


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
        rows = _rows(path)
        sets[split] = [(source, target) for source, target, _ in rows]
        cases = {source: case or split for source, _, case in rows} | cases
    return sets, cases


def _rows(path: Path) -> list[tuple[str, str, str]]:
    lines = [line for line in read_lines(path, strip=" ") if line.text.strip(',;\t"')]
    top = [line.text for line in lines[: sheets.TITLE_LINES]]
    # A logical form has commas and semicolons of its own, which a tabbed file does not quote.
    separators = "\t" if any("\t" in text for text in top) else ",;"
    above, separator, columns = sheets.find_header(top, HEADINGS, _NEEDED, separators)
    table = [(line.number, sheets.cells(line.text, separator)) for line in lines]
    headed = _NEEDED.issubset(columns)
    table = table[above:] if headed else _without_row_numbers(path, table)
    rows, order = [], [0, 1, 2]
    for number, cells in table:
        columns = [sheets.column(cell, HEADINGS) for cell in cells]
        if _NEEDED.issubset(columns):  # Files that were joined have a header each.
            order, headed = [columns.index(n) if n in columns else -1 for n in _FIELDS], True
            continue
        source, target, case = (cells[at] if 0 <= at < len(cells) else "" for at in order)
        if not source or not target or (any(cells[3:]) and not headed):
            raise InputError(
                f"{path}, line {number}: expected a source, a target and a case, parted by"
                " tabs. A title, or any other column, needs a header such as source, target, case."
            )
        source, target = (tokens(path, Line(number, text)) for text in (source, target))
        rows.append((source, target, case))
    if not headed and _opens_with_a_header(rows):
        say(
            f"{path}, line {table[0][0]}: this looks like a header, and is read as a pair. If it is"
            " one, name the columns source, target and case."
        )
    return rows


def _without_row_numbers(path: Path, table: Table) -> Table:
    """As pandas or a spreadsheet writes them. But a task may have numbers for its sources."""
    if table and list(filter(None, table[0][1])) in _UNNAMED:
        table = table[1:]
    if not table or not all(len(cells) > 2 and cells[0].isdecimal() for _, cells in table):
        return table
    third = {cells[2] for _, cells in table}
    # Cases are few, or single words. Targets are neither.
    targets = 2 * len(third) > len(table) and _phrases(third)
    if targets or any(any(cells[3:]) for _, cells in table):
        say(f"{path}: the first column is taken for row numbers, and passed over.")
        return [(number, cells[1:]) for number, cells in table]
    if any(third):
        say(
            f"{path}: every source is a number. If those are row numbers, delete that column, or"
            " add a header that names the source and the target."
        )
    return table


def _opens_with_a_header(rows: list[tuple[str, str, str]]) -> bool:
    """Two words that stand nowhere else, above sentences."""
    if len(rows) < 2 or _phrases(first := rows[0][:2]) or _phrases(rows[1][:2]) < 2:
        return False
    return not any(
        set(first) & {*source.split(), *target.split()} for source, target, _ in rows[1:]
    )


def _phrases(cells: Iterable[str]) -> int:
    """How many have more than one word."""
    return sum(" " in cell for cell in cells)
