"""The rows that an eraser is fitted on, their controls, and how a reader's labels become them."""

import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from compositional.core import arguments
from compositional.data.grammar.lexicon import word_class
from compositional.errors import InputError

CONTROLS = ("none", "shuffled", "position", "matched")
ERASURES = ("plain", "conditional")
MAX_COLUMNS = 1_000
_ENDS = ("<s>", "</s>")  # Each is a word class of its own.


@dataclass(frozen=True, eq=False, repr=False)
class Labelled:
    """Sentences, and a multi-hot row for each token, start and end included, in order."""

    sentences: list[str]
    labels: Tensor
    erasure: str = "plain"
    classes: dict[str, str] = field(default_factory=dict)  # By word, in place of the lexicon's.
    matches: "Labelled | None" = None  # The true labels, where these are their matched control.

    def shuffled(self, seed: int) -> "Labelled":
        """The control: the same rows, and so the same rank, on tokens chosen by chance."""
        order = torch.randperm(len(self.labels), generator=torch.Generator().manual_seed(seed))
        return replace(self, labels=self.labels[order])

    def exchanged(self, seed: int) -> "Labelled":
        """The control for position: each sentence gets the labels of one of the same length."""
        rng, alike = random.Random(seed), defaultdict(list)
        lengths = [len(sentence.split()) + 2 for sentence in self.sentences]
        for rows in self.labels.split(lengths):
            alike[len(rows)].append(rows)
        for group in alike.values():
            rng.shuffle(group)
        return replace(self, labels=torch.cat([alike[length].pop() for length in lengths]))

    def under(self, control: str, seed: int) -> "Labelled":
        """The labels of a control: "none" (the true ones), "shuffled", "position" or "matched"."""
        if control == "matched":
            return replace(self.shuffled(seed), matches=self)
        if control == "none":
            return self
        return {"shuffled": self.shuffled, "position": self.exchanged}[control](seed)

    def conditional(
        self, name: str = "labels", classes: Sequence[Sequence[Hashable]] | None = None
    ) -> "Labelled":
        """For the conditional eraser. A word takes the class that `classes` gives it most often.

        With none, words have our lexicon's, and all those that it lacks share one.
        """
        seen: dict[str, Counter[str]] = defaultdict(Counter)
        for sentence, own in zip(self.sentences, classes or (), strict=bool(classes)):
            for word, each in zip(sentence.split(), own, strict=True):
                seen[word][repr(each)] += 1
        usual = {word: counts.most_common(1)[0][0] for word, counts in seen.items()}
        found = replace(self, erasure="conditional", classes=usual)
        if not found.varying():
            raise InputError(
                f"{name} say nothing beyond position and word class, so conditional erasure has"
                " nothing to erase. Label more varied sentences, or use plain erasure."
            )
        return found

    def word_class(self, word: str) -> str:
        if word in _ENDS:
            return word
        return self.classes.get(word, "") if self.classes else word_class(word)

    def centred(self) -> Tensor:
        """What is erased: z − mean(z), or if conditional, z − mean(z | position, word class)."""
        z = self.labels.double()
        if self.erasure == "plain":
            return z - z.mean(0)
        cells: dict[tuple[int, str], int] = {}
        cell = torch.tensor([cells.setdefault(place, len(cells)) for place in self._places()])
        sums = z.new_zeros(len(cells), z.shape[1]).index_add_(0, cell, z)
        return z - (sums / cell.bincount()[:, None])[cell]

    def varying(self) -> list[str]:
        """The word classes in which position does not decide the labels."""
        flags = zip(self._places(), self.centred().any(1).tolist(), strict=True)
        return sorted({name for (_, name), varies in flags if varies})

    def _places(self) -> Iterator[tuple[int, str]]:
        for sentence in self.sentences:
            yield from enumerate(map(self.word_class, [_ENDS[0], *sentence.split(), _ENDS[1]]))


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
