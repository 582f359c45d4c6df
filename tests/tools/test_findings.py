"""The README and the front page repeat what the stored chapters found."""

import re

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from compositional.display.site import front


def test_the_readmes_findings_are_the_stored_chapters(tool):
    files = tool("findings").generated()
    for path, text in files.items():
        stored = path.read_text(encoding="utf-8")
        if path.suffix == ".svg":  # Its layout moves with the fonts. Its labels hold its data.
            stored, text = (re.findall(r'aria-label="(.*?)"', each) for each in (stored, text))
        assert stored == text, "Run `make findings`."


def test_a_finding_is_the_answers_first_paragraph_and_says_if_it_is_quick(tmp_path):
    said = new_output("display_data", {"text/markdown": "It fails\n3 times.\n\nMore."})
    answer = new_code_cell(metadata={"tags": ["answer"]}, outputs=[said])
    cells = [new_markdown_cell("# A world\n\n**Is it so?**"), answer]
    nbformat.write(new_notebook(cells=cells), tmp_path / "06_title.ipynb")
    nbformat.write(new_notebook(cells=cells, metadata={"scale": "quick"}), tmp_path / "world.ipynb")

    found = front.finding(tmp_path, "06")
    assert (found.name, found.answer, found.chart) == ("chapter 6", "It fails 3 times.", None)
    quick = front.finding(tmp_path, "world")
    assert quick.name == "“A world”"
    assert "`quick`" in quick.answer
