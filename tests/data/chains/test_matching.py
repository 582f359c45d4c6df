import random
from pathlib import Path

import pandas as pd
import pytest

from compositional import InputError
from compositional.core.intervals import proportion
from compositional.data.chains.chain import built_in
from compositional.data.chains.matching import extract_answer, is_right, leads_with, matched_name
from compositional.models.pretrained import scoring

ROOT = Path(__file__).parents[3]
MANUAL = ROOT / "book" / "manual" / "methods.md"
AGREEMENT = ROOT / "tools" / "labelled_outputs" / "README.md"

# Each line is an output, and then the answer with its aliases.
RIGHT = """
St. Kitts. It is small. | Saint Kitts
Prof. Moriarty. | Prof Moriarty
J.R.R. Tolkien wrote it. | J. R. R. Tolkien
Yahoo! Japan | Yahoo! Japan
Tromso. | Tromsø
Wrocław | Wroclaw
Diyarbakir | Diyarbakır
PARIS | Paris
Simon and Garfunkel | Simon & Garfunkel
−7 degrees | -7
It is -7. | −7
2.5. | 2.5
1,300 people | 1300
1947 | 1947.0
A spider has eight legs. | 8
There are twenty-four hours in a day. | 24
6 | six
June 2nd, 1953. | 2 June 1953
She was crowned on the 2nd of June 1953. | 1953-06-02
Sept. 3, 1939 | 3 September 1939
He was born on July 9, 1956, in Concord. | 1956
B. | B
The answer is A. | A
A is the first letter. | A
Yes. It is. | yes
No, it is not. | no
It's Lima. | Lima
I think it's probably Lima. | Lima
Answer: Lima | Lima
Sure! The capital of Peru is **Lima**. | Lima
Sure!\\n\\nThe capital of Peru is Lima. | Lima
The capital of Peru is:\\n\\n- Lima | Lima
\\n\\nLima is the capital of Peru. | Lima
<think>Cusco? No.</think> Lima | Lima
Peru's capital is "Lima". | Lima
The capital is not Cusco, but Lima. | Lima
The capital is Lima, not Cusco. | Lima
I'm not sure, but I believe it is Lima. | Lima
Peru is a country in the Andes. Its capital is Lima. | Lima
The country is Peru, and its capital is Lima. | Lima
The country of Cusco is Peru. The capital of Peru is Lima. | Lima
The author of Emma is Jane Austen, who was born in England. | England
The capital of the country where Machu Picchu is located is Lima. | Lima
The country that borders Portugal is Spain. | Spain
Chopin was born in Żelazowa Wola, Poland, in 1810. | Poland
Emma was written by the English novelist Jane Austen. | Jane Austen
The author of Emma is the English novelist Jane Austen. | Jane Austen
Emma is a novel by Jane Austen, published in 1815. | Jane Austen
The author is none other than Dame Agatha Christie. | Agatha Christie
Kyoto is an old city in Japan. | Japan
Laos is a country in Southeast Asia. | Asia
The continent is known as Eastern Europe. | Europe
The poet is a native speaker of Welsh. | Welsh
Quebec is a French-speaking province. | French
Stanford. | Stanford University
the African continent | Africa
the Gobi Desert | Gobi
Kilimanjaro | Mount Kilimanjaro
The maker is Apple Inc. | Apple
the Kingdom of Norway | Norway
Persian or Farsi | Persian | Farsi
Bombay (Mumbai) | Mumbai
She plays tennis. | tennis
He was born in the U.S. He died there. | United States | US
Москва. | москва
The domain is .no, I think. | .no
The symbol is **€**. | €
₹, the sign of the rupee | ₹
copper is a metal | copper
copper conducts well | copper
Lima sits on the coast. | Lima
Lima too. | Lima
folk music | folk
True: Graz is a city in Austria. | Austria
大阪です。 | 大阪
the Thai baht. | baht
It is the South African rand. | rand
the € sign | €
Welsh descent | Welsh
"""
WRONG = """
Austria-Hungary. | Austria
Austria-Hungary. | Hungary
Equatorial Guinea | Guinea
It is Papua New Guinea. | New Guinea
The answer is the Gulf of Mexico. | Mexico
South Africa | Africa
Northern Ireland | Ireland
Napoleon's brother Joseph. | Napoleon
Napoleon’s brother | Napoleon
Elizabeth I. | Elizabeth
Henry VIII | Henry VII
Oxford University | Oxford
Apollo 13 | Apollo
Node.js | Node
Theo van Gogh | Vincent van Gogh | van Gogh | Gogh
table tennis | tennis
the Canadian dollar | Jamaican dollar | dollar
12.75. | 12
12,000 | 12
12 million | 12
It is -12. | 12
1914-1918 | 1914
twenty-four | 20
May 12, 1820 | 12
June 3, 1953 | 2 June 1953
1953 | 2 June 1953
a kind of fish | A
A town in Wales. | A
It is unknown. | Italy | IT
Nobody has told us. | US
one of the largest | 1
It is not Lima. | Lima
It isn't Lima. | Lima
Lima is not the capital. | Lima
I don't think it is Lima. | Lima
Cusco, not Lima. | Lima
Lima or Cusco | Lima
Cusco or Lima | Lima
It is either Lima or Cusco. | Lima
Cusco, Lima and Arequipa | Lima
The capital is Cusco, which is far from Lima. | Lima
Cusco is older than Lima. | Lima
It is a town near Lima. | Lima
It lies south of Lima. | Lima
Cusco. Lima is on the coast. | Lima
The capital is Cusco. Lima is on the coast. | Lima
Cusco.\\nThe capital of Peru is Lima. | Lima
Cusco, and the capital of Peru is Lima. | Lima
The capital is Cusco. The largest city is Lima. | Lima
<think>It is Lima | Lima
Is it Lima? I do not know. | Lima
The capital of Monaco is Nice. | Monaco
The capital of the country that is home to Monaco is Nice. | Monaco
the largest in Asia | Asia
Brahms was a famous German composer. | German
Chile is a country, bordering Peru to the north, Bolivia to the east. | Bolivia
北京 | 背景
copper sulfate | copper
Copper sulfate. | copper
It is calcium hydrogen carbonate, a salt. | calcium
nitrogen oxides | nitrogen
Stockholm syndrome | Stockholm
NZ$ | $
It is not €. | €
£ | €
大阪城です。 | 大阪
copper sulfate dissolves in water | copper
the Danish krone | Norwegian krone | krone
not the Thai baht | baht
"""


