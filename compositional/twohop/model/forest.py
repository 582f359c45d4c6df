"""Run many sequences, each with its own changes to the activations, in one forward pass.

The sequences form a prefix tree, and each token attends to its ancestors. So what they share is
computed once: demonstrations, the tokens before a change, and the layers below it.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from compositional.core import arguments
from compositional.twohop.model.attention import Tree, blocks, tree_attention
from compositional.twohop.model.pretrained import SITES, Model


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

    def __post_init__(self) -> None:
        # No hook would ever match another name, and the change would silently do nothing.
        object.__setattr__(self, "site", arguments.choice("site", self.site, SITES))


Changes = tuple[Change, ...]


@dataclass(slots=True)
class _Node:
    token: int
    position: int
    parent: int
    changes: Changes
    twin: int  # The same token with no changes, which stands in below the layer `parts`.
    parts: int
    done: int  # The layers from `done` up to `needed` are still to be computed.
    needed: int = 0


class Forest:
    """`add` sequences, `run`, and `read` the states. More may then be added, as in decoding."""

    def __init__(self, model: Model, record: Sequence[str] = ()) -> None:
        """resid_post can always be read. `record` names other sites to keep."""
        self.model, self.record = model, record
        self.device, self.depth = model.network.device, len(model.layers)
        self._nodes: list[_Node] = []
        self._index: dict[tuple[int, int, Changes], int] = {}
        self._sees = np.zeros((0, 0), dtype=bool)  # Each node's ancestors, and itself.
        self._store: dict[tuple[str, int], Tensor] = {}

    def __len__(self) -> int:
        return len(self._nodes)

    def add(
        self, tokens: Sequence[int], changes: Changes = (), depth: int | None = None
    ) -> list[int]:
        """Add a sequence, and give the node of each token. Only `depth` layers of it are run."""
        depth = self.depth if depth is None else depth
        first = min((change.first for change in changes), default=0)
        parts = min((change.layer for change in changes), default=0)
        twins = self.add(tokens, depth=parts) if changes else []
        path, parent = [], -1
        for position, token in enumerate(tokens):
            key = (parent, token, changes if position >= first else ())
            index = self._index.setdefault(key, len(self._nodes))
            if index == len(self._nodes):
                twin, start = (twins[position], parts) if key[2] else (index, 0)
                self._nodes.append(_Node(token, position, parent, key[2], twin, start, start))
            if self._nodes[index].needed < depth:
                self._nodes[index].needed = depth
            path.append(parent := index)
        return path

    def states(self, site: str, layer: int, nodes: Sequence[int]) -> Tensor:
        """The nodes' states at one layer: [nodes, width]."""
        rows = [n if layer >= self._nodes[n].parts else self._nodes[n].twin for n in nodes]
        return self._store[site, layer][rows]

    def read(self, site: str, nodes: Sequence[int]) -> Tensor:
        """The same, at every layer: [layers, nodes, width]."""
        return torch.stack([self.states(site, layer, nodes) for layer in range(self.depth)])

    def logits(self, nodes: Sequence[int]) -> Tensor:
        return self.model.logits(self.states("resid_post", self.depth - 1, nodes))

    @torch.no_grad()
    def run(self) -> None:
        """Compute what was added since the last run."""
        waiting = np.array([i for i, node in enumerate(self._nodes) if node.done < node.needed])
        if not len(waiting):
            return
        self._link()
        changed: dict[tuple[str, int], dict[Change, list[int]]] = defaultdict(dict)
        for index in waiting.tolist():
            node = self._nodes[index]
            for change in node.changes:
                if change.first <= node.position <= change.last and change.layer >= node.done:
                    changed[change.site, change.layer].setdefault(change, []).append(index)
        tokens, positions, twins, parts, done, needed = np.array(
            [(n.token, n.position, n.twin, n.parts, n.done, n.needed) for n in self._nodes]
        ).T

        def hook(site: str, layer: int, active: np.ndarray, at: Tensor) -> Callable:
            def change_and_keep(_: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
                for change, nodes in changed[site, layer].items():
                    own = self._tensor(active.searchsorted(nodes))
                    rows = Rows(at[own], inputs[0][0, own].float(), output[0, own].float())
                    output[0, own] = change.apply(rows).to(output.dtype)
                if site == "resid_post" or site in self.record:
                    self._keep(layer, at, site, output[0])

            return change_and_keep

        with tree_attention(self.model):
            embedded, rotary = self._embed(
                *map(self._tensor, (tokens[waiting], positions[waiting]))
            )
            active = waiting[:0]
            for layer, block in enumerate(self.model.layers):
                due = ((done[waiting] <= layer) & (layer < needed[waiting])).nonzero()[0]
                if not len(due):
                    continue
                if not np.array_equal(active, waiting[due]):
                    active = waiting[due]
                    planned = blocks(self._sees, positions, active, self.device)
                    at, among = self._tensor(active), self._tensor(due)
                    extra = rotary and {"position_embeddings": tuple(r[:, among] for r in rotary)}
                if layer:
                    below = np.where(parts[active] == layer, twins[active], active)
                    x = self._store["resid_post", layer - 1].index_select(0, self._tensor(below))
                else:
                    x = embedded[among]
                with ExitStack() as hooks:
                    for site in SITES:
                        module = block if site == SITES[0] else self.model.projection(site, layer)
                        handle = module.register_forward_hook(hook(site, layer, active, at))
                        hooks.enter_context(handle)
                    tree = Tree(planned, functools.partial(self._keep, layer, at))
                    block(x[None], tree=tree, **(extra or {}))
        for index in waiting:
            self._nodes[index].done = self._nodes[index].needed

    def _link(self) -> None:
        known = len(self._sees)
        self._sees = np.pad(self._sees, (0, len(self) - known))
        for index, node in enumerate(self._nodes[known:], known):
            if node.parent >= 0:
                self._sees[index] = self._sees[node.parent]
            self._sees[index, index] = True

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.device, non_blocking=self.device.type == "cuda")

    def _keep(self, layer: int, nodes: Tensor, name: str, values: Tensor) -> Tensor:
        kept = self._store.get((name, layer), values[:0])
        if len(kept) < len(self):  # Leave room, so that decoding seldom has to copy.
            old, kept = kept, values.new_empty(len(self) * 3 // 2, *values.shape[1:])
            kept[: len(old)] = old
            self._store[name, layer] = kept
        return kept.index_copy_(0, nodes, values)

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
