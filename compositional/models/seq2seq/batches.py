"""Turn sentences into tensors.

A batch is a flat list of tokens, so a random sample of any lengths needs no padding. Only attention
lays them out in rows, several sentences to each, and it stays inside a sentence.
"""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from compositional.core.hardware import sent

PAD, START, END, UNKNOWN = range(4)
ROW_LENGTH = 32  # Attention's cost grows with it; padding's share falls.
IGNORED = -100  # The label that torch's cross-entropy skips.

Ids = list[int]


class Vocabulary:
    """Whitespace-separated tokens and their ids."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)
        self._tokens = ["<pad>", "<s>", "</s>", "<unk>", *self.words]
        self._ids = {word: index for index, word in enumerate(self.words, UNKNOWN + 1)}

    @classmethod
    def of(cls, lines: Iterable[str]) -> "Vocabulary":
        return cls(sorted({word for line in lines for word in line.split()}))

    def __len__(self) -> int:
        return len(self._tokens)

    def encode(self, line: str) -> Ids:
        return [START, *(self._ids.get(word, UNKNOWN) for word in line.split()), END]

    def decode(self, ids: Iterable[int]) -> str:
        return " ".join(self._tokens[index] for index in ids)


class Room(NamedTuple):
    """The sizes of one side of a batch."""

    tokens: int = 0
    rows: int = 0
    length: int = 0  # Of a row.


ANY = Room()


@dataclass(frozen=True)
class Packed:
    """The tokens of some sentences, in order, and their layout for attention."""

    tokens: Tensor
    positions: Tensor  # Counted from the start of the token's own sentence.
    sentences: Tensor  # The sentence's index in the batch.
    places: Tensor  # The token's cell in the flattened rows.
    cells: Tensor  # [rows, length]: the token in each cell. An empty one repeats some token.
    owners: Tensor  # [rows, length]: each cell's sentence, or -1 if it is empty.

    @property
    def room(self) -> Room:
        return Room(len(self.tokens), *self.cells.shape)


@dataclass(frozen=True)
class Batch:
    """Sources, and in the same rows their targets, shifted for teacher forcing."""

    source: Packed
    target: Packed
    labels: Tensor
    size: int

    def tensors(self) -> list[Tensor]:
        return [*vars(self.source).values(), *vars(self.target).values(), self.labels]


def pack(sequences: Sequence[Ids], device: torch.device) -> Packed:
    return _fill(sequences, _share_rows([len(ids) for ids in sequences]), device)


def pack_rows(sequences: Sequence[Ids], device: torch.device) -> Packed:
    """A row to each sentence, so that any two such batches of equal size line up."""
    return _fill(sequences, [[index] for index in range(len(sequences))], device)


def pack_pairs(
    sources: Sequence[Ids],
    targets: Sequence[Ids],
    device: torch.device,
    multiple: int = 1,
    least: tuple[Room, Room] = (ANY, ANY),
) -> Batch:
    """Each side is made up to a `multiple` of tokens, and to the `least` room that is given for it.

    Nothing sees or scores what is added.
    """
    rows = _share_rows([len(ids) - 1 for ids in targets])
    source = _fill(sources, rows, device, multiple, least[0])
    target = _fill([ids[:-1] for ids in targets], rows, device, multiple, least[1])
    following = np.fromiter(chain.from_iterable(ids[1:] for ids in targets), np.int64)
    labels = _padded(following, len(target.tokens), IGNORED)
    return Batch(source, target, sent(labels, device), len(sources))


def shuffled(count: int, size: int, seed: int) -> Iterator[list[int]]:
    """Endless batches of indices. Each epoch is a fresh permutation."""
    rng = np.random.default_rng(seed)
    while True:
        order = rng.permutation(count).tolist()
        for start in range(0, max(count - size, 0) + 1, size):
            yield order[start : start + size]


def _share_rows(lengths: list[int]) -> list[list[int]]:
    """Deal the sentences out, longest first, each to the row that is then the shortest."""
    count = min(len(lengths), -(-sum(lengths) // max(ROW_LENGTH, *lengths)))
    rows: list[list[int]] = [[] for _ in range(count)]
    filled = [(0, row) for row in range(count)]
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        length, row = filled[0]
        rows[row].append(index)
        heapq.heapreplace(filled, (length + lengths[index], row))
    return rows


def _fill(
    sequences: Sequence[Ids],
    rows: list[list[int]],
    device: torch.device,
    multiple: int = 1,
    least: Room = ANY,
) -> Packed:
    lengths = [len(ids) for ids in sequences]
    width = max(sum(lengths[index] for index in row) for row in rows)
    width = max(width + -width % min(multiple, 4), least.length)
    starts = [0] * len(lengths)
    for number, row in enumerate(rows):
        end = number * width
        for index in row:
            starts[index], end = end, end + lengths[index]
    tokens = np.fromiter(chain.from_iterable(sequences), int)
    order, sentences = np.arange(len(tokens)), np.arange(len(lengths)).repeat(lengths)
    positions = order - (np.cumsum(lengths) - lengths)[sentences]
    places = np.array(starts)[sentences] + positions
    shape = (max(len(rows), least.rows), width)
    # If every empty cell repeated one token, a GPU's threads would queue to add to its gradient.
    cells, owners = np.resize(order, shape), np.full(shape, -1)
    cells.flat[places], owners.flat[places] = order, sentences
    count = max(len(tokens) + -len(tokens) % multiple, least.tokens)
    flat = [_padded(values, count) for values in (tokens, positions, sentences, places)]
    return Packed(*_send([*flat, cells, owners], device))


def _padded(values: np.ndarray, count: int, filler: int = 0) -> np.ndarray:
    return np.concatenate([values, np.full(count - len(values), filler)])


def _send(arrays: list[np.ndarray], device: torch.device) -> list[Tensor]:
    """One copy for them all."""
    flat = sent(np.concatenate(arrays, axis=None, dtype=np.int64), device)
    parts = flat.split([array.size for array in arrays])
    return [part.view(array.shape) for part, array in zip(parts, arrays, strict=True)]
