"""Attention over a prefix tree, in which each token sees its ancestors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import AttentionInterface

from compositional.core.hardware import to_device
from compositional.models.pretrained.model import Model

TREE = "compositional_tree"  # Its name in transformers.
# Neighbours in the tree see nearly the same tokens. Attending a block of them at a time keeps the
# cost in proportion to the tree's size, and not to its square.
BLOCK = 128
ALIGNED = 16  # CUDA's fused kernels copy a mask whose rows are not a multiple of this.


class Block:
    """Some queries, and the nodes that any of them sees. It is planned on the CPU."""

    def __init__(
        self, sees: np.ndarray, positions: np.ndarray, queries: np.ndarray, device: torch.device
    ) -> None:
        rows = sees[queries]
        seen = rows.any(0).nonzero()[0]
        self._sees, self._positions = rows[:, seen], (positions[queries], positions[seen])
        self.seen = to_device(np.pad(seen, (0, -len(seen) % ALIGNED), "edge"), device)
        self._masks: dict[int | None, Tensor] = {}

    def mask(self, window: int | None, groups: int, dtype: torch.dtype) -> Tensor:
        """Added to the scores: 0, or minus infinity. Its rows are the queries, `groups` times."""
        if window not in self._masks:
            queries, seen = self._positions
            hidden = np.ones((len(queries), len(self.seen)), dtype=bool)
            near = queries[:, None] - seen < window if window else True
            hidden[:, : len(seen)] = ~(self._sees & near)
            where = to_device(hidden, self.seen.device).repeat(groups, 1)
            self._masks[window] = torch.zeros_like(where, dtype=dtype).masked_fill_(where, -np.inf)
        return self._masks[window]


class Tree(NamedTuple):
    """What one layer's attention needs."""

    blocks: list[Block]
    # Stores the new "key" or "value" rows, and gives those of every node.
    keep: Callable[[str, Tensor], Tensor]


def blocks(
    sees: np.ndarray, positions: np.ndarray, queries: np.ndarray, device: torch.device
) -> list[Block]:
    starts = range(0, len(queries), BLOCK)
    return [Block(sees, positions, queries[start : start + BLOCK], device) for start in starts]


@contextmanager
def attending(model: Model, implementation: str) -> Iterator[None]:
    """Inside this context the model has that attention, and no dropout.

    With `TREE`, its layers must be called with a `tree`.
    """
    config = model.config
    training = [module for module in model.network.modules() if module.training]
    # The public setter inspects the model's source, and may decline with only a warning.
    usual, config._attn_implementation = config._attn_implementation, implementation
    try:
        for module in training:
            module.training = False
        yield
    finally:
        for module in training:
            module.training = True
        config._attn_implementation = usual


def _attend(
    _: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, *, tree: Tree, **options: Any
) -> tuple[Tensor, None]:
    """It has the signature that transformers calls.

    No fused CUDA kernel takes both a mask and grouped heads. So the heads that share a key are
    laid out as one head with more queries, which needs no copy of the keys.
    """
    stored = [
        tree.keep("key", key[0].transpose(0, 1)),
        tree.keep("value", value[0].transpose(0, 1)),
    ]
    scale, window, cap = map(options.get, ("scaling", "sliding_window", "softcap"))
    (_, heads, _, width), shared = query.shape, key.shape[1]
    parts = []
    for own, block in zip(query.split(BLOCK, 2), tree.blocks, strict=True):
        q = own.reshape(1, shared, -1, width)
        k, v = (rows.index_select(0, block.seen).transpose(0, 1)[None] for rows in stored)
        bias = block.mask(window, heads // shared, q.dtype)
        if cap:  # No fused kernel caps its scores.
            mixed = (cap * torch.tanh(q @ k.mT * scale / cap) + bias).softmax(-1) @ v
        else:
            mixed = F.scaled_dot_product_attention(q, k, v, bias, scale=scale)
        parts.append(mixed.reshape(1, heads, -1, width).transpose(1, 2))
    return torch.cat(parts, 1), None


AttentionInterface.register(TREE, _attend)
