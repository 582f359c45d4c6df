"""Re-execute chapters with nbval, and compare them with what is stored.

    python tools/check_book.py CHAPTER…           at `standard`, with the notebooks' own outputs
    python tools/check_book.py --quick CHAPTER…   at `quick`, with stored figures, on any processor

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
import quick
from execute import machine, side_by_side
from figures import Difference, differences, figures, shown
from nbval.plugin import IPyNbCell, IPyNbFile

from compositional.display.chapters import PART_II

RANGES = tomllib.loads(Path(__file__).with_name("ranges.toml").read_text(encoding="utf-8"))
QUICK = "--quick" in sys.argv
# Part II scores some 100,000 outputs, and another processor breaks a near tie in a few of them.
# So in one cell, this many numbers may move by what one sentence in 50 makes.
FEW, ONE_SENTENCE = 12, 0.025


class Cell(IPyNbCell):
    def runtest(self) -> None:
        if self.cell.execution_count is None:
            self.raise_cell_error("This cell was saved unrun. Run `make store`.")
        super().runtest()

    def compare_outputs(self, test: list, ref: list, skip_compare: Any = None) -> bool:
        found = self._from_figures(test) if QUICK else list(differences(shown(test), shown(ref)))
        self.comparison_traceback = list(map(str, found[:8]))
        return not found

    def _from_figures(self, outputs: list) -> list[Difference]:
        stored = quick.stored(self.path).get(self.cell.id, "none: run `make store-quick`")
        found = list(differences(figures(outputs), stored))
        ties = len(found) <= FEW and all(each.size <= ONE_SENTENCE for each in found)
        return [] if ties and self.path.name >= PART_II else found


class Chapter(IPyNbFile):
    def collect(self) -> Iterator[Cell]:
        self.nb = nbformat.read(self.path, as_version=4)
        ranges = {} if QUICK else dict(RANGES.get(self.path.stem, {}))
        steady = not ranges or self.nb.metadata.get("computed_on") == machine()
        cells = [cell for cell in self.nb.cells if cell.cell_type == "code"]
        for number, cell in enumerate(cells):
            compared = steady or "exact" in cell.metadata.get("tags", [])
            yield self._item(f"Cell {number}{'' if compared else ', run'}", number, cell, compared)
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


def check(paths: list[Path]) -> None:
    if QUICK:
        quick.enter()
    else:
        os.environ.pop("COMPOSITIONAL_MODEL", None)
        os.environ["COMPOSITIONAL_SCALE"] = "standard"
    options = ["-q", "-x", "-s", "--nbval-current-env", "--nbval-cell-timeout=7200"]
    status = pytest.main([*options, *map(str, paths)], plugins=[sys.modules[__name__]])
    if QUICK and quick.trained_anew():
        sys.exit("Part II's data or settings have changed. Run `make store-quick ARGS=--weights`.")
    sys.exit(status)


if __name__ == "__main__":
    side_by_side([Path(name) for name in sys.argv[1:] if name != "--quick"], check)
