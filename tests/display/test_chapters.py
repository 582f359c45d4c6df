import re
from types import SimpleNamespace

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from compositional.display import chapters
from compositional.display.site import notebooks
from compositional.papers import page


def chapter(scale="standard"):
    said = new_output("display_data", {"text/markdown": "Yes, in 3 chains.\n\nMore."})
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


def test_anchors_and_the_label_stand_above_the_first_table_or_chart():
    said = new_output("display_data", {"text/markdown": "A sentence."})
    drawn = new_output("display_data", {chapters.CHART: {}})
    tags = ["published", "picture", "claim-needs syntax", "claim-growth-mt", "recorded"]
    stored = chapter()
    stored.cells.append(new_code_cell(metadata={"tags": tags}, outputs=[said, drawn, drawn]))
    before, marks, *after = chapters.for_site(stored)["cells"][-1]["outputs"]
    assert (before, after) == (said, [drawn, drawn])
    html = marks["data"]["text/markdown"]
    claims = [chapters.claim_anchor(name) for name in ("needs syntax", "growth, mt")]
    assert re.findall('id="(.*?)"', html) == ["picture", *claims]
    assert "Sources: recorded from an earlier run; published by the authors." in html
    assert "at the standard scale" in chapters.label(stored.cells[-1], "quick")


def test_a_fold_needs_a_heading():
    stored = chapter()
    stored.cells.append(new_markdown_cell("## More\nText.", metadata={"tags": ["fold"]}))
    assert chapters.FOLD in chapters.for_site(stored)["cells"][-1]["source"]
    stored.cells[-1].source = "Text."
    with pytest.raises(ValueError, match="must open with a heading"):
        chapters.for_site(stored)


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
    ].source += " A gap. See [the rule](manual/x.md#y) and [a paper](https://a.org/b.md)."
    stored.cells.append(new_markdown_cell("![Two\nhops](diagrams/hops.svg)"))
    (tmp_path / "diagrams").mkdir()
    (tmp_path / "diagrams" / "hops.svg").write_text(
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 9 9"><circle r="4"/></svg>'
    )
    nbformat.write(stored, path)
    app = SimpleNamespace(outdir=tmp_path, env=SimpleNamespace(doc2path=lambda _: path))
    context = {"page_source_suffix": ".ipynb", "body": "<h1>Title</h1>"}
    context["pathto"] = lambda name, resource: f"../{name}"
    notebooks.offer(app, "", "", context, None)

    alone = nbformat.read(tmp_path / "notebooks" / path.name, 4)
    nbformat.validate(alone)
    first, install, *rest = alone.cells
    assert first.source.endswith("A gap. See the rule and [a paper](https://a.org/b.md).")
    assert not [cell for cell in rest if cell.get("outputs")]
    assert rest[-1].source.startswith('<img alt="Two hops" width="520" src="data:image/png;')
    assert str(tmp_path) not in nbformat.writes(alone)
    if repository:
        assert install.source.endswith('@ git+https://github.com/some/book@abc123"')
    else:
        assert install.source.endswith(f"%pip install --quiet ./{notebooks.WHEEL}")
        link = re.search(f'"../notebooks/{notebooks.WHEEL}" download>(.*?)<', context["body"])
        assert f'"{link[1]}"' in install.source
    colab = "colab.research.google.com/github/some/book/blob/notebooks/09_title.ipynb"
    assert (colab in context["body"]) == bool(repository)
