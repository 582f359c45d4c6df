"""Model-written minimal pairs for agreement: "The key near the cabinets" is, or are.

The nouns are dealt into small groups, and a sentence takes both of its nouns from one group. So to
hold out a group is to hold out its words.
"""

import itertools
import random
import tomllib
from pathlib import Path
from typing import NamedTuple

import pandas as pd

WORDS = tomllib.loads(Path(__file__).with_name("words.toml").read_text(encoding="utf-8"))
NOUNS_IN_A_GROUP = 4
NUMBERS = ("singular", "plural")
SPLITS = {"fit": range(36), "validation": range(36, 45), "test": range(45, 57)}  # By group.


class Sentence(NamedTuple):
    prompt: str
    verb: str
    wrong_verb: str
    head: str  # The number of the head noun,
    nearest: str  # and that of the noun before the verb.
    group: int

    @property
    def choice(self) -> tuple[str, str, str]:
        return self.prompt, self.verb, self.wrong_verb

    @property
    def has_distractor(self) -> bool:
        return self.head != self.nearest

    def labels(self, noun: str) -> list[str]:
        """For each word: that noun's number at the last one, from which the verb is predicted."""
        return [*["none"] * (len(self.prompt.split()) - 1), getattr(self, noun)]

    def given(self, noun: str) -> list[str]:
        """What is held fixed: the other noun's number there, and before it the head noun's."""
        other = self.nearest if noun == "head" else self.head
        return [*[f"earlier, {self.head}"] * (len(self.prompt.split()) - 1), f"last, {other}"]


def sentences(split: str, groups: int | None = None) -> list[Sentence]:
    """Those of the split's first groups. Each phrase comes with all four pairs of numbers.

    To fit on, each noun is the head of two phrases. Elsewhere it meets every other of its group.
    """
    nouns = WORDS["nouns"].split()
    random.Random(0).shuffle(nouns)
    steps = (1, 2) if split == "fit" else range(1, NOUNS_IN_A_GROUP)
    found = []
    for group in SPLITS[split][:groups]:
        rng = random.Random(group)
        own = nouns[group * NOUNS_IN_A_GROUP :][:NOUNS_IN_A_GROUP]
        for first, step in itertools.product(range(len(own)), steps):
            head, nearest = own[first], own[(first + step) % len(own)]
            preposition, verbs = rng.choice(WORDS["prepositions"]), rng.choice(WORDS["verbs"])
            for i, j in itertools.product(range(2), repeat=2):
                prompt = f"The {head}{'s' * i} {preposition} the {nearest}{'s' * j}"
                numbers = NUMBERS[i], NUMBERS[j]
                found.append(Sentence(prompt, verbs[i], verbs[1 - i], *numbers, group))
    return found


def shown(some: list[Sentence]) -> pd.DataFrame:
    rows = [(*each.choice, "yes" if each.has_distractor else "no") for each in some]
    return pd.DataFrame(rows, columns=["prompt", "right", "wrong", "distractor"])
