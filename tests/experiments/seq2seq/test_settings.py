import pytest

from compositional.experiments.seq2seq.settings import settings_for


def test_a_size_of_ones_own_keeps_the_schedules_shape():
    usual = settings_for("standard")
    assert usual.resized() == usual
    before, after = usual.training["mt"], usual.resized(width=1024, steps=300).training["mt"]
    assert after.rate * after.weight_decay == pytest.approx(before.rate * before.weight_decay)
    for step in (10, 100, 250):
        assert after.rate_at(step) == pytest.approx(before.rate_at(10 * step) / 2, rel=0.1)
