"""Attention over a prefix tree, in which each token sees its ancestors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import AttentionInterface

from compositional.twohop.model.pretrained import Model

# Neighbours in the tree see nearly the same tokens. Attending a block of them at a time keeps the
# cost in proportion to the tree's size, and not to its square.
BLOCK = 128


class Block(NamedTuple):
    seen: Tensor  # The nodes that any of its queries sees.
    mask: Tensor  # [queries, seen]
    distance: Tensor  # The same shape: how many positions back, for a sliding window.


class Tree(NamedTuple):
    """What one layer's attention needs."""

    blocks: list[Block]
    # Stores the new "key" or "value" rows, and gives those of every node.
    keep: Callable[[str, Tensor], Tensor]


def blocks(
    sees: np.ndarray, positions: np.ndarray, queries: np.ndarray, device: torch.device
) -> list[Block]:
    """Planned on the CPU, so that a GPU is never waited for inside a pass."""
    planned = []
    for start in range(0, len(queries), BLOCK):
        some = queries[start : start + BLOCK]
        seen = sees[some].any(0).nonzero()[0]
        parts = (seen, sees[some][:, seen], positions[some, None] - positions[seen])
        planned.append(Block(*(torch.as_tensor(part, device=device) for part in parts)))
    return planned


@contextmanager
def tree_attention(model: Model) -> Iterator[None]:
    """Inside this context, the model's layers must be called with a `tree`, and have no dropout."""
    config = model.network.config
    training = [module for module in model.network.modules() if module.training]
    # The public setter inspects the model's source, and may decline with only a warning.
    usual, config._attn_implementation = config._attn_implementation, "compositional_tree"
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
    """It has the signature that transformers calls."""
    stored = [
        tree.keep("key", key[0].transpose(0, 1)),
        tree.keep("value", value[0].transpose(0, 1)),
    ]
    scale, window, cap = map(options.get, ("scaling", "sliding_window", "softcap"))
    parts = []
    for q, block in zip(query.split(BLOCK, 2), tree.blocks, strict=True):
        k, v = (rows.index_select(0, block.seen).transpose(0, 1)[None] for rows in stored)
        sees = block.mask & (block.distance < window) if window else block.mask
        if cap:
            k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
            scores = cap * torch.tanh(q @ k.mT * scale / cap)
            mixed = scores.masked_fill(~sees, -torch.inf).softmax(-1) @ v
        else:
            mixed = F.scaled_dot_product_attention(q, k, v, sees, scale=scale, enable_gqa=True)
        parts.append(mixed.transpose(1, 2))
    return torch.cat(parts, 1), None


AttentionInterface.register("compositional_tree", _attend)
