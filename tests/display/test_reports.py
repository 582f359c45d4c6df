"""What the reports say, and the figures that a result saves."""

import html
import re
import struct
from dataclasses import replace
from xml.etree import ElementTree

import pandas as pd
import pytest

from compositional import InputError, compare, diagnose, load, repair
from compositional.core.files import csv_bytes
from compositional.display.report import parts


def entries(folder):
    """The text of each chain's entry, by its number, in the page's order."""
    page = (folder / "report.html").read_text(encoding="utf-8").partition("\n<script>")[0]
    texts = (
        " ".join(html.unescape(re.sub(r"<script.*?</script>|<[^>]*>", "", entry)).split())
        for entry in re.findall("<details>.*?</details>", page, re.DOTALL)
    )
    return {int(re.search(r"Chain (\d+)\.", text)[1]): text for text in texts}


def words(path):
    return {node.text for node in ElementTree.parse(path).iter() if node.text}


def test_a_diagnosis_shows_its_evidence(found, tmp_path):
    found.save(out := tmp_path / "out")
    shown = entries(out)
    # The failures, then those with an unknown hop, where the near miss is first, then the success.
    assert list(shown) == [3, 5, 6, 7, 2, 1, 4]
    assert "If “Tolstoy” is right too, add it to bridge_aliases." in shown[2]
    assert "is right too" not in shown[1]
    assert "The city of 大阪 Days is Atlantis" in shown[3]
    assert "Also right: Naniwa | Ōzaka." in shown[3]
    assert "Short-cut: the short-cut prompt gets the same" in shown[3]
    assert "That needs no lens, and no lens that passed its controls could read" in shown[3]
    assert "By asking, the answer was lost first." in shown[5]
    assert "By asking, the third bridge was lost first." in shown[6]
    assert "First hop Not asked." in shown[7]
    assert "4 of 6 first hops, 6 second hops, 2 of 2 third hops, 1 of 1 fourth hop," in str(found)
    assert "67% of 3 with 2, 100% of 1 with 3, 100% of 1 with 4" in str(found)
    page = (out / "report.html").read_text(encoding="utf-8")
    assert re.search("<li>The first hop was [^<]* 1 of 7 chains", page)
    assert {"hop", "bridge", "cloze", "zero-shot"} <= set(re.findall("<b>(.*?)</b>", page))
    assert "That needs 4 different bridges with the same first relation" in page

    # The picture holds the very rank that the table has.
    for item in found.items.query("outcome == 'failure'").itertuples():
        read = found.picture(item.chain).table.query("counted and target == 'bridge'")
        assert read["rank"].min() == item.bridge_rank
    tokens = found.picture(3).table.drop_duplicates("position")
    assert {"大", "阪"} <= set(tokens["token"])
    assert "".join(tokens.query("counted")["token"]).strip().endswith("s is")
    found.picture(6).save(tmp_path / "six.svg")
    assert {"third bridge: Vltava", "► A token that counts toward the best rank."} <= words(
        tmp_path / "six.svg"
    )
    with pytest.raises(InputError, match="number of a failure"):
        found.picture(4)

    figures = found.figures
    counts = figures["lens"].table.query("position == 'last'").groupby(["hops", "outcome"])["n"]
    lens = found.lens.query("not shared_token").drop_duplicates("chain")
    assert counts.max().to_dict() == lens.groupby(["hops", "outcome"]).size().to_dict()
    figures["lens"].save(tmp_path / "lens.svg")
    assert {"third bridge", "last token: failure, n = 1"} <= words(tmp_path / "lens.svg")

    both = compare(found, out)
    assert (both.about["shared"], both.warnings, len(both.changed)) == (7, [], 0)
    assert list(both.by_hops["estimate"][::2]) == list(figures["gap"].table["estimate"])


def test_each_failure_has_one_kind_of_error_everywhere(found, tmp_path):
    kinds = {3: "distortion", 5: "hasty answer", 6: "hasty answer", 7: "undetermined"}
    chains = found.items["chain"]
    items = found.items.assign(
        error_type=chains.map(kinds).fillna(""),
        bridge_seen=chains.map({3: False, 5: True, 6: True}).astype("boolean"),
        reader="names",
    )
    found = replace(found, items=items, lens=found.lens[:0], patches=found.patches[:0])
    found.save(out := tmp_path / "out")

    assert "Kinds of error: hasty answer 2, distortion 1, undetermined 1." in str(found)
    assert "Of the 4 failures, a lens that passed its controls (matching names)" in str(found)
    assert "sees the bridge in 2, misses it in 1, and could not read 1." in str(found)
    assert "gives the kind of 0, which leaves 1 undetermined." in str(found)
    drawn = found.figures["kinds"].table.set_index("kind")
    assert drawn["count"].to_dict() == {
        "incomplete reasoning": 0,
        "short-cut": 0,
        "distortion": 1,
        "hasty answer": 2,
        "undetermined": 1,
    }
    assert drawn["share"].sum() == 1
    shown = entries(out)
    assert "Distortion: a lens that passed its controls does not see the bridge" in shown[3]
    assert "Hasty answer: a lens that passed its controls sees the last bridge" in shown[5]
    assert "Undetermined: its short-cut prompt could not be asked" in shown[7]
    assert list(pd.read_csv(out / "items.csv").filter(like="error_type")) == ["error_type"]


