"""A forward pass that can be differentiated, for the editors that learn by gradient.

The texts form a prefix tree. The tokens that come before any change are run once, and each later
pass reads their keys and values.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from compositional.core.hardware import to_device
from compositional.models.pretrained.attention import (
    NO_PARENT,
    TREE,
    TreeAttention,
    attending,
    plan_blocks,
    with_ancestors,
)
from compositional.models.pretrained.model import Model


class Text(NamedTuple):
    ids: Sequence[int]
    read: int  # The logits are read from this position on.
    first: int = 0  # No state before this position changes between passes.
    owner: int = 0  # Texts with different owners share nothing from `first` on.


class Pass:
    """`logits()` runs the model as it is then, hooks and all, on the tokens that can change.

    A hook sees those tokens as [1, row, width]. `firsts`, [text], has the row of each text's
    `first` token.
    """

    def __init__(self, model: Model, texts: Sequence[Text]) -> None:
        self.model = model
        self._device = model.network.device
        nodes: dict[tuple[int, int, int | None], int] = {}  # By parent, token and owner.

        def add(text: Text, length: int) -> list[int]:
            path = []
            node = NO_PARENT
            for position, token in enumerate(text.ids[:length]):
                owner = text.owner if position >= text.first else None
                node = nodes.setdefault((node, token, owner), len(nodes))
                path.append(node)
            return path

        for text in texts:  # The nodes that never change get the lowest numbers.
            add(text, text.first)
        fixed = len(nodes)
        self._rows, read_rows = [], []
        for text in texts:
            rows = [node - fixed for node in add(text, len(text.ids))]
            self._rows.append(rows)
            read_rows += rows[text.read :]
        self.firsts = self._to_device([self.row(at, text.first) for at, text in enumerate(texts)])
        self._read_rows = self._to_device(read_rows)

        parents = [parent for parent, _, _ in nodes]
        self._ancestors = with_ancestors(np.zeros((0, 0), dtype=bool), parents)
        self._positions = self._ancestors.sum(axis=1) - 1
        self._tokens = np.array([token for _, token, _ in nodes])
        self._changing = np.arange(fixed, len(nodes))
        self._fixed_kv = self._keys_and_values(np.arange(fixed)) if fixed else []

    def row(self, text: int, position: int) -> int:
        """Where a hook sees that token of that text. It must not come before the text's `first`."""
        return self._rows[text][position]

    def logits(self) -> Tensor:
        """[position that is read, vocabulary], text after text."""
        fixed_kv = iter(self._fixed_kv)

        def after_the_fixed(_: str, rows: Tensor) -> Tensor:
            return torch.cat([next(fixed_kv, rows[:0]), rows])

        logits = self._forward(self._changing, after_the_fixed, self._read_rows)
        return self.model.finite(logits.float())

    @torch.no_grad()
    def _keys_and_values(self, nodes: np.ndarray) -> list[Tensor]:
        """Each is [node, head, head width]. They are in the order in which the layers ask."""
        found = []

        def keep(_: str, rows: Tensor) -> Tensor:
            found.append(rows)
            return rows

        self._forward(nodes, keep, read_rows=self._to_device([0]))
        return found

    def _forward(
        self, nodes: np.ndarray, kv_cache: Callable[[str, Tensor], Tensor], read_rows: Tensor
    ) -> Tensor:
        blocks = plan_blocks(self._ancestors, self._positions, nodes, self._device)
        with attending(self.model, TREE):
            output = self.model.network(
                input_ids=self._to_device(self._tokens[nodes])[None],
                position_ids=self._to_device(self._positions[nodes])[None],
                tree=TreeAttention(blocks, kv_cache),
                logits_to_keep=read_rows,
                use_cache=False,
            )
        return output.logits[0]

    def _to_device(self, values: Sequence[int] | np.ndarray) -> Tensor:
        return to_device(np.asarray(values), self._device)
