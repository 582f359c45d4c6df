"""`compare`, on the diagnosis that release 540474f stored and on altered copies of it."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from compositional import InputError, cli, compare
from compositional.core.intervals import paired_difference
from compositional.experiments.twohop.comparison import UNKNOWN

RELEASED = Path(__file__).parents[1] / "releases" / "540474f" / "diagnosis"
ABOUT = json.loads((RELEASED / "diagnose.json").read_bytes())
# The release failed chains 1, 3, 7, 9 and 11, and did not know a hop of 14.
LATER = {1: "success", 3: "success", 2: "failure", 7: "a hop unknown", 14: "success"}


def released():
    return pd.read_csv(RELEASED / "items.csv", dtype=str, keep_default_na=False)


def later():
    rows = released()
    return rows.assign(outcome=rows["chain"].astype(int).map(LATER).fillna(rows["outcome"]))


@pytest.fixture
def saved(tmp_path):
    def save(name, rows, **changes):
        folder = tmp_path / name
        folder.mkdir()
        text = rows if isinstance(rows, str) else rows.to_csv(index=False)
        (folder / "items.csv").write_text(text, encoding="utf-8", newline="")
        about = ABOUT | {"model": f"org/{name}"}
        (folder / "diagnose.json").write_text(json.dumps(about | changes))
        return folder

    return save


def report_rows(found, folder):
    """The cells of each row in the report's tables."""
    found.save(folder)
    page = (folder / "report.html").read_text(encoding="utf-8")
    return [re.findall("<td[^>]*>(.*?)</td>", row) for row in re.findall("<tr><td.*", page)]


def test_all_that_changed_comes_first_and_has_one_count_everywhere(saved, tmp_path):
    # The third model does not know chain 2, which the second broke. It is counted all the same.
    third = released().assign(outcome=["failure", UNKNOWN, *released()["outcome"][2:13], "failure"])
    found = compare(RELEASED, saved("tuned", later()), saved("third", third))
    assert str(found).splitlines()[0] == (
        "From model to tuned, 5 of 14 chains changed. Damaged: 2 (1 broken, and 1 with a hop lost)."
        " Improved: 3 (2 fixed, and 1 with a hop gained, 1 of them now right). Successes went from"
        " 8 to 10."
    )
    names = ["broken", "hop_lost", "mended"]
    assert found.counts[names].values.tolist() == [[1, 1, 2], [0, 1, 0]]
    assert found.table[names][1:].values.tolist() == found.counts[names].values.tolist()
    rows = report_rows(found, tmp_path / "out")
    assert rows[:2] == [["tuned", "14", *"11210"], ["third", "14", *"01001"]]
    assert [(row[0][6:], row[-1]) for row in rows[2:9]] == [
        ("2", "broken"),
        ("7", "hop lost, was wrong"),
        ("1", "fixed"),
        ("3", "fixed"),
        ("14", "hop gained, now right"),
        ("2", "hop lost, was right"),
        ("14", "hop gained, still wrong"),
    ]
    assert rows[2][2] == "Leo Tolstoy"


@pytest.mark.parametrize("outcome", ["success", "failure"])
def test_a_lost_hop_never_lowers_a_gap(saved, outcome):
    rows = released()
    damaged = rows.assign(outcome=rows["outcome"].replace(outcome, UNKNOWN))
    both = saved("a", with_shortcuts(rows, {})), saved("b", with_shortcuts(damaged, {}))
    found = compare(*both)
    expected = {"success": [5 / 13, 1], "failure": [5 / 13, 5 / 13]}[outcome]
    for table in (found.table, found.without_shortcuts, found.by_hops):
        assert list(table["estimate"]) == pytest.approx(expected)
    assert "A chain with a hop lost counts as wrong." in str(found)
    assert "do not show that damage" in str(compare(*both, known_to_all=True))


@pytest.mark.parametrize(
    ("record", "said", "marked"),
    [
        ({"base": "m", "fitted": [101, 102]}, "b was fitted on 1 of the 2 chains that it fixed", 2),
        ({"base": "m", "fitted": None}, "what it was fitted on is not recorded", 0),
        ({"model": "repaired/adapter"}, "what it was fitted on is not recorded", 0),
    ],
)
def test_an_adapters_fixes_of_its_own_chains_are_marked(saved, tmp_path, record, said, marked):
    renumbered = later().assign(chain=range(101, 115))
    found = compare(RELEASED, saved("b", renumbered, **record), names=["a", "b"])
    assert said in str(found).splitlines()[1]
    assert sum("fitted on it" in row[-1] for row in report_rows(found, tmp_path / "out")) == marked
    assert "fitted" not in str(compare(RELEASED, saved("plain", renumbered)))


