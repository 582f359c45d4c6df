"""Take many texts through a model one layer at a time, so that a layer can depend on all of them.

The texts are packed end to end with no padding, and each attends only to itself. Between layers,
their states wait in a temporary file, so memory holds one pack however many texts there are.
"""

import tempfile
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from compositional.core.hardware import to_device
from compositional.models.pretrained.attention import TREE, TreeAttention, attending, plan_blocks
from compositional.models.pretrained.model import Model

CPU_TOKENS, GPU_TOKENS = 1024, 4096  # In a pack.
IN_MEMORY = 2**26  # The bytes of states from which the file is written to disk.


class Pack(NamedTuple):
    """Some whole texts. Each array has a value for each of their tokens."""

    rows: slice  # Where they are among the tokens of all the texts.
    tokens: np.ndarray
    positions: np.ndarray
    texts: np.ndarray  # The index of the token's text.


def packed(model: Model, texts: Sequence[Sequence[int]]) -> list[Pack]:
    lengths = np.array([len(ids) for ids in texts])
    starts = lengths.cumsum() - lengths
    tokens = np.concatenate(texts)
    owners = np.arange(len(texts)).repeat(lengths)
    positions = np.arange(len(tokens)) - starts[owners]
    size = CPU_TOKENS if model.network.device.type == "cpu" else GPU_TOKENS
    _, first_texts = np.unique(starts // size, return_index=True)
    edges = [*starts[first_texts].tolist(), len(tokens)]
    slices = map(slice, edges, edges[1:])
    return [Pack(rows, tokens[rows], positions[rows], owners[rows]) for rows in slices]


class Layerwise:
    """The states of packed texts, at the layer that they have reached. Use it in a `with`."""

    def __init__(self, model: Model, packs: Sequence[Pack]) -> None:
        self.model = model
        self.packs = packs
        self._device, self._dtype = model.network.device, model.network.dtype
        self._width = model.config.hidden_size
        self._next_layer = 0

    def __enter__(self) -> Self:
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY)
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def advance(self, layer: int) -> Iterator[Tensor]:
        """Run on to the output of this layer, and give each pack's states: [token, width]."""
        layers = range(self._next_layer, layer + 1)
        self._next_layer = layer + 1
        for pack in self.packs:
            x = self._run(pack, layers) if layers else self.read(pack)
            self.write(pack, x)
            yield x

    def read(self, pack: Pack) -> Tensor:
        content = np.empty((len(pack.tokens), self._width * self._dtype.itemsize), dtype=np.uint8)
        self._seek(pack)
        self._file.readinto(content.data)
        return torch.from_numpy(content).view(self._dtype).to(self._device)

    def write(self, pack: Pack, x: Tensor) -> None:
        self._seek(pack)
        self._file.write(x.to(self._dtype).cpu().contiguous().view(torch.uint8).numpy().data)

    def _seek(self, pack: Pack) -> None:
        self._file.seek(pack.rows.start * self._width * self._dtype.itemsize)

    @torch.no_grad()
    def _run(self, pack: Pack, layers: range) -> Tensor:
        rows = np.arange(len(pack.tokens))
        text_starts = rows - pack.positions
        ancestors = (text_starts[:, None] <= rows) & (rows <= rows[:, None])  # [token, token]
        blocks = plan_blocks(ancestors, pack.positions, rows, self._device)
        tree = TreeAttention(blocks, kv_cache=lambda _, new: new)
        all_rows = to_device(rows, self._device)
        with attending(self.model, TREE):
            embedded = self.model.embed(
                tokens=to_device(pack.tokens, self._device),
                positions=to_device(pack.positions, self._device),
            )
            x = (self.read(pack) if layers.start else embedded.states)[None]
            for layer in layers:
                positions = embedded.position_arguments(layer, all_rows)
                x = self.model.layers[layer](x, tree=tree, **positions)
        return self.model.finite(x[0])
