"""Chapter 7's studies of pretrained models: their sentences, their verdicts and their cache."""

from collections import Counter

import pandas as pd
import pytest

from compositional import InputError, load
from compositional.display import theme
from compositional.papers.pretrained import agreement, charts, parts_of_speech, verdicts
from compositional.papers.pretrained.sentences import SPLITS, WORDS, sentences
from tests.fixtures.labelled import labelled_texts

CONDITIONS = ("intact", "erased", *verdicts.CONTROLS)


def test_no_noun_is_in_two_splits_and_each_verb_agrees_with_its_head():
    singulars = set(WORDS["nouns"].split())
    nouns = []
    for split in SPLITS:
        own = sentences(split)
        assert len(set(Counter((each.head, each.nearest) for each in own).values())) == 1
        for each in own:
            words = each.prompt.split()
            assert (words[1] not in singulars) == (each.verb in ("are", "were", "have"))
            assert (words[-1] not in WORDS["nouns"].split()) == (each.nearest == "plural")
            assert len(each.labels("head")) == len(each.given("head")) == len(words)
        nouns += {each.prompt.split()[1] for each in own} & singulars
    assert sorted(nouns) == sorted(WORDS["nouns"].split())


def planted(verdict="erased", **wrong):
    """100 head nouns, of which each condition gets the first so many wrong."""
    items = pd.DataFrame(
        {"noun": "head", "condition": name, "group": n, "right": n >= wrong.get(name[:6], 0)}
        for name in CONDITIONS
        for n in range(100)
    )
    checks = pd.DataFrame({"condition": CONDITIONS}).assign(
        noun="head", probe=0.5, majority=0.5, verdict=verdict
    )
    return verdicts.reliance({"items": items, "checks": checks}).at["head", "verdict"]


def test_a_number_is_judged_only_if_its_erasure_passes_its_checks():
    assert [planted(erased=n) for n in (50, 10, 0)] == ["needed", "in doubt", "not needed"]
    assert planted("erasure failed", erased=50) == "not tested"
    assert planted(erased=50, random=20) == "not tested"


def test_the_agreement_study_runs_once_and_is_drawn(model, monkeypatch):
    model = load(model)
    settings = agreement.Settings(layers=(1,), steps=2, fitted_groups=6, tested_groups=1)
    numbers, pruned = agreement.erasures(model, settings), agreement.subnetwork(model, settings)
    assert len(numbers["items"]) == 2 * 4 * 48
    assert verdicts.resistance(pruned["items"])[0][::3] == (0, 24)  # No gate has shut.
    for chart in (charts.erased_numbers(numbers["items"], "A"), charts.masks(pruned["items"], "A")):
        assert b"with a distractor" in theme.picture(chart, "svg")
    monkeypatch.setattr(agreement, "_erase", None)
    pd.testing.assert_frame_equal(agreement.erasures(model, settings)["items"], numbers["items"])


def test_the_agreement_study_erases_as_the_public_call_does(model):
    model = load(model)
    settings = agreement.Settings(layers=(1,), steps=2, fitted_groups=6, tested_groups=1)
    fitted = sentences("fit", settings.fitted_groups)
    eraser = model.erase(
        [each.prompt for each in fitted],
        [each.labels("head") for each in fitted],
        given=[each.given("head") for each in fitted],
        layers=settings.layers,
        groups=[each.group for each in fitted],
    )
    checks = agreement.erasures(model, settings)["checks"].query("noun == 'head'")
    assert checks["loss"].tolist() == pytest.approx(eraser.table["loss"].tolist())


def test_parts_of_speech_are_read_from_a_file_and_the_records_name_their_origin(model, tmp_path):
    lines = [f"{text}\t{' '.join(tags)}" for text, tags in zip(*labelled_texts(30), strict=True)]
    (path := tmp_path / "dev.tsv").write_text("\r\n".join([*lines, ""]), encoding="utf-8-sig")
    found = parts_of_speech.compute(load(model), path, seed=0)
    assert (found.about["sentences"], found.tables["erasure"]["rank"].max()) == (30, 2)
    path.write_text("no tab here")
    with pytest.raises(InputError, match="Line 1"):
        parts_of_speech.read_tagged(path)

    runs = parts_of_speech.recorded()
    assert all({"command", "commit", "seed", "hardware"} <= set(run.about) for run in runs)
    table = parts_of_speech.pooled(runs)
    assert b"pythia-160m" in theme.picture(charts.loss_increases(table, "A"), "svg")
    as_harmful = table.assign(increase_high=table["increase_high"].max())
    assert set(verdicts.harms(as_harmful)["verdict"]) == {"no more harm"}
    assert "not tested" not in set(verdicts.harms(table)["verdict"])