def test_the_gap_can_be_on_the_chains_that_all_know(saved):
    given = RELEASED, saved("tuned", later()), saved("less", released()[:-2])
    found = compare(*given, known_to_all=True)
    # Chains 13 and 14 are not in the third, and the second does not know 7.
    assert (found.about["shared"], found.about["known"], found.warnings) == (12, 11, [])
    table = found.table.set_index("model")
    assert (11 * table["estimate"]).round().to_dict() == {"model": 4, "tuned": 3, "less": 4}
    assert table.loc["tuned", ["mended", "broken"]].tolist() == [2, 1]
    assert table["difference"].tolist()[1:] == pytest.approx([-1 / 11, 0])
    assert found.changed[["model", "chain", "change"]].values.tolist() == [
        ["tuned", 2, "broken"],
        ["tuned", 1, "mended"],
        ["tuned", 3, "mended"],
        ["tuned", 7, "hop lost"],
    ]


def with_shortcuts(rows, sources):
    """`sources` has the `shortcut_from` of each chain that has a shortcut, or is untested."""
    column = rows["chain"].map(lambda chain: sources.get(int(chain), "neither"))
    return rows.assign(shortcut_from=column.where(rows["outcome"] != "a hop unknown", ""))


def test_the_second_gap_is_on_the_chains_that_no_shortcut_answers_in_any(saved):
    first = saved("first", with_shortcuts(released(), {1: "subject", 4: "relations"}))
    rows = with_shortcuts(later(), {4: "subject", 5: "subject", 6: "untested"})
    found = compare(first, saved("second", rows), known_to_all=True)
    # Both know all but 7 and 14. Of those, 2, 3 and 8 to 13 have no shortcut in either.
    counts = found.table[["n", "composed", "shortcut", "untested"]]
    assert counts.values.tolist() == [[12, 7, 1, 0], [12, 6, 2, 1]]
    second_gap = found.without_shortcuts[["n", "estimate", "mended", "broken"]]
    assert second_gap.values.tolist() == [[8, 3 / 8, 0, 0], [8, 3 / 8, 1, 1]]
    assert "Its successes: 6 composed, 2 shortcut and 1 untested." in str(found)
    assert "no shortcut answers, n = 8" in found.figures["gap_without_shortcuts"].chart.to_json()

    # R writes NA for an empty cell, and a spreadsheet may change the letter case.
    rows["shortcut_from"] = rows["shortcut_from"].str.title().replace("", "NA")
    text = rows.rename(columns={"shortcut_from": "Shortcut From"})[::-1].to_csv(sep=";")
    again = compare(first, saved("copy", text), names=["first", "second"], known_to_all=True)
    pd.testing.assert_frame_equal(again.table, found.table)
    pd.testing.assert_frame_equal(again.without_shortcuts, found.without_shortcuts)
    with pytest.raises(InputError, match="its shortcut_from is 'maybe'"):
        compare(first, saved("edited", text.replace("Untested", "maybe")))


@pytest.mark.parametrize("release", ["540474f", "91630a7"])
def test_an_earlier_releases_successes_are_untested(release, saved, tmp_path):
    earlier = RELEASED.parents[1] / release / "diagnosis"
    found = compare(earlier, saved("today", with_shortcuts(released(), {})))
    counts = found.table[["composed", "shortcut", "untested"]]
    assert counts.values.tolist() == [[0, 0, 8], [8, 0, 0]]
    assert found.without_shortcuts.empty
    assert "No chain is shown to need both hops" in str(found)
    found.save(tmp_path / "out")
    assert list(pd.read_csv(tmp_path / "out" / "gaps_without_shortcuts.csv")) == list(found.table)


