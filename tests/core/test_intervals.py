import numpy as np
import pytest

from compositional.core.intervals import difference, paired_difference, proportion


def outcomes(correct, total):
    return np.arange(total) < correct


def test_newcombes_published_examples():
    """Statistics in Medicine 17 (1998): 857-872 for one proportion, 873-890 for two."""
    assert proportion(outcomes(81, 263))[1:3] == pytest.approx((0.2553, 0.3662), abs=1e-4)
    found = difference(proportion(outcomes(56, 70)), proportion(outcomes(48, 80)))
    assert found[:3] == pytest.approx((0.2, 0.0524, 0.3339), abs=1e-4)


@pytest.mark.parametrize(("gain", "loss"), [(0.3, 0.1), (0.02, 0.02), (0.0, 0.5)])
def test_the_paired_interval_covers_the_truth_95_times_in_100(gain, loss):
    draws = np.random.default_rng(0).choice(3, (1000, 300), p=[gain, loss, 1 - gain - loss])
    intervals = [paired_difference(row == 0, row == 1) for row in draws]
    assert 0.93 < np.mean([i.low <= gain - loss <= i.high for i in intervals]) < 0.98


def test_identical_scores_still_leave_doubt():
    found = paired_difference(outcomes(5, 20), outcomes(5, 20))
    assert found.low < found.estimate == 0 < found.high


def test_the_paired_interval_is_agresti_and_mins():
    """Their formula, with half added to each count, for 12 items gained and 3 lost among 40."""
    first, second = outcomes(22, 40), np.roll(outcomes(13, 40), 12)
    gained, lost, n = 12.5, 3.5, 42
    centre = (gained - lost) / n
    margin = 1.959964 * np.sqrt(gained + lost - (gained - lost) ** 2 / n) / n
    expected = (9 / 40, centre - margin, centre + margin, 40)
    assert paired_difference(first, second) == pytest.approx(expected)


def test_copies_of_an_item_in_one_cluster_add_no_certainty():
    first, second = outcomes(15, 20), outcomes(8, 20)
    clusters = np.arange(20).repeat(3)
    copied = paired_difference(first.repeat(3), second.repeat(3), clusters)
    assert copied[:3] == pytest.approx(paired_difference(first, second)[:3])
    assert np.isnan(paired_difference(first, second, clusters=np.arange(20) % 7).low)
