import numpy as np
import pandas as pd
import pytest

from compositional.experiments.twohop.statistics import cross_validated, mean_by_bridge


def test_copies_of_a_bridge_do_not_narrow_the_interval():
    values = np.random.default_rng(0).normal(size=60)
    rows = pd.DataFrame({"bridge_id": range(60), "x": values})
    once, ten_times = mean_by_bridge(rows, "x"), mean_by_bridge(pd.concat([rows] * 10), "x")
    assert once.high - once.low == pytest.approx(2 * 1.96 * values.std() / 60**0.5, rel=0.1)
    assert ten_times == pytest.approx((*once[:3], 600))


def test_too_few_bridges_give_no_interval():
    found = mean_by_bridge(pd.DataFrame({"bridge_id": [1, 2] * 50, "x": 1.0}), "x")
    assert (found.estimate, np.isnan(found.low)) == (1, True)


def test_cross_validation_finds_a_real_peak_and_is_not_fooled_by_noise():
    rows = pd.MultiIndex.from_product([range(40), range(30)], names=["bridge_id", "layer"])
    rows = rows.to_frame(index=False)
    rng = np.random.default_rng(0)
    scores = []
    for _ in range(20):
        rows["x"] = rng.normal(size=len(rows))
        chosen = cross_validated(rows, ["layer"], "x")
        assert sorted(chosen["bridge_id"]) == list(range(40))
        scores.append((chosen["x"].mean(), rows.groupby("layer")["x"].mean().max()))
    honest, flattered = np.mean(scores, axis=0)
    assert abs(honest) < 0.1 < 0.25 < flattered
    rows["x"] += 2 * (rows["layer"] == 7)
    assert set(cross_validated(rows, ["layer"], "x")["layer"]) == {7}


def test_a_share_on_which_all_agree_still_has_an_interval():
    found = mean_by_bridge(pd.DataFrame({"bridge_id": list(range(10)) * 3, "right": True}), "right")
    assert (found.low, found.high) == pytest.approx((10 / (10 + 1.96**2), 1), abs=1e-3)


def test_bridges_with_one_mixed_share_give_an_interval_around_it():
    rows = pd.DataFrame({"bridge_id": list(range(10)) * 2, "right": [True] * 10 + [False] * 10})
    found = mean_by_bridge(rows, "right")
    assert found.low < found.estimate == 0.5 < found.high
