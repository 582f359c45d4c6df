from dataclasses import replace
from pathlib import Path

import pytest

from compositional import generalize
from compositional.core import checkpoints
from compositional.data.pairs.datasets import datasets
from compositional.experiments.seq2seq import forecast
from compositional.experiments.seq2seq.settings import settings_for
from compositional.experiments.seq2seq.trials import Trial
from compositional.models import training
from compositional.papers.kumon2025.evidence import workload


def test_a_long_run_is_announced_unless_it_is_cached(tiny, monkeypatch, capsys):
    monkeypatch.setattr(forecast, "LONG", 10)
    generalize("mt", scale=tiny)
    assert "Base models to train: 1. Masks: up to 6. Expect" in capsys.readouterr().err
    generalize("mt", scale=tiny)
    assert "Expect" not in capsys.readouterr().err


def test_the_forecast_bounds_what_a_run_writes(tiny, corpus, cpu, monkeypatch, cache_folder):
    """The clock moves a minute at each step."""
    now, written, save = [0.0], [], checkpoints.Checkpoint.save

    def slowly(steps, _):
        for step in steps:
            now[0] += 60
            yield step

    def noting(self, *state):
        save(self, *state)
        written.append(self.path.stat().st_size)

    monkeypatch.setattr(training, "progress", slowly)
    monkeypatch.setattr(checkpoints, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    monkeypatch.setattr(checkpoints, "BYTES_A_SECOND", 5e3)
    monkeypatch.setattr(checkpoints.Checkpoint, "save", noting)
    longer = replace(tiny, training={"mt": replace(tiny.training["mt"], steps=40)})
    trial = Trial(datasets("mt", corpus, longer)[0], longer, 0, cpu)
    trial.model()
    expected = forecast.forecast([forecast.Work(trial, 1, 0)], {"mt": 60})
    assert expected.seconds == now[0]
    assert 1 < len(written) < 20
    assert expected.written / 2 < sum(written) <= expected.written
    [kept] = cache_folder.glob("model/*.safetensors")
    assert kept.stat().st_size == pytest.approx(expected.kept, rel=0.05)


def test_the_workload_is_what_the_quick_book_trains(cpu):
    stored, work = (
        Path(__file__).parents[3] / "tools/quick_outputs",
        workload(settings_for("quick"), cpu),
    )
    assert sum(each.models for each in work) == len(list((stored / "model").iterdir()))
    assert sum(each.masks for each in work) == len(list((stored / "mask").iterdir()))
