import json
import os
import subprocess
import sys
from collections import Counter
from itertools import product

import pytest

from compositional.data.world import FIRST, PEOPLE, SECOND, invent


@pytest.mark.parametrize(
    ("seed", "villages"), [(0, False), (1, False), (2, True), (2**32 - 1, True)]
)
def test_the_splits_follow_from_the_record(seed, villages):
    world = invent(seed, trained=0.8, villages=villages)
    record = json.loads(json.dumps(world.record()))
    facts, unseen = record["facts"], set(map(tuple, record["unseen"]))
    trained = set(map(tuple, record["trained"]))
    assert all(facts[relation][person] != person for relation in facts for person in PEOPLE)
    assert Counter(person for _, person in unseen) == dict.fromkeys(PEOPLE, 2)

    counts = Counter()
    for path in world.paths():
        subject, first, second = path
        bridge = facts[first][subject]
        expected = {
            (False, False): "trained" if path in trained else "held out",
            (True, False): "first fact unseen",
            (False, True): "second fact unseen",
            (True, True): "both facts unseen",
        }[(first, subject) in unseen, (second, bridge) in unseen]
        assert (world.split(path), world.answer(path)) == (expected, facts[second][bridge])
        counts[expected] += 1
    unseen = {"first fact unseen", "second fact unseen", "both facts unseen"}
    assert set(counts) == {"trained", "held out", *unseen}
    assert counts["trained"] == len(trained)  # So no trained chain has an unseen fact.
    assert counts["trained"] == pytest.approx(4 * counts["held out"], abs=3)


def test_a_seed_gives_one_world_in_any_process():
    program = "from compositional.data.world import invent\n" + (
        "print([invent(3, trained=0.1, villages=each).record() for each in (False, True)])"
    )
    environment = os.environ | {"PYTHONHASHSEED": "12345"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    here = [invent(3, trained=0.1, villages=each).record() for each in (False, True)]
    assert printed == f"{here}\n"
    assert invent(4, trained=0.1).facts != invent(3, trained=0.1).facts


@pytest.mark.parametrize("seed", range(3))
def test_the_subject_predicts_the_answer_only_in_villages(seed):
    def best_guess(world):
        """The accuracy of the commonest answer for each subject and second relation."""
        right = 0
        for subject, second in product(PEOPLE, SECOND):
            bridges = [world.facts[first, subject] for first in FIRST]
            right += max(Counter(world.facts[second, bridge] for bridge in bridges).values())
        return right / len(world.paths())

    villages = invent(seed, trained=0.8, villages=True)
    assert best_guess(villages) >= 0.9
    assert best_guess(invent(seed, trained=0.8)) < 0.25
    for path in villages.paths("held out"):
        assert villages.answer(path) == villages.facts[path.second, path.subject]
