"""How a translator's Japanese is read back into English."""

from compositional import parse
from compositional.papers.kumon2025 import outputs


def test_each_part_of_a_translation_gets_its_role():
    sentence = parse("Liam said that Emma gave the girl in the room a hat.")
    assert outputs.read_back(sentence.english, sentence.japanese) == [
        "subject: Liam",
        "subject: Emma",
        "recipient: girl in room",
        "direct object: hat",
        "verb: give",
        "verb: say",
    ]


def test_an_omitted_word_is_named():
    sentence = parse("Emma gave the girl a hat.")
    assert outputs.left_out(sentence, sentence.japanese.replace("少女 に ", "")) == ["girl"]
    assert outputs.left_out(sentence, sentence.japanese) == []


def test_an_output_that_repeats_itself_is_cut_short():
    assert outputs.read_back("", "帽子 を " * 50)[outputs.MAX_PARTS :] == ["…"]
    assert outputs.read_back("", "帽子 " * 50) == [f"no role: {'hat ' * outputs.MAX_WORDS}…"]
