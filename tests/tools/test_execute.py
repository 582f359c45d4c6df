"""tools/execute.py, on notebooks of a cell or two."""

import subprocess
import sys
from pathlib import Path

import nbformat

ROOT = Path(__file__).parents[2]


def test_a_failing_cell_fails_the_build_and_progress_is_not_stored(tmp_path):
    def execute(code):
        path = tmp_path / "chapter.ipynb"
        nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)]), path)
        other = tmp_path / "01.ipynb"  # It is of the other part, so the two run side by side.
        nbformat.write(nbformat.v4.new_notebook(), other)
        command = [sys.executable, ROOT / "tools" / "execute.py", other, path]
        done = subprocess.run(command, capture_output=True, text=True)
        return done, nbformat.read(path, 4).cells[0].outputs

    done, outputs = execute(
        "from compositional.core.progress import say; say('half way'); print(6 * 7)"
    )
    assert (done.returncode, [output.text for output in outputs]) == (0, ["42\n"])
    assert "half way" in done.stderr
    done, _ = execute("1 / 0")
    assert done.returncode == 1
    assert "ZeroDivisionError" in done.stderr
