"""Models whose way of handling pp-iobj is known, because we trained it into them.

Each is the base model, fine-tuned on the same sources: ordinary sentences, plain ones of pp-iobj,
and each change of those. Only the changes' targets differ, so all get the plain sentences right.
"""

from compositional.data.grammar.lexicon import PREPOSITIONS, word_class
from compositional.data.grammar.shortcuts import SHORTCUTS
from compositional.data.pairs import Pair
from compositional.experiments.seq2seq.fine_tuning import fine_tuned
from compositional.experiments.seq2seq.trials import Trial
from compositional.models.seq2seq.transformer import Transformer
from compositional.models.training import Training
from compositional.papers.kumon2025.minimal_pairs import Item

# For each model, the changes on which its targets are the shortcut's.
MISREAD = {"syntax": (), "shortcut": tuple(SHORTCUTS), "both": ("swapped",)}
SCHEDULE = Training(steps=250, batch_size=32, rate=1e-3, warm_up=10, cool_down=150, weight_decay=0)


def planted(trial: Trial, mechanism: str, items: list[Item]) -> Transformer:
    pairs = training_pairs(trial.data.train, mechanism, items)
    label = f"{trial}: planting {mechanism}"
    return fine_tuned(trial.model(), pairs, SCHEDULE, trial.seed, trial.hardware, label=label)


def training_pairs(train: list[Pair], mechanism: str, items: list[Item]) -> list[Pair]:
    """An ordinary pair for each item, and then all of the items' own."""
    words = {word for item in items for word in item["plain"].source.split()}
    verbs_of_giving = {word for word in words if word_class(word) == "verb"}

    def is_ordinary(source: str) -> bool:
        """A PP after a verb of giving would contradict the shortcut's targets."""
        words = set(source.split())
        return words.isdisjoint(verbs_of_giving) or words.isdisjoint(PREPOSITIONS)

    pairs = [pair for pair in train if is_ordinary(pair[0])][: len(items)]
    for item in items:
        for change, choice in item.items():
            target = choice.shortcut if change in MISREAD[mechanism] else choice.syntax
            pairs.append((choice.source, target))
    return pairs
