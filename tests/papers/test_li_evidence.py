"""Part I's recorded runs, beside a study's own tables."""

import gzip
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from compositional import InputError, Study
from compositional.data.chains import matching
from compositional.data.chains.chain import built_in
from compositional.papers import page, recordings
from compositional.papers.li2024 import charts, claims, editing_charts, evidence, summaries

JUDGED = list(dict.fromkeys(rule.table for rule in claims.RULES.values()))
CHARTS = {
    "hops": lambda found: charts.gap(found, "A title"),
    "readings": lambda found: charts.unspoken_bridges(found, "A title"),
    "interchange": lambda found: charts.interchange(found, "A title"),
    "locating": lambda found: charts.patching(found, "sibling", "A title"),
    "heads": lambda found: charts.knock_outs(found, "A title"),
    "repairs": lambda found: editing_charts.four_tests(found.live, ["creme"], "A title"),
}
RELEASE_91630A7 = Path(__file__).parents[1] / "releases/91630a7/recorded"
RELEASE_540474F = Path(__file__).parents[1] / "releases/540474f/recorded/twohop"


@pytest.fixture
def gather_recorded(study, monkeypatch):
    """`gather`, with no analysis run, and with the recorded runs alone."""
    monkeypatch.setattr(evidence, "compute", lambda study, table: pd.DataFrame())

    def gather(table, folder=None):
        _, *recorded = evidence.gather(study, table, folder).runs.items()
        return evidence.Compared(table, dict(recorded))

    return gather


def test_a_recorded_run_reads_back_whole_and_holds_no_text(knowing, tmp_path, monkeypatch):
    knowing.settings = replace(knowing.settings, items=3)
    knowing.chains = knowing.chains[:36]
    tables = {name: evidence.compute(knowing, name) for name in evidence.TABLES}
    run = evidence.to_record(knowing, tables, "ours")
    run.record(tmp_path / "runs/tiny/run.json", "a command", "a commit")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(evidence, "compute", lambda study, table: tables[table])
    for name in evidence.TABLES:
        compared = evidence.gather(knowing, name, "runs")
        live = compared.live.select_dtypes("number")
        stored = compared.rows.drop(live.index).select_dtypes("number").reset_index(drop=True)
        assert len(live)
        pd.testing.assert_frame_equal(stored, live, rtol=1e-4, atol=0)

    files = list(tmp_path.glob("runs/tiny/*.csv.gz"))
    assert len(files) == len(tables)
    text = "".join(gzip.decompress(file.read_bytes()).decode() for file in files)
    # An everyday word, such as "answer", may stand in a heading too.
    names = {name for c in knowing.chains for name in (c.subject, c.bridge.name)}
    proper_names = [name for name in names if not name.islower()]
    assert proper_names
    assert not [name for name in proper_names if name in text]


def test_a_model_that_knows_nothing_gets_no_verdict_and_no_error(study):
    study.chains = study.chains[:8]
    assert set(study.hops()["outcome"]) == {"a hop unknown"}
    for name in JUDGED:
        found = evidence.gather(study, name, RELEASE_540474F)
        live, *_ = found.runs.values()
        alone = evidence.Compared(name, {"live": live})
        verdicts = claims.judged(alone)
        assert set(verdicts["verdict"]) == {"not tested"}
        assert "not tested" in page.verdicts(verdicts).data
        assert "no items" in CHARTS[name](alone).data


def test_the_books_runs_say_what_made_them():
    editors = recordings.recorded_in(recordings.FOLDER / "editors")
    for run in evidence.recorded() + editors:
        assert all(run.about[key] for key in ("command", "commit", "hardware"))
        assert 2 <= run.about["scoring"] <= matching.VERSION


def test_the_current_rule_gives_the_recorded_marks():
    chains = {chain.id: chain for chain in built_in()}
    rows = pd.read_csv(recordings.FOLDER / "built-in-360m" / "hops.csv.gz", keep_default_na=False)
    for row in rows.itertuples():
        chain = chains[row.chain]
        name = matching.matched_name(row.composed_output, chain.answer.names, chain.names_before(2))
        assert bool(name) == row.composed_correct


def test_the_books_runs_are_found_from_any_folder(gather_recorded, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    having = list(recordings.FOLDER.glob("*/hops.csv.gz"))
    assert gather_recorded("hops").rows["source"].nunique() == len(having) > 0
    with pytest.raises(InputError, match="folder has no recorded run"):
        gather_recorded("lens", "recorded")


def test_tables_with_no_positive_control_are_not_mixed_in(gather_recorded):
    [run] = recordings.recorded_in(RELEASE_540474F)
    for name in ("intervention", "locating"):
        assert name in run.tables
        assert not gather_recorded(name, RELEASE_540474F).runs
    assert gather_recorded("lens", RELEASE_540474F).runs


def test_a_records_kinds_of_error_are_worked_out_from_its_evidence():
    run = recordings.open_recorded(RELEASE_91630A7 / "run.json")
    failures = run.tables["errors"].query("outcome == 'failure'")
    kinds = summaries.kinds_by_lens(evidence.Compared("errors", {"a run": run}).rows)
    calibrated = failures["calibrated_error_type"].replace("not tested", "undetermined")
    assert list(kinds["calibrated lens"]) == list(calibrated)
    assert list(kinds["logit lens"]) == list(failures["error_type"])
    assert list(kinds["calibrated lens"]) != list(kinds["logit lens"])


def test_a_record_of_anothers_chains_holds_none_as_its_demonstrations(model, chains):
    study = Study(model, chains[:8], demonstrations="rows")
    assert any(chain.bridge.name in study.prompter.opening for chain in study.chains)
    opening = evidence.to_record(study, {}, "theirs").about["opening"]
    assert not any(chain.bridge.name in opening for chain in study.chains)
