"""The measures that are taken of a lens, and its controls."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compositional.experiments.twohop import lens_accuracy, lens_controls


@given(st.integers(0, 1000), st.integers(4, 15))
def test_first_is_the_share_of_all_draws_of_distractors(seed, names):
    row = np.random.default_rng(seed).integers(0, 9, names).astype(float)
    draws = list(combinations(row[1:], min(names, lens_accuracy.AMONG) - 1))
    expected = np.mean([row[0] > max(draw) for draw in draws])
    assert lens_accuracy.first(row[None], np.array([0])) == pytest.approx([expected])


def test_a_name_that_always_scores_high_gains_nothing():
    own = np.array([0, 0, 0, 1, 2, 3])
    found = np.eye(4)[own] + np.array([50, 0, 0, 0])
    assert list(lens_accuracy.first(found, own)) == [1, 1, 1, 0, 0, 0]
    assert list(lens_accuracy.first(lens_accuracy.centred(found, own), own)) == [1] * 6


def test_strength_and_the_share_beaten_by_hand():
    scores = np.array([[3.0, 1.0, 3.0, 5.0], [0.0, 4.0, 1.0, 2.0]])
    own = np.array([0, 1])
    assert lens_accuracy.strength(scores, own) == pytest.approx([0, 3 / np.std([0, 1, 2])])
    among = np.array([[False, True, True, False], [False] * 4])
    share = lens_accuracy.share_beaten(scores, own, among=among)
    assert share == pytest.approx([0.75, np.nan], nan_ok=True)  # A win and a tie, and no contest.


def readings(written, shuffled, bridges):
    """Odd-numbered bridges come first in the composed prompt, in three of four middle layers."""
    rows = []
    for bridge, layer in product(range(bridges), range(8)):
        composed = bridge % 2 if layer in (2, 3, 4) else 0
        firsts = {"written": written, "shuffled": shuffled, "composed": composed}
        about = {"chain": bridge, "bridge_id": bridge, "reader": "names", "layer": layer}
        rows += [about | {"prompt": prompt, "first": first} for prompt, first in firsts.items()]
    return pd.DataFrame(rows).assign(chance=1 / 12)


@pytest.mark.parametrize(
    ("written", "shuffled", "bridges", "passes"),
    [(0.9, 0, 12, True), (0.4, 0, 12, False), (0.9, 0.5, 12, False), (1, 0, 7, False)],
)
def test_a_lens_must_find_written_names_and_no_others(written, shuffled, bridges, passes):
    rows = readings(written, shuffled, bridges)
    assert lens_controls.accuracy(rows)["blind"].eq(not passes).all()
    seen = list(lens_controls.bridge_seen(rows)["bridge_seen"])
    assert seen == ([False, True] * 6 if passes else [])
