"""Run many sequences, each with its own changes to the activations, in one forward pass.

The sequences form a prefix tree, and each token attends to its ancestors. So what they share is
computed once: demonstrations, the tokens before a change, and the layers below it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import AttentionInterface

from compositional.twohop.model import Model

SITES = ("resid_post", "attn_out", "mlp_out")
FULL = 800  # Tokens in one pass. Attention's cost grows with their square.


class Rows(NamedTuple):
    """What a change sees at its site: a row for each token in its range."""

    nodes: Tensor
    input: Tensor
    output: Tensor


@dataclass(frozen=True, eq=False)
class Change:
    """Replace a site's output with `apply` of it, at the positions from `first` to `last`."""

    site: str
    layer: int
    apply: Callable[[Rows], Tensor]
    first: int = 0
    last: float = float("inf")


Changes = tuple[Change, ...]


class _Node(NamedTuple):
    token: int
    position: int
    parent: int
    changes: Changes
    twin: int  # The same token with no changes, which stands in below the first changed layer.


class Forest:
    """`add` sequences, `run`, and `read` the states. More may then be added, as in decoding."""

    def __init__(self, model: Model, record: Sequence[str] = ()) -> None:
        """resid_post can always be read. `record` names other sites to keep."""
        self.model, self.record = model, record
        self.device = model.network.device
        self._nodes: list[_Node] = []
        self._index: dict[tuple[int, int, Changes], int] = {}
        self._sees = np.zeros((0, 0), dtype=bool)  # Each node's ancestors, and itself.
        self._store: dict[tuple[str, int], Tensor] = {}

    @property
    def full(self) -> bool:
        return len(self._nodes) >= FULL

    def add(self, tokens: Sequence[int], changes: Changes = ()) -> list[int]:
        """Add a sequence, and give the node of each of its tokens."""
        twins = self.add(tokens) if changes else []
        first = min((change.first for change in changes), default=0)
        path, parent = [], -1
        for position, token in enumerate(tokens):
            key = (parent, token, changes if position >= first else ())
            if key not in self._index:
                self._index[key] = len(self._nodes)
                twin = twins[position] if twins else len(self._nodes)
                self._nodes.append(_Node(token, position, parent, key[2], twin))
            parent = self._index[key]
            path.append(parent)
        return path

    def read(self, site: str, nodes: Sequence[int]) -> Tensor:
        """The states of the nodes at every layer: [layers, nodes, width]."""
        layers = range(len(self.model.layers))
        return torch.stack([self._store[site, layer][list(nodes)] for layer in layers])

    def logits(self, nodes: Sequence[int]) -> Tensor:
        last = self._store["resid_post", len(self.model.layers) - 1]
        return self.model.logits(last[list(nodes)])

    @torch.no_grad()
    def run(self) -> None:
        """Compute the nodes that were added since the last run."""
        done, count = len(self._sees), len(self._nodes)
        if done == count:
            return
        self._sees = np.pad(self._sees, (0, count - done))
        changed: dict[tuple[str, int], dict[Change, list[int]]] = defaultdict(dict)
        for index, node in enumerate(self._nodes[done:], done):
            if node.parent >= 0:
                self._sees[index] = self._sees[node.parent]
            self._sees[index, index] = True
            for change in node.changes:
                if change.first <= node.position <= change.last:
                    changed[change.site, change.layer].setdefault(change, []).append(index)

        sees = torch.from_numpy(self._sees).to(self.device)
        new = torch.arange(done, count, device=self.device)
        tokens, positions, twins, starts = torch.tensor(
            [
                (
                    node.token,
                    node.position,
                    node.twin,
                    min((c.layer for c in node.changes), default=0),
                )
                for node in self._nodes
            ],
            device=self.device,
        ).T

        def hook(site: str, layer: int, active: Tensor, waiting: Tensor) -> Callable:
            def change_and_keep(_: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
                for change, indices in changed[site, layer].items():
                    nodes = torch.tensor(indices, device=self.device)
                    at = torch.searchsorted(active, nodes)
                    rows = Rows(nodes, inputs[0][0, at].float(), output[0, at].float())
                    output[0, at] = change.apply(rows).to(output.dtype)
                if site == "resid_post" or site in self.record:
                    kept = self._put(site, layer, active, output[0])
                    kept[waiting] = kept[twins[waiting]]

            return change_and_keep

        with _tree_attention(self.model):
            x, rotary = self._embed(tokens[new], positions[new])
            for layer, block in enumerate(self.model.layers):
                begun = starts[new] <= layer
                active, waiting = new[begun], new[~begun]
                if len(active):
                    arguments = {"tree": (self, layer, active, sees[active], positions)}
                    if rotary:
                        arguments["position_embeddings"] = tuple(r[:, begun] for r in rotary)
                    with ExitStack() as hooks:
                        for site in SITES:
                            at = block if site == SITES[0] else self.model.projection(site, layer)
                            handle = at.register_forward_hook(hook(site, layer, active, waiting))
                            hooks.enter_context(handle)
                        block(x[None, begun], **arguments)
                else:  # Only changed copies of tokens that an earlier run computed.
                    for site in (SITES[0], *self.record):
                        self._put(site, layer, new, self._store[site, layer][twins[new]])
                x = self._store["resid_post", layer][new]

    def _put(self, name: str, layer: int, nodes: Tensor, values: Tensor) -> Tensor:
        kept = self._store.get((name, layer), values[:0])
        if len(kept) < len(self._nodes):  # Leave room, so that decoding seldom has to copy.
            old, kept = kept, values.new_empty(len(self._nodes) * 3 // 2, *values.shape[1:])
            kept[: len(old)] = old
            self._store[name, layer] = kept
        kept[nodes] = values
        return kept

    def _embed(self, tokens: Tensor, positions: Tensor) -> tuple[Tensor, Any]:
        """What the model itself gives its first layer, whatever its family does before that."""
        found: list[Any] = []

        def stop(_: Any, args: tuple, kwargs: dict[str, Any]) -> None:
            found.extend([args[0][0], kwargs.get("position_embeddings")])
            raise _Embedded

        first = self.model.layers[0]
        with first.register_forward_pre_hook(stop, with_kwargs=True), suppress(_Embedded):
            self.model.network.base_model(
                tokens[None], position_ids=positions[None], use_cache=False
            )
        return found[0], found[1]


class _Embedded(Exception):
    """Stops a forward pass at its first layer."""


def _attend(
    _: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, *, tree: tuple, **options: Any
) -> tuple[Tensor, None]:
    """Attention over each token's ancestors, with the signature that transformers calls."""
    forest, layer, active, sees, positions = tree
    if window := options.get("sliding_window"):
        sees = sees & (positions[active, None] - positions < window)
    seen = sees.any(0).nonzero()[:, 0]
    key, value = (
        forest._put(name, layer, active, new[0].transpose(0, 1))[seen].transpose(0, 1)[None]
        for name, new in (("key", key), ("value", value))
    )
    scale, sees = options["scaling"], sees[:, seen]
    if cap := options.get("softcap"):
        key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
        scores = cap * torch.tanh(query @ key.mT * scale / cap)
        mixed = scores.masked_fill(~sees, -torch.inf).softmax(-1) @ value
    else:
        mixed = F.scaled_dot_product_attention(
            query, key, value, sees, scale=scale, enable_gqa=True
        )
    return mixed.transpose(1, 2).contiguous(), None


AttentionInterface.register("compositional_tree", _attend)


@contextmanager
def _tree_attention(model: Model) -> Iterator[None]:
    config = model.network.config
    usual, config._attn_implementation = config._attn_implementation, "compositional_tree"
    try:
        yield
    finally:
        config._attn_implementation = usual
