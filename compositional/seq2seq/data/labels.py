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

CONTROLS = ("none", "shuffled", "position")
MAX_COLUMNS = 1_000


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


def labelled(sentences: Sequence[str], labels: Sequence[Sequence[Any]]) -> Labelled:
    """A label is true or false, a class's name or number, or a list of 0s and 1s."""
    wanted = "lists, one for each sentence, with a label for each token"
    labels = [
        arguments.listed("labels", own, wanted)
        for own in arguments.listed("labels", labels, wanted)
    ]
    if len(sentences) != len(labels):
        raise InputError(f"There are {len(sentences)} sentences, but labels for {len(labels)}.")
    lengths = [len(sentence.split()) for sentence in sentences]
    for number, (length, own) in enumerate(zip(lengths, labels, strict=True)):
        if length != len(own):
            raise InputError(
                f"Sentence {number}, {sentences[number]!r}, has {length} tokens but {len(own)}"
                " labels. The full stop is a token too."
            )
    flat = [_plain(label) for own in labels for label in own]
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


def _plain(label: Any) -> Any:
    """From NumPy, torch or pandas, to Python's own."""
    if isinstance(label, list | tuple):
        return list(map(_plain, label))
    if type(label).__name__ == "NAType":  # pandas' mark for a missing value.
        return None
    return label.tolist() if hasattr(label, "tolist") else label
