"""Read the format of COGS and SLOG: a source, a target and a case on each line."""

from pathlib import Path

from compositional.core import sheets
from compositional.core.progress import say
from compositional.errors import InputError
from compositional.seq2seq.data.pairs import Pair
from compositional.seq2seq.data.reading import Line, entries, read_lines, tokens

_SUFFIXES = (".tsv", ".csv")
_MEANINGS = {  # The files have no header, but a spreadsheet may have been given one.
    **dict.fromkeys(("source", "sentence", "input"), "source"),
    **dict.fromkeys(("target", "logicalform", "lf", "output"), "target"),
    **dict.fromkeys(("case", "type", "generalizationtype", "category"), "case"),
}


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
    above, separator, columns = sheets.find_header(top, _MEANINGS, ("source", "target"), separators)
    order = [0, 1, 2]
    if headed := {"source", "target"} <= set(columns):
        lines = lines[above + 1 :]
        order = [columns.index(n) if n in columns else -1 for n in ("source", "target", "case")]
    rows = []
    for line in lines:
        cells = sheets.cells(line.text, separator)
        source, target, case = (cells[at] if 0 <= at < len(cells) else "" for at in order)
        if not source or not target or (any(cells[3:]) and not headed):
            raise InputError(
                f"{path}, line {line.number}: expected a source, a target and a case, parted by"
                " tabs. A title, or any other column, needs a header such as source, target, case."
            )
        source, target = (tokens(path, Line(line.number, text)) for text in (source, target))
        rows.append((source, target, case))
    return rows