def cases(listed):
    return [line.replace("\\n", "\n").split(" | ") for line in listed.strip().splitlines()]


@pytest.mark.parametrize(("listed", "right"), [(RIGHT, True), (WRONG, False)], ids=[1, 0])
def test_each_kind_of_output(listed, right):
    assert [case for case in cases(listed) if is_right(*case[:2], case[2:]) != right] == []


def generated(raw, names):
    """What generation keeps of a text that comes three characters to a token."""
    for tokens in range(1, len(raw) // 3 + 2):
        output, over = scoring._output(raw[: 3 * tokens], tokens, names)
        if over:
            break
    return output


def test_generation_keeps_all_that_decides_the_mark():
    for raw, *names in cases(RIGHT) + cases(WRONG):
        if "<think>" not in raw:  # A prompt closes that block itself.
            assert bool(matched_name(generated(raw, names), names)) == bool(
                matched_name(raw, names)
            ), raw


def test_any_name_is_right_in_any_frame_and_no_other_name_is():
    rng = random.Random(0)
    names = sorted({entity.name for c in built_in() for entity in (c.bridge, c.answer)})
    frames = ["{}", " {}.\nThe next", "The answer is {}.", "It is **{}**, I think.", "{} is right."]
    for name in names:
        frame, other = rng.choice(frames), rng.choice(names)
        assert is_right(frame.format(name), name), (frame, name)
        assert not is_right(f"It is not {name}.", name)
        assert name in other or not is_right(frame.format(other), name), (frame, name, other)


def test_an_output_that_equals_the_answer_is_right_whatever_its_characters():
    rng = random.Random(0)
    pieces = ["not", "or", "Is", "the", "<think>", "St", "May", *"aZ7 .,:?!|\n*'\"-_$₨é\u0301東ب🙂"]
    for _ in range(400):
        answer = rng.choice(["", " "]).join(rng.choices(pieces, k=rng.randint(1, 5)))
        if answer.strip():
            assert is_right(answer, answer, bridge=[answer, f"Mount {answer}"]), answer
            assert matched_name(f" {answer.strip()}.\nQ:", ["Lima", answer]), answer


@pytest.mark.parametrize(
    ("output", "answer", "bridge", "right"),
    [
        ("Mt. Cameroon.", "Cameroon", "Mount Cameroon", False),
        ("The answer is the River Niger.", "Niger", "the Niger River", False),
        ("Stanford", "Stanford University", "Stanford", False),
        ("Panama", "Panamá", "Panama", False),
        ("UK", ".uk", "United Kingdom|UK", False),
        ("It is Panamá.", "Panamá", "Panama", True),
        ("It is .uk", ".uk", "UK", True),
        ("Mount Cameroon is in Cameroon.", "Cameroon", "Mount Cameroon", True),
        ("the Niger River", "Niger River", "Niger", True),
        ("It is the city of Djibouti.", "Djibouti", "Djibouti", True),
    ],
)
def test_to_repeat_the_bridge_is_no_answer(output, answer, bridge, right):
    assert is_right(output, answer)
    assert is_right(output, answer, bridge=bridge) == right


def test_any_text_gets_a_mark_and_a_spelling_from_within_it():
    rng = random.Random(0)
    pieces = ["Lima", "the", "is", "not", "of", "May", "St", *"A4.,:\n(*'-−é\u0301\ud800& "]
    for _ in range(500):
        output = rng.choice(["", " "]).join(rng.choices(pieces, k=rng.randrange(12)))
        names = ["Lima", "4 May", "A", "&", ""]
        assert matched_name(output, names) in output
        assert matched_name(output, names) or not leads_with(output, names)


@pytest.mark.parametrize("loop", ["the city of ", "Lima, ", "is ", "\n", "Sure. ", "Cusco "])
def test_a_model_that_loops_is_read_to_an_end(loop):
    assert not is_right(f"It is {loop * 60}near Quito", "Quito")
    assert not is_right(loop * 10_000 + "x" * 1000 + " Quito", "Quito")


def test_only_the_very_answer_leads():
    assert leads_with("The capital of the country of Lyon is France.", ["France"])
    for output in ("Lyon, France", "Lyon is a city in France.", "France's capital"):
        assert not leads_with(output, ["France"])


def test_the_answer_in_a_sentence_is_found_with_no_name_to_look_for():
    for output in (
        "The capital of Peru is **Lima**. It is old",
        "He was born in Lima, Peru",
        "Lima",
    ):
        assert extract_answer(output) == "Lima"
    for output in ("the euro", "Lima, Peru", "Antoine de Saint-Exupéry", "Gone with the Wind", ""):
        assert extract_answer(output) == output


def test_arguments_as_a_table_holds_them():
    assert is_right("In 1947.", 1947.0)
    assert is_right("America", "United States", "USA|America")
    assert not is_right("U", "United States", "USA")
    assert not is_right("", "Lima")
    for arguments, named in [
        ((None, "a"), "output"),
        (("a", " "), "answer"),
        (("a", "a", 3), "ali"),
    ]:
        with pytest.raises(InputError, match=named):
            is_right(*arguments)


def table(page, heading):
    """The rows of the page's table that starts so."""
    lines = page.read_text(encoding="utf-8").partition(heading)[2].partition("\n\n")[0].splitlines()
    return [line[2:-2].split(" | ") for line in lines[2:]]


def labelled(draw):
    return pd.read_csv(ROOT / "tools" / "labelled_outputs" / f"model_labelled_{draw}.csv")


def test_the_manuals_examples():
    rows = table(MANUAL, "| | Answer | Right |")
    marks = [(is_right(right, answer), is_right(wrong, answer)) for _, answer, right, wrong in rows]
    assert set(marks) == {(True, False)}


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        ("Saint Kitts", "St. Kitts", "St. Lucia"),
        ("yen", "the Japanese yen", "the Korean won"),
        ("Napoleon", "Emperor Napoleon", "Napoleon's brother"),
        ("−7", "-7 degrees", "7 degrees"),
        ("€", "The sign is €.", "€5"),
        ("1953", "on 2 June 1953", "1953-1955"),
        ("A", "The answer is A.", "A town in Wales."),
        ("Lima", "It is Peru, whose capital is Lima.", "It is Cusco, far from Lima."),
        ("Japan", "Kyoto is a city in Japan.", "the largest city in Japan"),
        ("Monaco", "The capital of Monaco is Monaco.", "The capital of Monaco is Nice."),
    ],
)
def test_a_right_output_is_told_from_a_near_miss(answer, right, wrong):
    assert is_right(right, answer)
    assert not is_right(wrong, answer)


