"""constructions.csv, from `generalize` and from `scrub`."""

import random
from dataclasses import replace

import pandas as pd
import pytest

from compositional import InputError, generalize, scrub

CONDITION = ["task", "pattern", "model", "split"]


@pytest.fixture
def own(reversals, tmp_path):
    """A folder in the format of COGS, in which a sentence's case is its length."""
    pairs = sorted(set(reversals))
    random.Random(0).shuffle(pairs)
    (folder := tmp_path / "own").mkdir()
    for split, part in {"train": pairs[160:], "test": pairs[:40], "gen": pairs[40:160]}.items():
        lines = [f"{a}\t{b}\t{'NA' if len(a) < 7 else '007'}" for a, b in part]
        (folder / f"{split}.tsv").write_text("\n".join(["source\ttarget\tcase", *lines]))
    return folder


def read(folder):
    return pd.read_csv(folder / "constructions.csv", dtype=str, keep_default_na=False)


def test_our_language_has_three_constructions_that_add_up(tiny, tmp_path):
    results = generalize("sp", scale=tiny)
    results.save(tmp_path / "out")
    table = pd.read_csv(tmp_path / "out" / "constructions.csv")
    sources = [source.split() for source, _ in results.datasets["sp", "pp-iobj"].gen]
    totals = table.query("pattern == 'pp-iobj' and model == 'base'").set_index("construction")
    assert set(totals.index) == {"double object", "to with PP last", "to then by"}
    assert totals["total"].sum() == len(sources)
    assert set(table.query("pattern == 'pp-subj'")["construction"]) == {"active", "passive"}
    assert "double object" in results.summary()


def test_a_files_own_case_is_the_construction(own, learning):
    results = generalize(data=own, scale=replace(learning, mask_controls=()))
    run, held_out = results.runs["sp", "own"], results.datasets["sp", "own"].gen
    rows = results.constructions.query("model == 'base'").set_index("construction")
    long = [pair for pair in held_out if len(pair[0]) == 7]
    assert 0 < rows["accuracy"]["007"] == run.accuracy(long).estimate
    assert rows["total"].to_dict() == {"007": len(long), "NA": len(held_out) - len(long)}


def test_two_commands_in_one_folder_keep_each_others_rows(own, letter_concepts, learning, tmp_path):
    given = {"data": own, "scale": replace(learning, mask_controls=())}
    trained = generalize(**given)
    scrubbed = scrub(concepts=letter_concepts / "leace_b", **given)
    trained.save(out := tmp_path / "out")
    alone = read(out)
    for results in (scrubbed, trained, scrubbed, trained):
        results.save(out)
        both = read(out)
        kept = both.query("command == 'generalize'")[list(alone)].reset_index(drop=True)
        pd.testing.assert_frame_equal(kept, alone)
        assert list(both)[: scrubbed.constructions.shape[1]] == list(scrubbed.constructions)
        assert (both["command"] == "scrub").sum() == len(scrubbed.constructions)

    keys = [*CONDITION, "concept", "control"]
    sums = scrubbed.constructions.groupby(keys)[["correct", "total"]].sum()
    whole = scrubbed.table.query("split == 'gen'").set_index(keys)[["correct", "total"]]
    pd.testing.assert_frame_equal(sums, whole.sort_index())
    erased = scrubbed.constructions.query("concept == 'b' and control == 'none'")
    assert erased["verdict"].notna().all()
    assert list(erased["effect"]) == pytest.approx(list(erased.eval("accuracy - control_accuracy")))

    (out / "constructions.csv").write_text("my notes")
    for results in (trained, scrubbed):
        with pytest.raises(InputError, match=r"constructions\.csv, which was changed"):
            results.save(out)
