"""`compare`, on the diagnosis that the first release stored and on altered copies of it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from compositional import InputError, cli, compare
from compositional.api.figures import write_result
from compositional.core.intervals import paired_difference
from compositional.experiments.twohop.comparison import difference

RELEASED = Path(__file__).parents[1] / "releases" / "540474f" / "diagnosis"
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
        (folder := tmp_path / name).mkdir()
        text = rows if isinstance(rows, str) else rows.to_csv(index=False)
        (folder / "items.csv").write_text(text, encoding="utf-8", newline="")
        about = json.loads((RELEASED / "diagnose.json").read_bytes()) | {"model": f"org/{name}"}
        (folder / "diagnose.json").write_text(json.dumps(about | changes))
        return folder

    return save


def test_the_gap_is_on_the_chains_that_all_know(saved):
    found = compare(RELEASED, saved("tuned", later()), saved("less", released()[:-2]))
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


def test_chains_are_matched_by_content(saved):
    expected = compare(RELEASED, saved("same", later()), names=["a", "b"])
    assert expected.table["difference_low"][1] < -1 / 12 < expected.table["difference_high"][1]
    renumbered = later().sample(frac=1, random_state=0).assign(chain=range(100, 114))
    reworded = renumbered.replace("author", "writer", regex=True)
    relabelled = renumbered.replace({"answer": {"Prague": "Praha"}})
    unnamed = later().assign(subject="", composed_prompt="Q: " + later()["composed_prompt"])
    cases = [
        (RELEASED, renumbered, None),
        (RELEASED, reworded, "prompts of 12 chains"),
        (RELEASED, relabelled, "'Prague' against 'Praha'"),
        (saved("bare", released().assign(subject="")), unnamed, "prompts of 14 chains"),
    ]
    for at, (first, rows, warning) in enumerate(cases):
        found = compare({"a": first, "b": saved(f"case{at}", rows)})
        pd.testing.assert_frame_equal(found.table, expected.table)
        pd.testing.assert_frame_equal(
            found.changed.drop(columns="subject"), expected.changed.drop(columns="subject")
        )
        assert [warning in each for each in found.warnings] == [True] * bool(warning)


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
    first, rows = saved("first", released().replace(odd)), later().replace(odd)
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
        (
            {
                "opening": "<user>"
                + json.loads((RELEASED / "diagnose.json").read_bytes())["opening"]
            },
            "chat template",
        ),
    ],
)
def test_an_unequal_footing_is_a_warning(saved, changes, warning):
    found = compare(RELEASED, saved("other", released(), **changes))
    [given] = found.warnings
    assert warning in given
    assert f"Warning: {given}" in str(found)


def test_other_demonstrations_do_not_hide_a_chat_template(saved):
    base = saved("base", released(), demonstrations=["A."], opening="A.\n")
    for name, opening in {"bare": "", "chat": "<user>"}.items():
        other = saved(name, released(), demonstrations=[], opening=opening)
        assert ("chat template" in str(compare(base, other))) == bool(opening)


def test_models_with_one_name_are_told_apart(saved):
    def names(*given):
        return list(compare(*given).table["model"])

    before, after = (saved(name, released(), model="org/m") for name in ("before", "after"))
    assert names(before, after) == ["m (before)", "m (after)"]
    assert names(before, before) == ["m (1)", "m (2)"]
    assert names(before, saved("x", released(), model="other/m")) == ["org/m", "other/m"]
    assert names(before, saved("y", released(), model="/a/mended/adapter"))[1] == "mended/adapter"


def test_each_mistake_names_its_cause(saved, tmp_path):
    text, latin = released().to_csv(index=False), saved("latin", "")
    (latin / "items.csv").write_bytes(text.replace("→", "é").encode("cp1252"))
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
        "not UTF-8": latin,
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


def test_figures_from_before_are_kept_and_named(tmp_path, capsys):
    (tmp_path / "figures").mkdir()
    (tmp_path / "figures" / "lost.svg").touch()
    write_result(tmp_path, {"report.html": b""}, {}, [])
    assert "still has lost.svg from before" in capsys.readouterr().err
    assert (tmp_path / "figures" / "lost.svg").exists()


def test_the_command(saved, tmp_path):
    def run(*arguments):
        return CliRunner().invoke(cli.app, ["compare", *map(str, arguments)])

    first = shutil.copytree(RELEASED, tmp_path / "first")
    second = saved("second", later(), model="<b>=x")
    done = run(first, second, "--out", out := tmp_path / "out", "--figures", "SVG")
    assert "-8.3 points against model" in done.stdout
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "<title>Comparison: model, &lt;b&gt;=x</title>" in page
    assert list(pd.read_csv(out / "changed.csv")["chain"]) == [2, 1, 3, 7, 14]
    assert (out / "gaps.csv").read_bytes() == (out / "figures/gap_data.csv").read_bytes()
    assert "&lt;b&gt;=x" in (out / "figures/difference.svg").read_text(encoding="utf-8")
    assert "would replace the report" in str(run(first, second, "--out", first).exception)

    nothing = saved("nothing", released().assign(outcome="a hop unknown"))
    assert "cannot be compared" in run(first, nothing, "--out", out, "--figures=pdf").stdout


def test_with_a_bridge_for_each_chain_the_interval_is_agresti_and_mins():
    rng = np.random.default_rng(0)
    for size in (8, 40, 300):
        ours, theirs = (pd.Series(rng.random(size) < share) for share in rng.random(2))
        for other in (theirs, ours):
            found = difference(ours, other, pd.Series(range(size)))
            assert found == pytest.approx(paired_difference(ours, other))


@pytest.mark.parametrize("sizes", [[3] * 30, [54, 20, 12, 8, 8] + [2] * 25 + [1] * 48])
@pytest.mark.parametrize(("mended", "broken"), [(0.3, 0.1), (0.04, 0.0)])
def test_the_interval_covers_the_truth_where_chains_change_together(sizes, mended, broken):
    rng, covered = np.random.default_rng(0), []
    bridges = pd.Series(np.repeat(range(len(sizes)), sizes))
    for _ in range(100):
        fate = pd.Series(np.repeat(rng.random(len(sizes)), sizes))
        found = difference(fate > 1 - broken, fate < mended, bridges)
        covered.append(found.low <= broken - mended <= found.high)
    assert np.mean(covered) >= 0.9