def test_chains_are_matched_by_content(saved):
    expected = compare(RELEASED, saved("same", later()), names=["a", "b"])
    assert expected.table["difference_low"][1] < -1 / 13 < expected.table["difference_high"][1]
    renumbered = later().sample(frac=1, random_state=0).assign(chain=range(100, 114))
    reworded = renumbered.replace("author", "writer", regex=True)
    relabelled = renumbered.replace({"answer": {"Prague": "Praha"}})
    unnamed = later().assign(subject="", composed_prompt="Q: " + later()["composed_prompt"])
    cases = [
        (RELEASED, renumbered, None),
        (RELEASED, reworded, "prompts of 12 chains"),
        (RELEASED, relabelled, "'Prague' against 'Praha'"),
        (saved("unnamed", released().assign(subject="")), unnamed, "prompts of 14 chains"),
    ]
    for at, (first, rows, warning) in enumerate(cases):
        found = compare({"a": first, "b": saved(f"case{at}", rows)})
        pd.testing.assert_frame_equal(found.table, expected.table)
        pd.testing.assert_frame_equal(
            found.changed.drop(columns="subject"), expected.changed.drop(columns="subject")
        )
        assert len(found.warnings) == (1 if warning else 0)
        assert all(warning in each for each in found.warnings)


def test_the_same_number_or_labels_do_not_make_two_chains_one(saved):
    rows = released()
    other = rows.assign(
        subject=rows["subject"] + " II", composed_prompt=rows["composed_prompt"] + "?"
    )
    with pytest.raises(InputError, match="No chain is in all"):
        compare(RELEASED, saved("other", other))
    # Faust's two chains differ only in a relation that both diagnoses have.
    rows.loc[rows["subject"] == "Faust", "answer"] = "German"
    found = compare(saved("a", rows.drop(8)), saved("b", rows.drop(9)))
    assert found.about["shared"] == 12


@pytest.mark.parametrize("separator", ",;\t")
def test_a_spreadsheets_copy_gives_the_same(saved, separator):
    odd = {"subject": {"Faust": "007", "Candide": "'=1+1"}, "answer": {"Paris": "1947.0"}}
    first = saved("first", released().replace(odd))
    rows = later().replace(odd)
    expected = compare(first, saved("clean", rows), names=["a", "b"])
    rows = rows.replace({"007": "7", "'=1+1": "=1+1", "1947.0": "1947", "True": "WAHR"})
    rows = rows.sort_values("bridge").iloc[:, ::-1].rename(columns=str.upper).assign(Notes="x;\ny")
    text = rows.to_csv(index=False, sep=separator, lineterminator="\r\n")
    found = compare(
        first, saved("copy", f"\ufeffMy run\r\n\r\n{text}{separator * 21}\r\n"), names=["a", "b"]
    )
    pd.testing.assert_frame_equal(found.table, expected.table)
    pd.testing.assert_frame_equal(found.changed, expected.changed)
    assert found.warnings == []


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({"scoring": 2}, "scoring: version 1 against 2"),
        ({"style": "question"}, "cloze against question"),
        ({"opening": "", "demonstrations": []}, "different demonstrations"),
        ({"opening": "The capital of Peru is Lima.\n"}, "different demonstrations"),
        ({"opening": "<user>" + ABOUT["opening"]}, "chat template"),
    ],
)
def test_an_unequal_footing_is_a_warning(saved, changes, warning):
    found = compare(RELEASED, saved("other", released(), **changes))
    [given] = found.warnings
    assert warning in given
    assert f"Warning: {given}" in str(found)


def test_other_demonstrations_do_not_hide_a_chat_template(saved):
    base = saved("base", released(), demonstrations=["A."], opening="A.\n")
    for name, opening in {"zero-shot": "", "chat": "<user>"}.items():
        other = saved(name, released(), demonstrations=[], opening=opening)
        assert ("chat template" in str(compare(base, other))) == bool(opening)


def test_demonstrations_that_were_chosen_differently_are_named(saved):
    rows = saved("rows", released(), demonstrations=["A."], demonstrations_from="rows")
    none = saved("none", released(), demonstrations=[], demonstrations_from="none")
    assert "rows against none. Run both with the same" in compare(rows, none).warnings[0]


