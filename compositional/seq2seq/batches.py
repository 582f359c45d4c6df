"""Turn sentences into tensors.

Several sentences share a row, and attention stays inside each. So a batch can be a random
sample of the data, of any lengths, with little padding.
"""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

PAD, START, END, UNKNOWN = range(4)
IGNORED = -100  # The label of padding, which cross_entropy skips.
ROW_LENGTH = 32  # Attention's cost grows with it; padding's share falls.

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


@dataclass(frozen=True)
class Rows:
    """Packed sentences. Each tensor is [rows, length]."""

    tokens: Tensor
    positions: Tensor  # Counted from the start of the token's own sentence.
    sentences: Tensor  # The sentence's index in the batch, or -1 for padding.

    @property
    def real(self) -> Tensor:
        return self.sentences >= 0


@dataclass(frozen=True)
class Batch:
    """Sources, and in the same rows their targets, shifted for teacher forcing."""

    source: Rows
    target: Rows
    labels: Tensor
    size: int


def pack(sequences: Sequence[Ids], device: torch.device) -> Rows:
    return _fill(sequences, _share_rows([len(ids) for ids in sequences]), device)


def pack_pairs(sources: Sequence[Ids], targets: Sequence[Ids], device: torch.device) -> Batch:
    rows = _share_rows([len(ids) - 1 for ids in targets])
    following = _fill([ids[1:] for ids in targets], rows, device)
    return Batch(
        source=_fill(sources, rows, device),
        target=_fill([ids[:-1] for ids in targets], rows, device),
        labels=following.tokens.masked_fill(~following.real, IGNORED),
        size=len(sources),
    )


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


def _fill(sequences: Sequence[Ids], rows: list[list[int]], device: torch.device) -> Rows:
    length = max(sum(len(sequences[index]) for index in row) for row in rows)
    tokens, positions, sentences = cells = np.zeros((3, len(rows), length), dtype=np.int64)
    sentences[:] = -1
    for number, row in enumerate(rows):
        end = 0
        for index in row:
            start, end = end, end + len(sequences[index])
            tokens[number, start:end] = sequences[index]
            positions[number, start:end] = np.arange(end - start)
            sentences[number, start:end] = index
    return Rows(*torch.from_numpy(cells).to(device))
