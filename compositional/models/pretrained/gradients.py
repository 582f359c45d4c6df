"""A forward pass that can be differentiated, for the editors that learn by gradient.

As in a forest, the texts form a prefix tree. Tokens that come before any change are run once, and
each later pass reads their keys and values.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from compositional.core.hardware import to_device
from compositional.models.pretrained.attention import TREE, Tree, attending, blocks
from compositional.models.pretrained.model import Model


class Text(NamedTuple):
    ids: Sequence[int]
    read: int  # The logits are read from this position on.
    first: int = 0  # No state before this position changes between passes.
    owner: int = 0  # Texts with different owners share nothing from `first` on.


class Pass:
    """`logits()` runs the model as it is then, hooks and all, on the tokens that can change."""

    def __init__(self, model: Model, texts: Sequence[Text]) -> None:
        self.model, self._device = model, model.network.device
        index: dict[tuple[int, int, int | None], int] = {}  # By parent, token and owner.

        def path(text: Text, end: int) -> list[int]:
            nodes = [-1]
            for at, token in enumerate(text.ids[:end]):
                key = (nodes[-1], token, text.owner if at >= text.first else None)
                nodes.append(index.setdefault(key, len(index)))
            return nodes[1:]

        for text in texts:  # The steady tokens get the lowest numbers.
            path(text, text.first)
        steady = len(index)
        paths = [(text, np.array(path(text, len(text.ids))) - steady) for text in texts]
        self.firsts = self._tensor([nodes[text.first] for text, nodes in paths])  # Rows of a pass.
        self._read = self._tensor([at for text, nodes in paths for at in nodes[text.read :]])

        self._sees = np.eye(len(index), dtype=bool)
        for node, (parent, _, _) in enumerate(index):
            if parent >= 0:
                self._sees[node] |= self._sees[parent]
        self._tokens = np.array([token for _, token, _ in index])
        self._moving, self._kept = np.arange(steady, len(index)), list[Tensor]()

        def keep(_: str, values: Tensor) -> Tensor:
            self._kept.append(values)
            return values

        if steady:
            with torch.no_grad():
                self._run(np.arange(steady), keep, self._tensor([0]))

    def logits(self) -> Tensor:
        """A row for each position that is read, text after text."""
        kept = iter(self._kept)  # The layers ask for them in the order in which they were kept.

        def after_the_steady(_: str, values: Tensor) -> Tensor:
            return torch.cat([next(kept, values[:0]), values])

        return self.model.finite(self._run(self._moving, after_the_steady, self._read).float())

    def _run(self, nodes: np.ndarray, keep: Callable, read: Tensor) -> Tensor:
        positions = self._sees.sum(1) - 1
        with attending(self.model, TREE):
            return self.model.network(
                input_ids=self._tensor(self._tokens[nodes])[None],
                position_ids=self._tensor(positions[nodes])[None],
                tree=Tree(blocks(self._sees, positions, nodes, self._device), keep),
                logits_to_keep=read,
                use_cache=False,
            ).logits[0]

    def _tensor(self, values: Sequence[int] | np.ndarray) -> Tensor:
        return to_device(np.asarray(values), self._device)
