"""The rows that an eraser is fitted on, their controls, and how a reader's labels become them."""

import random
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from compositional.core import arguments
from compositional.errors import InputError
from compositional.grammar.lexicon import word_class

CONTROLS = ("none", "shuffled", "position")
ERASURES = ("plain", "conditional")
MAX_COLUMNS = 1_000
_START, _END = object(), object()  # The word classes of the two tokens that are no words.


@dataclass(frozen=True, eq=False, repr=False)
class Labelled:
    """Sentences, and a multi-hot row for each token, start and end included, in order."""

    sentences: list[str]
    labels: Tensor

    def shuffled(self, seed: int) -> "Labelled":
        """The control: the same rows, and so the same rank, on tokens chosen by chance."""
        order = torch.randperm(len(self.labels), generator=torch.Generator().manual_seed(seed))
        return Labelled(self.sentences, self.labels[order])

    def exchanged(self, seed: int) -> "Labelled":
        """The control for position: each sentence gets the labels of one of the same length."""
        rng, alike = random.Random(seed), defaultdict(list)
        lengths = [len(sentence.split()) + 2 for sentence in self.sentences]
        for rows in self.labels.split(lengths):
            alike[len(rows)].append(rows)
        for group in alike.values():
            rng.shuffle(group)
        return Labelled(self.sentences, torch.cat([alike[length].pop() for length in lengths]))

    def under(self, control: str, seed: int) -> "Labelled":
        """The labels of a control: "none" (the true ones), "shuffled" or "position"."""
        if control == "none":
            return self
        return {"shuffled": self.shuffled, "position": self.exchanged}[control](seed)

    def conditional(self, classes: Sequence[Sequence[Hashable]] | None = None) -> "Labelled":
        """What the labels say beyond position and word class: z − mean(z | position, class).

        That is the residual of a regression on a one-hot of the pair. Where no `classes` are given,
        words have our lexicon's, and all those that it lacks share one.
        """
        if classes is None:
            classes = [list(map(word_class, sentence.split())) for sentence in self.sentences]
        cells: dict[Hashable, int] = {}
        places = (place for own in classes for place in enumerate([_START, *own, _END]))
        cell = torch.tensor([cells.setdefault(place, len(cells)) for place in places])
        z = self.labels.double()
        sums = z.new_zeros(len(cells), z.shape[1]).index_add_(0, cell, z)
        return Labelled(self.sentences, z - (sums / cell.bincount()[:, None])[cell])

    def erasable(self, name: str) -> "Labelled":
        """Conditional labels, unless nothing is left of them."""
        if not self.labels.any():
            raise InputError(
                f"{name} say nothing beyond position and word class, so conditional erasure has"
                " nothing to erase. Label more varied sentences, or use plain erasure."
            )
        return self


def labelled(sentences: Sequence[str], labels: Sequence[Sequence[Any]]) -> Labelled:
    """A label is true or false, a class's name or number, or a list of 0s and 1s."""
    labels = _by_token("labels", sentences, labels)
    flat, lengths = [label for own in labels for label in own], list(map(len, labels))
    if any(isinstance(label, list) for label in flat):
        widths = {len(label) if isinstance(label, list) else 0 for label in flat}
        if len(widths) > 1 or not all(value in (0, 1) for label in flat for value in label):
            raise InputError(
                "Where labels are lists, they must be of 0s and 1s, and of one length."
            )
        rows = torch.tensor(flat).bool()
    elif not all(isinstance(label, Hashable) for label in flat):
        raise arguments.refusal("labels", "true or false, classes, or lists of 0s and 1s", flat)
    else:
        # False, 0, None, NaN and "" mean no label, which the start and end tokens have too.
        classes = list(dict.fromkeys(label for label in flat if label and label == label))
        if len(classes) > MAX_COLUMNS:
            raise InputError(
                f"There are {len(classes):,} classes, and the limit is {MAX_COLUMNS:,}."
            )
        rows = torch.tensor([[label == name for name in classes] for label in flat])
    if (rows == rows[0]).all():
        raise InputError("Every token has the same label, so nothing can be erased.")
    padded = [torch.nn.functional.pad(part, (0, 0, 1, 1)) for part in rows.split(lengths)]
    return Labelled(list(sentences), torch.cat(padded))


def classed(sentences: Sequence[str], classes: Sequence[Sequence[Any]]) -> list[list[Hashable]]:
    """A reader's word classes. NaN, which equals nothing, is the same class as None."""
    found = _by_token("word_classes", sentences, classes)
    if not all(isinstance(each, Hashable) for own in found for each in own):
        raise arguments.refusal("word_classes", "names or numbers, one for each token", classes)
    return [[each if each == each else None for each in own] for own in found]


def _by_token(name: str, sentences: Sequence[str], values: Sequence[Sequence[Any]]) -> list[list]:
    wanted = "lists, one for each sentence, with a label for each token"
    found = [arguments.listed(name, own, wanted) for own in arguments.listed(name, values, wanted)]
    if len(sentences) != len(found):
        raise InputError(f"There are {len(sentences)} sentences, but {name} for {len(found)}.")
    for number, (sentence, own) in enumerate(zip(sentences, found, strict=True)):
        if len(sentence.split()) != len(own):
            raise InputError(
                f"Sentence {number}, {sentence!r}, has {len(sentence.split())} tokens but"
                f" {len(own)} {name}. The full stop is a token too."
            )
    return list(map(_plain, found))


def _plain(label: Any) -> Any:
    """From NumPy, torch or pandas, to Python's own."""
    if isinstance(label, list | tuple):
        return list(map(_plain, label))
    if type(label).__name__ == "NAType":  # pandas' mark for a missing value.
        return None
    return label.tolist() if hasattr(label, "tolist") else label