def test_models_with_one_name_are_told_apart(saved):
    def names(*given):
        return list(compare(*given).table["model"])

    before = saved("before", released(), model="org/m")
    after = saved("after", released(), model="org/m")
    assert names(before, after) == ["m (before)", "m (after)"]
    assert names(before, before) == ["m (1)", "m (2)"]
    assert names(before, saved("x", released(), model="other/m")) == ["org/m", "other/m"]
    assert names(before, saved("y", released(), model="a/fixed/adapter"))[1] == "fixed/adapter"


def test_each_mistake_names_its_cause(saved, tmp_path):
    text = released().to_csv(index=False)
    mistakes = {
        "does not exist": tmp_path / "absent",
        "has no diagnose.json": tmp_path,
        "holds a repair": RELEASED.with_name("repaired"),
        "a later release": saved("later", text, format_version=99),
        "lacks model": saved("nameless", text, model=None),
        "header lacks outcome": saved("cut", released().drop(columns="outcome")),
        "line 2: its outcome is 'ok'": saved("edited", text.replace("failure", "ok")),
        "line 15: its chain is 'Total'": saved("summed", text.replace("\n14,", "\nTotal,")),
        "has no rows": saved("empty", released()[:0]),
        "a result of diagnose, or its folder": 3,
    }
    for message, given in mistakes.items():
        with pytest.raises(InputError, match=message):
            compare(RELEASED, given)
    with pytest.raises(InputError, match="was given 1"):
        compare(RELEASED)
    with pytest.raises(InputError, match="2 different names"):
        compare(RELEASED, RELEASED, names=["a", "a"])


def test_a_file_of_chains_is_no_diagnosis(file):
    with pytest.raises(InputError, match=r"chains\.csv has no diagnose\.json beside it"):
        compare(file, file)


def test_the_command(saved, tmp_path):
    def run(*arguments):
        return CliRunner().invoke(cli.app, ["compare", *map(str, arguments)])

    first = shutil.copytree(RELEASED, tmp_path / "first")
    second = saved("second", later(), model="<b>=x")
    out = tmp_path / "out"
    done = run(first, second, "--out", out, "--figures", "SVG")
    assert "-7.7 points against model" in done.stdout
    assert "-8.3 points" in run(first, second, "--known-to-all", "--out", tmp_path / "all").stdout
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "<title>Comparison: model, &lt;b&gt;=x</title>" in page
    assert list(pd.read_csv(out / "changed.csv")["chain"]) == [2, 1, 3, 7, 14]
    assert (out / "gaps.csv").read_bytes() == (out / "figures/gap_data.csv").read_bytes()
    assert "&lt;b&gt;=x" in (out / "figures/difference.svg").read_text(encoding="utf-8")
    assert "files that compare did not write" in str(run(first, second, "--out", first).exception)

    nothing = saved("nothing", released().assign(outcome="a hop unknown"))
    assert "cannot be compared" in run(nothing, first, "--out", out, "--figures=pdf").stdout


def test_the_units_of_the_paired_interval_are_bridges(saved):
    def difference(bridges):
        before = saved(f"before{bridges[-1]}", released().assign(bridge_id=bridges))
        after = saved(f"after{bridges[-1]}", later().assign(bridge_id=bridges))
        return compare(before, after).table.loc[1, ["difference_low", "difference_high"]].tolist()

    # Agresti and Min's, for 1 broken and 2 fixed of 13, with a half added to each of four cells.
    broken, fixed, n = 1.5, 2.5, 15
    centre = (broken - fixed) / n
    margin = 1.959964 * np.sqrt(broken + fixed - (broken - fixed) ** 2 / n) / n
    assert difference(range(14)) == pytest.approx([centre - margin, centre + margin])
    assert np.isnan(difference([0, 1] * 7)).all()


@pytest.mark.parametrize("sizes", [[3] * 30, [54, 20, 12, 8, 8] + [2] * 25 + [1] * 48])
@pytest.mark.parametrize(("fixed", "broken"), [(0.3, 0.1), (0.04, 0.0)])
def test_the_interval_covers_the_truth_where_chains_change_together(sizes, fixed, broken):
    rng = np.random.default_rng(0)
    bridges = np.repeat(range(len(sizes)), sizes)
    covered = []
    for _ in range(100):
        fate = np.repeat(rng.random(len(sizes)), sizes)
        found = paired_difference(fate > 1 - broken, fate < fixed, clusters=bridges)
        covered.append(found.low <= broken - fixed <= found.high)
    assert np.mean(covered) >= 0.9
