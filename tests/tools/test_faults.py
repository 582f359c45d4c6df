"""Plant a fault in a copy, and see a check of CI catch it. `make check-release` runs this."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from compositional.core import cache
from compositional.display.theme import MIME_TYPE

pytestmark = pytest.mark.release

ROOT = Path(__file__).parents[2]
WARM = cache.folder()  # It is keyed by code, so a fault's results are kept apart.

DIFFERS = "Cell outputs differ"
IN_CODE = {
    "a lens without its norm": (
        (
            "methods/logit_lens.py",
            "states.flatten(0, 1), norm)",
            "states.flatten(0, 1), False)",
        ),
        ("02_lens", DIFFERS),
    ),
    "a push that starts a token late": (
        (
            "methods/steering.py",
            "prompt.subject, prompt.last)",
            "prompt.subject + 1, prompt.last)",
        ),
        ("03_intervention", DIFFERS),
    ),
    "a patch one token past the description": (
        (
            "models/pretrained/prompts.py",
            "description=holding(end),",
            "description=holding(end) + 1,",
        ),
        ("04_locating", DIFFERS),
    ),
    "a matcher that ignores aliases": (
        (
            "data/chains/matching.py",
            "for name in names for form",
            "for name in [*names][:1] for form",
        ),
        ("01_error_taxonomy", DIFFERS),
    ),
    "an edit of the wrong sign": (
        ("methods/creme.py", "delta[:, None]", "-delta[:, None]"),
        ("05_creme", DIFFERS),
    ),
    "an eraser that does nothing": (
        ("methods/leace.py", "svd_tol=1e-8, shrink", "svd_tol=1e8, shrink"),
        ("07_leace", "LEACE left"),
    ),
    "a mask that is ignored": (
        (
            "experiments/seq2seq/runs.py",
            "changes.enter_context(self.mask.applied(self.model))",
            "pass",
        ),
        ("06_sget_generalization", DIFFERS),
    ),
}


@pytest.fixture
def copy(tmp_path):
    for name in ("book", "compositional", "tools"):
        shutil.copytree(ROOT / name, tmp_path / name)
    return tmp_path


def check(copy, chapter, *options):
    env = {"PYTHONPATH": str(copy), "COMPOSITIONAL_CACHE": str(WARM), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "tools/check_book.py", *options, f"book/{chapter}.ipynb"]
    return subprocess.run(command, cwd=copy, env=os.environ | env, capture_output=True, text=True)


@pytest.mark.parametrize(("fault", "caught"), IN_CODE.values(), ids=IN_CODE)
def test_a_fault_in_the_code_is_caught(copy, fault, caught):
    (file, right, wrong), (chapter, sign) = fault, caught
    code = (path := copy / "compositional" / file).read_text(encoding="utf-8")
    assert code.count(right) == 1
    path.write_text(code.replace(right, wrong), encoding="utf-8")
    done = check(copy, chapter, "--quick")
    assert done.returncode == 1
    assert sign in done.stdout, done.stdout


def test_with_no_fault_those_chapters_pass(copy):
    for _, (chapter, _) in IN_CODE.values():
        assert check(copy, chapter, "--quick").returncode == 0, chapter


def unchanged(cell):
    pass


def stale(cell):
    [rows, *_] = cell.outputs[0].data[MIME_TYPE]["datasets"].values()
    rows[0]["accuracy"] += 0.001


def unrun(cell):
    cell.update(outputs=[], execution_count=None)


@pytest.mark.parametrize(
    ("change", "sign"), [(unchanged, "passed"), (stale, "outputs differ"), (unrun, "saved unrun")]
)
def test_a_fault_in_the_stored_outputs_is_caught(copy, change, sign):
    notebook = nbformat.read(path := copy / "book" / "06b_subnetworks.ipynb", 4)
    change(next(cell for cell in notebook.cells if "beside_the_paper(" in cell.source))
    nbformat.write(notebook, path)
    done = check(copy, path.stem)
    assert done.returncode == (change is not unchanged)
    assert sign in done.stdout