@pytest.mark.usefixtures("short_fits")
def test_an_adapter_is_named_with_its_base_and_the_chains_that_it_was_fitted_on(
    scripted, file, tmp_path
):
    before = diagnose(file)
    assert "base" not in before.about
    (fixed := tmp_path / "fixed").mkdir()
    edit = load(scripted).edit([("Misery is", "King is")], layers=0)
    edit.save(fixed / "adapter")
    (fixed / "repair.json").write_text("{}")
    assert diagnose(file, model=fixed / "adapter").about["fitted"] is None

    # A later file may word a chain otherwise, or have its prompt alone.
    first, second, third = (before.items.iloc[[at]] for at in range(3))
    rows = [
        first.assign(test="correction", prompt=first["composed_prompt"], subject=""),
        second.assign(test="specificity", prompt=second["composed_prompt"]),
        third.assign(test="correction", prompt="In other words"),
    ]
    (fixed / "repairs.csv").write_bytes(csv_bytes(pd.concat(rows)))
    after = diagnose(file, model=fixed / "adapter")
    assert (after.about["base"], after.about["fitted"]) == ("tiny", [1, 3])
    assert str(after).startswith("fixed/adapter, an adapter on tiny.")
    assert "The adapter was fitted to fix 2 of these 5 chains." in str(after)
    after.save(tmp_path / "after")
    page = (tmp_path / "after" / "report.html").read_text(encoding="utf-8")
    assert re.search(r"Revision: \w+\+\w+\.", page)
    assert "pretrained" not in page.partition("\n<script>")[0]


def test_a_sample_and_skipped_rows_are_disclosed(scripted, file):
    rows = pd.read_csv(file, dtype=str, keep_default_na=False).assign(
        second_bridge="", third_hop=""
    )
    rows.loc[4, ["second_bridge", "third_hop"]] = "Somewhere", "the flag of {}"
    said = str(diagnose(rows, limit=1))
    assert "Of 5 rows, 4 read and 1 skipped: it has 3 hops" in said
    assert "a random 1 of 4 chains" in said
    assert "Of 1 chain," in said


@pytest.mark.usefixtures("short_fits")
def test_only_a_prompt_that_was_right_can_be_broken(scripted, file, tmp_path):
    done = repair(file)
    marks = {
        "correct_before": [False, False, True, True],
        "correct_after": [True, False, True, False],
    }
    tests = {"test": ["correction"] * 2 + ["specificity"] * 2, "kind": ""}
    done = replace(done, items=done.items[:4].assign(**marks, **tests), further=done.further[:0])
    fixed, broken = str(done).splitlines()[2:4]
    assert fixed == "Fixed: 1 of 2 failures, asked as they were edited."
    assert broken.startswith("Broken: 1 of 2 prompts that had been right.")
    assert done.items["prompt"][3] in broken
    done.save(out := tmp_path / "out", figures=["svg"])
    page = (out / "report.html").read_text(encoding="utf-8")
    assert re.findall('"result">([^<]*)', page) == ["broken", "fixed", "still wrong", "kept"]
    assert list(pd.read_csv(out / "figures/tests_data.csv")["before"]) == [0, 1]
    assert "The tests of the edit" in words(out / "figures/tests.svg")


def test_one_prompts_chart_saves_in_each_format(scripted, tmp_path):
    model = load(scripted)
    text = "<a\x07 & =b"
    reading = model.lens(text, track=["=King"])
    for name in ("a.svg", "a.PDF", "a.png"):
        reading.save(tmp_path / "new" / name)
    assert "rank, where 1 is the top" in words(tmp_path / "new/a.svg")
    assert (tmp_path / "new/a.PDF").read_bytes().startswith(b"%PDF")
    png = (tmp_path / "new/a.png").read_bytes()
    assert struct.unpack(">I", png[png.index(b"pHYs") + 4 :][:4])[0] == round(300 / 0.0254)
    data = pd.read_csv(tmp_path / "new/a_data.csv")
    assert list(data["score"]) == pytest.approx(list(reading.table["score"]))
    assert set(data["target"]) == {"'=King"}

    patched = model.patch(text, "King is", answer="USA")
    patched.save(tmp_path / "patch.svg")
    assert len(pd.read_csv(tmp_path / "patch_data.csv")) == len(patched.table)
    for path in ("a.jpg", "a", tmp_path / "patch.svg" / "a.svg", None):
        with pytest.raises(InputError, match="path must be"):
            patched.save(path)


def test_a_chat_models_question_is_not_said_to_follow_the_opening():
    chat = {"opening": "<user>Go on.<assistant>", "demonstrations": [], "settings": {"name": ""}}
    chat["demonstrations_from"] = "a list"
    few_shot = chat | {"opening": "A is B.\n", "demonstrations": ["A is B."]}
    assert "user's whole turn" in parts.how_asked(chat).text
    assert "user's whole turn" not in parts.how_asked(few_shot).text
