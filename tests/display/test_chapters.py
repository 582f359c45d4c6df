from types import SimpleNamespace

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from compositional.display import chapters
from compositional.display.site import front, notebooks
from compositional.papers import page


def chapter(scale="standard"):
    said = new_output(
        "display_data", {"text/markdown": "Yes, in 3 {term}`chains <chain>`.\n\nMore."}
    )
    cells = [
        new_markdown_cell("# 9. Title\n\n**Is it so,\nor not?**\n\nAn **example**."),
        new_code_cell(metadata={"tags": ["answer"]}, outputs=[said]),
        new_code_cell(metadata={"tags": ["solution"]}),
    ]
    return new_notebook(cells=cells, metadata={"scale": scale})


def test_the_answer_stands_between_the_question_and_the_example():
    first, _, solution = chapters.for_site(chapter())["cells"]
    text = first["source"]
    assert text.index("or not?**") < text.index("Yes, in 3 chains.") < text.index("An **example")
    assert "More." not in text
    assert "quick" not in text
    assert "hide-cell" in solution["metadata"]["tags"]
    assert "`quick`" in chapters.for_site(chapter("quick"))["cells"][0]["source"]


def test_the_front_page_repeats_the_answers_of_chapters_and_the_appendix(tmp_path):
    for name in ("06_title.ipynb", "appendix.ipynb"):
        nbformat.write(chapter(), tmp_path / name)
    assert front.findings(tmp_path, ["06", "appendix"], prefix="book/").splitlines() == [
        "- [**Is it so, or not?**](book/06_title.ipynb) Yes, in 3 chains.",
        "- [**Is it so, or not?**](book/appendix.ipynb) Yes, in 3 chains.",
    ]


def test_a_check_waits_for_a_stub_and_fails_a_wrong_answer():
    @page.exercise
    def check(double):
        assert double(2) == 4

    def stub(x):
        raise NotImplementedError

    assert check(stub).data == page.UNSOLVED
    assert check(lambda x: 2 * x).data == "The check passes."
    with pytest.raises(AssertionError):
        check(lambda x: x)


@pytest.mark.parametrize("repository", ["", "some/book"])
def test_a_downloaded_chapter_pins_what_built_it(repository, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_REPOSITORY", repository)
    monkeypatch.setenv("GITHUB_SHA", "abc123")
    stored = chapter()
    path = tmp_path / "09_title.ipynb"
    stored.cells[
        0
    ].source += " A {term}`gap`. See [the rule](manual/x.md#y) and [a paper](https://a.org/b.md)."
    nbformat.write(stored, path)
    app = SimpleNamespace(outdir=tmp_path, env=SimpleNamespace(doc2path=lambda _: path))
    context = {"page_source_suffix": ".ipynb", "body": "<h1>Title</h1>"}
    notebooks.offer(app, "", "", context, None)

    alone = nbformat.read(tmp_path / "notebooks" / path.name, 4)
    nbformat.validate(alone)
    first, install, *rest = alone.cells
    assert first.source.endswith("A gap. See the rule and [a paper](https://a.org/b.md).")
    assert not [cell for cell in rest if cell.outputs]
    pin = "git+https://github.com/some/book@abc123" if repository else tmp_path.as_uri()
    assert f'%pip install --quiet "compositional @ {pin}' in install.source
    colab = "colab.research.google.com/github/some/book/blob/notebooks/09_title.ipynb"
    assert (colab in context["body"]) == bool(repository)
