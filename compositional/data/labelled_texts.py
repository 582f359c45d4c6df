"""A user's classes for texts or for their words, checked and numbered, and the texts' groups."""

import numbers
import random
import reprlib
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import pandas as pd

from compositional.core import arguments
from compositional.errors import InputError

MAX_CLASSES = 1_000
NO_CLASS = -1


class Classes(NamedTuple):
    names: list[str]
    by_word: list[list[int]]  # For each word of each text, an index of `names`, or NO_CLASS.
    for_each_text: bool  # Whether a text's words were given one label together.


def classes_of(argument: str, texts: Sequence[str], labels: Any) -> Classes:
    """`labels` has one for each text, or a list with one for each word. None or NaN is no label."""
    rows = arguments.listed(argument, labels, "classes, or of lists with a class for each word")
    if len(rows) != len(texts):
        raise InputError(f"There are {len(texts):,} texts, but {argument} for {len(rows):,}.")
    lengths = [len(text.split()) for text in texts]
    if any(map(_is_a_list, rows)):  # Among lists, a missing one leaves out each of its words.
        rows = [[None] * lengths[at] if _is_missing(row) else row for at, row in enumerate(rows)]
    is_list = [_is_a_list(row) for row in rows]
    if any(is_list) and not all(is_list):
        raise InputError(
            f"{argument} has a list for text {is_list.index(True)}, and one label for text"
            f" {is_list.index(False)}. Give a label for every text, or a list for every text."
        )
    if any(is_list):
        by_word = [[_name(argument, label) for label in row] for row in rows]
    else:
        _refuse_joined(argument, rows, lengths)
        by_word = [[_name(argument, row)] * n for row, n in zip(rows, lengths, strict=True)]
    for index, (text, length, row) in enumerate(zip(texts, lengths, by_word, strict=True)):
        if len(row) != length:
            raise InputError(
                f"Text {index}, {reprlib.repr(text)}, has {length} words but {len(row)} {argument}."
                " Words are what whitespace separates."
            )
    names = sorted({name for row in by_word for name in row if name is not None})
    if len(names) > MAX_CLASSES:
        raise InputError(
            f"{argument} has {len(names):,} classes, and the limit is {MAX_CLASSES:,}."
        )
    index_of = {None: NO_CLASS} | {name: index for index, name in enumerate(names)}
    return Classes(names, [[index_of[name] for name in row] for row in by_word], not any(is_list))


def shuffled_groups(groups: Any, texts: Sequence[Hashable], seed: int) -> list[list[int]]:
    """The indices of each group's texts. With no `groups`, those that are the same form one."""
    keys = list(texts) if groups is None else arguments.listed("groups", groups, "names")
    if len(keys) != len(texts):
        raise InputError(f"groups has {len(keys):,} names, and needs {len(texts):,}: one for each.")
    members: dict[Hashable, list[int]] = {}
    for index, key in enumerate(keys):
        members.setdefault(key if groups is None else _name("groups", key), []).append(index)
    found = list(members.values())
    random.Random(seed).shuffle(found)
    return found


def _is_a_list(label: Any) -> bool:
    is_single = isinstance(label, str | bytes) or getattr(label, "ndim", 1) == 0
    return isinstance(label, Iterable) and not is_single


def _is_missing(label: Any) -> bool:
    return label is None or label is pd.NA or (isinstance(label, float) and label != label)


def _name(argument: str, label: Any) -> str | None:
    if getattr(label, "ndim", None) == 0:  # From NumPy or torch.
        label = label.item()
    if isinstance(label, str | bool):
        return str(label)
    if _is_missing(label):
        return None
    # A column of integers with a gap in it comes from pandas as floats.
    if isinstance(label, numbers.Integral) or (isinstance(label, float) and label.is_integer()):
        return str(int(label))
    raise arguments.refusal(f"Each of {argument}", "a string or an integer", label)


def _refuse_joined(argument: str, rows: Sequence[Any], lengths: Sequence[int]) -> None:
    """A table's cell such as "DET NOUN VERB" would otherwise be taken for one class."""
    counts = [len(row.split()) if isinstance(row, str) else 1 for row in rows]
    if counts == list(lengths) and len(set(counts)) > 1:
        raise InputError(
            f"Each of {argument} has as many words as its text. To label each word, split them"
            " into lists."
        )
