"""Real training at `quick`, which no two kinds of processor repeat. `make check-quick` runs this.

The ranges leave room around what seeds 0 and 1 give.
"""

import pytest

from compositional import generalize
from compositional.core import cache

pytestmark = pytest.mark.quick
WARM = cache.folder()  # The quick book needs the same models.


def test_training_learns_the_task_and_a_mask_prunes_it_gently(monkeypatch):
    monkeypatch.setenv("COMPOSITIONAL_CACHE", str(WARM))
    results = generalize(scale="quick")
    accuracy = results.table.set_index(["model", "split", "task", "pattern"])[
        "accuracy"
    ].sort_index()
    assert accuracy["base", "test", "mt"].min() > 0.85
    assert accuracy["base", "test", "sp"].min() > 0.55
    assert accuracy["base", "gen"].max() < 0.5
    assert accuracy["untrained_weights"].max() == 0
    assert (accuracy["base", "test"] - accuracy["subnetwork", "test"]).max() < 0.15
    for run in results.runs.values():
        kept = [check["kept"] for check in run.mask.history]
        assert kept[0] == 1
        assert 0.6 < kept[-1] < 0.99
