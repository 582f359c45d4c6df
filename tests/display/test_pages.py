import json
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pandas as pd

from compositional.display import tables, theme
from compositional.display.sphinx import ChartPlugin
from compositional.papers.kumon2025.tables import outputs

ROOT = Path(__file__).parents[2]
HOSTILE = '</script><script>alert("x")</script>'


def test_text_in_a_chart_stays_text():
    spec = {"description": HOSTILE, "data": {"values": [{"word": HOSTILE}]}}
    data = SimpleNamespace(mime_type=theme.MIME_TYPE, content=spec)
    [node] = ChartPlugin.handle_mime(None, data, False)
    html = node.astext()
    assert html.count("<script") == html.count("</script") == 1
    assert json.loads(re.search(r'json">(.*)</script>', html)[1]) == spec


def test_text_in_a_table_stays_text():
    pages = [
        tables.table(pd.DataFrame({HOSTILE: [HOSTILE]})),
        outputs([(HOSTILE, HOSTILE, {HOSTILE: HOSTILE})]),
    ]
    assert all("<script" not in page.data and "&lt;script" in page.data for page in pages)


def test_an_output_is_marked_where_it_leaves_its_target():
    page = outputs([("source", "a b c", {"model": "a x c y"})])
    assert re.findall("<mark>(.*?)</mark>", page.data) == ["x", "y"]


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
