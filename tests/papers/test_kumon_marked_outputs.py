"""How a model's output is marked against its target."""

import re

from hypothesis import given
from hypothesis import strategies as st

from compositional import parse
from compositional.papers.kumon2025 import outputs

TOKENS = st.lists(st.sampled_from("abc"), max_size=8)


def test_an_output_stays_text():
    hostile = '</script><script>alert("x")</script>'
    page = outputs.compared([(hostile, hostile, {hostile: hostile})]).data
    assert "<script" not in page
    assert "&lt;script" in page


@given(target=TOKENS, output=TOKENS)
def test_a_wrong_output_always_has_a_mark_and_reads_as_it_was_said(target, output):
    tokens = outputs.marked(target, output)
    assert [token for token, tag in tokens if tag != "del"] == output
    assert all(tag == "span" for _, tag in tokens) == (target == output)


def test_an_omission_is_struck_out_and_glossed():
    sentence = parse("Emma gave the girl a hat.")
    said = sentence.japanese.replace("少女 に ", "")
    page = outputs.compared([(sentence.english, sentence.japanese, {"model": said})])
    assert re.findall("<del><ruby>(.*?)<rt>(.*?)<", page.data) == [("少女", "girl"), ("に", "to")]
    assert "与え<rt>give<" in page.data
