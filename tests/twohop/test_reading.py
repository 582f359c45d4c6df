"""Files as people save them give the chains of a clean one, or a message that names the cause."""

import csv
import io
import json
import subprocess
import sys
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compositional import InputError, read_chains
from compositional.twohop.data import reading

HEADER = ["subject", "first_hop", "bridge", "second_hop", "answer", "answer_aliases"]
ROWS = [
    ["1984", "the author of {}", "George Orwell", "the birth year of {}", "1903", ""],
    ["007", "the creator of {}", "Ian Fleming", "the city of birth of {}", "London", "Mayfair|LDN"],
    ["Windhoek", "the country of {}", "Namibia", "the code of {}", "NA", ""],
    ["Война и мир", "the author of {}", "Толстой", "the estate of {}", "Ясная Поляна", ""],
    ['"Señor", a song; live', "the singer of {}", "Dylan", "{}'s home", "Minnesota", ""],
]


def text(rows, delimiter=",", **options):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter, **{"lineterminator": "\n"} | options).writerows(rows)
    return file.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content, name="chains.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_chains(tmp_path / name, **options)

    return read


def test_a_clean_file(read):
    chains = read(text([HEADER, *ROWS]))
    assert [c.subject for c in chains] == [row[0] for row in ROWS]
    assert [c.answer.name for c in chains] == [row[4] for row in ROWS]
    assert chains[1].answer.aliases == ("Mayfair", "LDN")
    assert chains[0].first_hop.wordings == ("the author of {}", "{}'s author")
    assert chains[4].second_hop.wordings == ("{}'s home",)


RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
SAVED = {
    "semicolons": text([HEADER, *ROWS], ";"),
    "tabs": text([HEADER, *ROWS], "\t"),
    "Excel": "\ufeffsep=;\r\n" + text([HEADER, *ROWS], ";", lineterminator="\r\n"),
    "old Mac": text([HEADER, *ROWS], lineterminator="\r"),
    "quoted": text([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "headings": text([[f" {name.replace('_', ' ').title()} " for name in HEADER], *ROWS]),
    "a title": 'My "chains, by subject\n,,,\n\n' + text([HEADER, *ROWS]),
    "blank rows": text([HEADER, [], ROWS[0], [""] * 6, [" "], *ROWS[1:], []]),
    "extra columns": text(["", "notes", *row, ""] for row in [HEADER, *ROWS]),
    "reordered": text(row[::-1] for row in [HEADER, *ROWS]),
    "two files joined": text([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]),
    "padded": text([HEADER, *([f"{cell}\xa0 " for cell in row] for row in ROWS)]),
    "capitals": text([HEADER, *ROWS]).replace(",the ", ",The "),
    "decomposed": unicodedata.normalize("NFD", text([HEADER, *ROWS])),
    "JSON Lines": "\ufeff" + "\r\n\r\n".join(map(json.dumps, RECORDS)).replace('"1984"', "1984"),
    "names in one cell": text([HEADER, *ROWS]).replace("London,Mayfair|LDN", "London|Mayfair,LDN"),
    "singular": text([HEADER, *ROWS]).replace("aliases", "alias"),
    "a JSON list": json.dumps(RECORDS).replace('"Mayfair|LDN"', '["Mayfair", "LDN"]'),
}


@pytest.mark.parametrize("how", SAVED)
def test_as_people_save_them(read, how):
    assert read(SAVED[how], "chains.txt") == read(text([HEADER, *ROWS]))


@given(st.text(st.sampled_from(list("aé語 ,;\t\"'=<\n|{}")), max_size=12), st.sampled_from(",;\t"))
def test_any_subject_survives(tmp_path_factory, subject, delimiter):
    path = tmp_path_factory.mktemp("any") / "chains.csv"
    path.write_text(text([HEADER, [f"x{subject}", *ROWS[0][1:]]], delimiter), encoding="utf-8")
    assert read_chains(path)[0].subject == " ".join(f"x{subject}".split())


def test_every_bad_row_is_named_by_its_line(read):
    good = ",".join(ROWS[0])
    lines = [
        *("A title", ",".join(HEADER), '"two\nlines",' + good.partition(",")[2], ""),
        good.replace("George Orwell", ""),
        good.replace("author of {}", "author"),
        good.replace("year of {}", "year of {} is"),
        good + ",one too many",
        good.replace("1984", "long " * 200),
        good.replace("1903", "?"),
        good.replace("1984", '"Weird" Al'),
        good,
        good.replace("1903", '"1903'),
    ]
    with pytest.raises(InputError) as refusal:
        read("\n".join(lines))
    causes = ["bridge is empty", "first_hop needs", "noun phrase", "more cells", "limit is 800"]
    causes += ["no letter or digit", "quotes", "quotes"]
    said = str(refusal.value).splitlines()
    for message, line, cause in zip(said, [6, 7, 8, 9, 10, 11, 12, 14], causes, strict=True):
        assert f"chains.csv, line {line}: " in message
        assert cause in message


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (text([HEADER, ROWS[0]]).replace("the author of {}", "{} was written by"), "noun phrase"),
        (text([HEADER, ROWS[0]]).replace("the author of", "Who wrote"), "noun phrase"),
        (text([HEADER, ROWS[0]]).replace("1903", "Washington, D.C."), "more cells"),
        (text([HEADER, *ROWS[:3]]).replace("1903,", '1903,"').replace("NA,", 'NA,"'), "next rows"),
        ("", "the header lacks subject"),
        (text([HEADER]), "no two-hop chains"),
        (text([HEADER[:4], ROWS[0][:4]]), "line 1: the header lacks answer"),
        (text([[*HEADER, "Answer"], ROWS[0]]), "two columns named answer"),
        (text([HEADER, *ROWS]).encode("utf-16"), "not UTF-8"),
        (text([HEADER, ROWS[4]]).encode("cp1252"), "line 2: it is not UTF-8"),
        ('{"subject": {}}\n{"subject"\n[]', "(?s)line 1: subject is not text.*line 2.*line 3"),
        (json.dumps(RECORDS[0] | {"subject": "\ud800"}), "control character"),
        ('{"a": ' + "[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_other_files_are_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_MEGABYTES"])
def test_limits(read, monkeypatch, limit):
    monkeypatch.setattr(reading, limit, 1)
    with pytest.raises(InputError, match="limit of 1 "):
        read(text([HEADER, *ROWS]) + "\n" * 10**6)


def test_labels_may_be_left_out_when_asked(read):
    content = (
        "subject,first hop,second hop\nMisery,the author of {}|the writer of {},the home of {}"
    )
    [chain] = read(content, labelled=False)
    assert (chain.bridge.name, chain.first_hop.wordings[1]) == ("", "the writer of {}")


def test_a_bad_file_is_refused_before_torch_is_imported(tmp_path):
    (tmp_path / "bad.csv").write_text("subject\nMisery")
    command = [sys.executable, "-X", "importtime", "-m", "compositional", "diagnose", "bad.csv"]
    done = subprocess.run([*command, "--out", "out"], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 1
    assert "bad.csv, line 1" in done.stderr.splitlines()[-1]
    assert "torch" not in done.stderr
