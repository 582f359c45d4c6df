"""Execute chapters again at `standard` with nbval, and compare them with their stored outputs.

    python tools/check_book.py CHAPTER…

Run as a script, this hands itself to pytest as a plug-in. Plain nbval compares text exactly, skips
cells that were saved unrun, and knows nothing of figures that move with the processor.
"""

import os
import sys
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nbformat
import pytest
from execute import machine, side_by_side
from figures import differences, shown
from nbval.plugin import IPyNbCell, IPyNbFile

RANGES = tomllib.loads(Path(__file__).with_name("ranges.toml").read_text(encoding="utf-8"))


class Cell(IPyNbCell):
    def runtest(self) -> None:
        if self.cell.execution_count is None:
            self.raise_cell_error("This cell was saved unrun. Run `make store`.")
        super().runtest()

    def compare_outputs(self, test: list, ref: list, skip_compare: Any = None) -> bool:
        found = list(differences(shown(test), shown(ref)))
        self.comparison_traceback = [str(each) for each in found[:8]]
        return not found


class Chapter(IPyNbFile):
    def collect(self) -> Iterator[Cell]:
        self.nb = nbformat.read(self.path, as_version=4)
        ranges = dict(RANGES.get(self.path.stem, {}))
        # A chapter with no ranges reads only recorded runs, and so repeats on any machine.
        repeats = not ranges or self.nb.metadata.get("computed_on") == machine()
        cells = [cell for cell in self.nb.cells if cell.cell_type == "code"]
        for number, cell in enumerate(cells):
            compared = repeats or "exact" in cell.metadata.get("tags", [])
            name = f"Cell {number}" if compared else f"Cell {number}, run"
            yield self._item(name, number, cell, compared)
        names = ranges.pop("let", "")
        for name, (figure, low, high) in ranges.items():
            source = f"{names}\n_ = {figure}\nassert {low} <= _ <= {high}, f'{{_}} is out of range'"
            cell = nbformat.v4.new_code_cell(source, execution_count=1)
            yield self._item(f"Range: {name}", len(cells), cell, compared=False)

    def _item(self, name: str, number: int, cell: Any, compared: bool) -> Cell:
        options = defaultdict(bool, check=compared)
        return Cell.from_parent(self, name=name, cell_num=number, cell=cell, options=options)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> Chapter | None:
    return Chapter.from_parent(parent, path=file_path) if file_path.suffix == ".ipynb" else None


def check(path: Path) -> None:
    options = ["-q", "-x", "-s", "--nbval-current-env", "--nbval-cell-timeout=7200"]
    status = pytest.main([*options, str(path)], plugins=[sys.modules[__name__]])
    if status:
        sys.exit(status)


if __name__ == "__main__":
    os.environ.pop("COMPOSITIONAL_MODEL", None)
    os.environ["COMPOSITIONAL_SCALE"] = "standard"
    side_by_side([Path(name) for name in sys.argv[1:]], check, script=[__file__])
