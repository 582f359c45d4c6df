"""Run many sequences, each with its own changes to the activations, in one forward pass.

The sequences form a prefix tree, and each token attends to its ancestors. So what they share is
computed once: demonstrations, the tokens before a change, and the layers below it.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from compositional.core import arguments
from compositional.core.hardware import to_device
from compositional.errors import InputError
from compositional.models.pretrained.attention import TREE, Tree, attending, blocks
from compositional.models.pretrained.model import SITES, Model


class Rows(NamedTuple):
    """What a change sees at its site: a row for each token in its range."""

    nodes: Tensor
    input: Tensor
    output: Tensor


@dataclass(frozen=True, eq=False)
class Change:
    """Replace a site's output with `apply` of it, at the positions from `first` to `last`.

    Where `apply` is a state, [width], that takes the output's place.
    """

    site: str
    layer: int
    apply: Callable[[Rows], Tensor] | Tensor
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


class PrefixTree:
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
        return self._store[site, layer].index_select(0, self._tensor(np.array(rows, dtype=int)))

    def read(self, site: str, nodes: Sequence[int]) -> Tensor:
        """The same, at every layer: [layers, nodes, width]."""
        return torch.stack([self.states(site, layer, nodes) for layer in range(self.depth)])

    def logits(self, nodes: Sequence[int], tokens: list[int] | None = None) -> Tensor:
        return self.model.logits(self.states("resid_post", self.depth - 1, nodes), tokens=tokens)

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

        self._check_range(int(tokens.max()), int(positions.max()))

        def hook(site: str, layer: int, active: np.ndarray, at: Tensor) -> Callable:
            def change_and_keep(_: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
                self._apply(changed[site, layer], active, at, inputs[0][0], output[0])
                if site == "resid_post" or site in self.record:
                    self._keep(layer, at, site, output[0])

            return change_and_keep

        with attending(self.model, TREE):
            places = self._tensor(positions[waiting])
            embedded, rotary = self._embed(self._tensor(tokens[waiting]), places)
            active, total = waiting[:0], embedded.new_zeros((), dtype=torch.float32)
            for layer, block in enumerate(self.model.layers):
                due = ((done[waiting] <= layer) & (layer < needed[waiting])).nonzero()[0]
                if not len(due):
                    continue
                if not np.array_equal(active, waiting[due]):
                    active = waiting[due]
                    planned = blocks(self._sees, positions, active, self.device)
                    at, among = self._tensor(active), self._tensor(due)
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
                    where: dict[str, Any] = {"position_ids": places[None, among]}
                    if angles := rotary[layer]:
                        where["position_embeddings"] = [each[:, among] for each in angles]
                    output = block(x[None], tree=tree, **where)
                if (needed[active] == layer + 1).any():  # An overflow reaches a node's last layer.
                    total += output.sum(dtype=torch.float32)
        self.model.finite(total)
        for index in waiting:
            self._nodes[index].done = self._nodes[index].needed

    def _check_range(self, token: int, position: int) -> None:
        """An index past the end of an embedding would crash a GPU."""
        model = self.model
        if token >= len(model.unembedding):
            raise InputError(
                f"{model.name}'s tokenizer gave token {token:,}, and the model has only"
                f" {len(model.unembedding):,}. Is it the model's own tokenizer?"
            )
        if hasattr(model.decoder, "wpe") and position >= len(model.decoder.wpe.weight):
            raise InputError(
                f"A prompt with its answer is past {model.name}'s context of"
                f" {len(model.decoder.wpe.weight):,} tokens."
            )

    def _apply(
        self, changes: dict[Change, list[int]], active: np.ndarray, at: Tensor, x: Tensor, y: Tensor
    ) -> None:
        """Change a site's output y in place. A sweep has hundreds of patches, made here at once."""
        for copies, group in groupby(
            changes.items(), lambda item: isinstance(item[0].apply, Tensor)
        ):
            if copies:
                states = {node: change.apply for change, nodes in group for node in nodes}
                own = self._tensor(active.searchsorted(list(states)))
                y.index_copy_(0, own, torch.stack(cast(list[Tensor], list(states.values()))))
                continue
            for change, nodes in group:
                own = self._tensor(active.searchsorted(nodes))
                rows = Rows(at[own], x[own].float(), y[own].float())
                y[own] = cast(Callable[[Rows], Tensor], change.apply)(rows).to(y.dtype)

    def _link(self) -> None:
        known = len(self._sees)
        self._sees = np.pad(self._sees, (0, len(self) - known))
        for index, node in enumerate(self._nodes[known:], known):
            if node.parent >= 0:
                self._sees[index] = self._sees[node.parent]
            self._sees[index, index] = True

    def _tensor(self, values: np.ndarray) -> Tensor:
        return to_device(values, self.device)

    def _keep(self, layer: int, nodes: Tensor, name: str, values: Tensor) -> Tensor:
        kept = self._store.get((name, layer), values[:0])
        if len(kept) < len(self):  # Leave room, so that decoding seldom has to copy.
            old, kept = kept, values.new_empty(len(self) * 3 // 2, *values.shape[1:])
            kept[: len(old)] = old
            self._store[name, layer] = kept
        return kept.index_copy_(0, nodes, values)

    def _embed(self, tokens: Tensor, positions: Tensor) -> tuple[Tensor, list[Any]]:
        """What the model itself gives its first layer, and each layer's rotary angles, if any."""
        decoder, first, angles = self.model.decoder, [], {}

        def note(_: Any, args: tuple, found: tuple[Tensor, Tensor]) -> None:
            # Gemma 3 and OLMo 3 ask once for each type of layer, which they name last.
            angles[args[-1] if isinstance(args[-1], str) else None] = found

        def stop(_: Any, args: tuple) -> None:
            first.append(args[0][0])
            raise _Embedded

        with ExitStack() as hooks, suppress(_Embedded):
            hooks.enter_context(self.model.layers[0].register_forward_pre_hook(stop))
            if rotary := getattr(decoder, "rotary_emb", None):
                hooks.enter_context(rotary.register_forward_hook(note))
            decoder(tokens[None], position_ids=positions[None], use_cache=False)
        types = getattr(decoder.config, "layer_types", None) or [None] * self.depth
        return first[0], [angles.get(kind, angles.get(None)) for kind in types]


class _Embedded(Exception):
    """Stops a forward pass at its first layer."""