def test_the_manual_gives_the_agreement_with_the_labels():
    rows, first = labelled("test"), labelled("first")
    pairs = list(zip(rows["output"], rows["names"].str.split("|"), strict=True))
    ours = pd.Series([is_right(output, names[0], names[1:]) for output, names in pairs])
    substring = pd.Series([any(n.lower() in o.lower() for n in names) for o, names in pairs])
    disputed, chat = rows["released"] != substring, rows["model"].str.endswith("Instruct")
    assert (len(rows), disputed.sum(), chat.sum()) == (300, 100, 100)

    def figures(marks):
        agrees = marks == rows["label"]
        share, counts = proportion(agrees), (agrees[disputed].sum(), agrees[chat].sum())
        interval = f"{share.low:.1%} to {share.high:.1%}"
        return [f"{agrees.sum()} ({share.estimate:.1%})", interval, *map(str, counts)]

    computed = list(map(figures, (ours, rows["released"], substring)))
    assert [row[1:] for row in table(AGREEMENT, "| Rule | Agrees")] == computed
    missed = rows[ours != rows["label"]].itertuples()
    listed = table(AGREEMENT, "| Prompt's subject")
    for (_, answer, start, label), row in zip(listed, missed, strict=True):
        assert row.output.strip().startswith(start.removesuffix(" …"))
        assert (row.names.split("|")[0], row.label) == (answer, label == "right")
    agreed = first["draft"] == first["label"]
    assert f"{agreed.sum()} ({agreed.mean():.1%}) of a first" in AGREEMENT.read_text("utf-8")
    agrees, interval, *_ = computed[0]
    stated = f"for {agrees[:-1]}, with a 95% interval of {interval})."
    stated += f" A test for a substring agrees for {(substring == rows['label']).sum()}."
    assert stated in MANUAL.read_text("utf-8")


def test_cells_count_as_they_do_in_a_file():
    assert is_right("USA", "United States|USA")
    for empty in (None, float("nan"), ""):
        assert is_right("Lima", "Lima", empty)
        assert not is_right("None", "Lima", empty)


@pytest.mark.parametrize("code", ["HI", "OK", "well", "answer"])
def test_one_word_on_a_line_of_its_own_is_the_answer_and_no_aside(code):
    output = f"{code}.\nThe ISO code of Japan is JP."
    assert not is_right(output, "JP")
    assert is_right(output, code)
    for aside in ("Sure!\n", "Okay.\n\n", "Answer:\n"):
        assert is_right(f"{aside}The ISO code of Japan is JP.", "JP")
