"""Plant a fault in a copy, and see a check catch it. `make check-release` runs the checks.

Each fault names its function by importing it, and `make test` plants every one. So a rename that
would void a fault fails at once.
"""

import inspect
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import nbformat
import pytest

from compositional import Run
from compositional.core import cache
from compositional.data.chains import matching
from compositional.display.chapters import CHART
from compositional.methods import creme, leace, logit_lens, steering
from compositional.models.pretrained.prompts import Prompter

ROOT = Path(__file__).parents[2]
WARM = cache.folder()  # It is keyed by code, so a fault's results are kept apart.
DIFFERS = "outputs differ"


class Fault(NamedTuple):
    function: Callable
    right: str
    wrong: str
    chapter: str  # The one that must catch it.
    message: str = DIFFERS

    def planted(self):
        """The function's file, and that file's text with the fault in it."""
        path = Path(inspect.getsourcefile(inspect.unwrap(self.function)))
        source = inspect.getsource(self.function)
        assert source.count(self.right) == 1, "This fault no longer applies."
        faulty = source.replace(self.right, self.wrong)
        return path.relative_to(ROOT), path.read_text(encoding="utf-8").replace(source, faulty)


FAULTS = {
    "a matcher that ignores aliases": Fault(
        matching._answers,
        right="for name in names for form",
        wrong="for name in [*names][:1] for form",
        chapter="01_error_taxonomy",
    ),
    "a lens without its norm": Fault(
        logit_lens.read, right="norm=norm", wrong="norm=False", chapter="02_lens"
    ),
    "an intervention that raises the bridge": Fault(
        steering.lower_logits,
        right="return h + delta_v",
        wrong="return h - delta_v",
        chapter="03_intervention",
    ),
    "a patch one token past the description": Fault(
        Prompter._tokenized,
        right="token_at(description_end - 1)",
        wrong="token_at(description_end - 1) + 1",
        chapter="04_locating",
    ),
    "an edit of the wrong sign": Fault(
        creme.creme_update,
        right="b = (v - wk)",
        wrong="b = (wk - v)",
        chapter="05_creme",
    ),
    "a mask that is ignored": Fault(
        Run.acting_as,
        right="changes.enter_context(self.mask.applied(self.model))",
        wrong="self.mask.applied(self.model)",
        chapter="06_sget_generalization",
    ),
    "an eraser that does nothing": Fault(
        leace.span,
        right="singular_values > SMALLEST_SINGULAR_VALUE",
        wrong="singular_values > 1 / SMALLEST_SINGULAR_VALUE",
        chapter="07_leace",
        message="assert torch.allclose(erased_x, leace(x, z)(x)",  # The formula, written out.
    ),
}


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_a_fault_still_applies(fault):
    path, text = fault.planted()
    assert text != (ROOT / path).read_text(encoding="utf-8")
    compile(text, path, "exec")
    assert (ROOT / "book" / f"{fault.chapter}.ipynb").exists()
    # With a name of its own, it could be caught for a NameError, and not for what it does.
    right, wrong = (set(re.findall(r"[A-Za-z_]\w*", code)) for code in (fault.right, fault.wrong))
    assert wrong <= right | {"False"}


@pytest.fixture
def copy(tmp_path):
    for name in ("book", "compositional", "tools"):
        shutil.copytree(ROOT / name, tmp_path / name)
    return tmp_path


def run_tool(copy, *words):
    env = {"PYTHONPATH": str(copy), "COMPOSITIONAL_CACHE": str(WARM), "OMP_NUM_THREADS": "1"}
    return subprocess.run(
        [sys.executable, *words],
        cwd=copy,
        env=os.environ | env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


@pytest.mark.release
@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_a_chapter_passes_until_a_fault_is_planted_in_the_code(copy, fault):
    check = ["tools/quick.py", "check", f"book/{fault.chapter}.ipynb"]
    clean = run_tool(copy, *check)
    assert clean.returncode == 0, clean.stdout
    path, text = fault.planted()
    (copy / path).write_text(text, encoding="utf-8")
    faulty = run_tool(copy, *check)
    assert faulty.returncode == 1
    assert fault.message in faulty.stdout, faulty.stdout


def unchanged(cell):
    pass


def accuracies(cell):
    """The rows of the cell's chart that have an accuracy."""
    charts = [each.data[CHART] for each in cell.get("outputs", []) if CHART in each.get("data", {})]
    rows = [row for chart in charts for rows in chart["datasets"].values() for row in rows]
    return [row for row in rows if "accuracy" in row]


def stale(cell):
    accuracies(cell)[0]["accuracy"] += 0.001


def unrun(cell):
    cell.update(outputs=[], execution_count=None)


@pytest.mark.release
@pytest.mark.parametrize(
    ("change", "message"), [(unchanged, "passed"), (stale, DIFFERS), (unrun, "saved unrun")]
)
def test_a_fault_in_the_stored_outputs_is_caught(copy, change, message):
    path = copy / "book" / "appendix.ipynb"
    notebook = nbformat.read(path, 4)
    change(next(cell for cell in notebook.cells if accuracies(cell)))
    nbformat.write(notebook, path)
    done = run_tool(copy, "tools/check_book.py", path)
    assert done.returncode == (change is not unchanged)
    assert message in done.stdout
