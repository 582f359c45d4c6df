"""A patching sweep of every layer at three sites, against nnsight and TransformerLens.

Each patches the composed prompt's last token from the guide's, and reads the log-probability of
the answer's first token. The batched forms give each cell a row, and unembed one position.
"""

import functools
import random
from collections.abc import Callable, Sequence
from typing import Any

import torch
from nnsight import NNsight
from torch import Tensor
from transformer_lens.model_bridge import TransformerBridge

from benchmarks.measure import Contender, check, race
from compositional.core.hardware import Hardware
from compositional.twohop.data.chains import built_in
from compositional.twohop.experiments.settings import settings_for
from compositional.twohop.methods.patching import sweep, window
from compositional.twohop.model.encoding import Prompt
from compositional.twohop.model.loading import load
from compositional.twohop.model.pretrained import SITES
from compositional.twohop.model.prompts import Prompter

CHAINS = 20
Cell = tuple[str, int]
Item = tuple[Prompt, Prompt, int]  # The composed prompt, its guide, and the answer's token.


@torch.no_grad()
def run(hardware: Hardware, brief: bool) -> None:
    """A round is one chain. With `brief`, a peer does three of them, which take it minutes."""
    name = settings_for("standard").model
    model = load(name, hardware)
    prompter, depth = Prompter(model), len(model.layers)
    cells = [(site, layer) for site in SITES for layer in range(depth)]
    items = [
        (prompt, prompter.guide(chain), prompter.answer(prompt, chain.answer.name)[0])
        for chain in random.Random(0).sample(built_in(), CHAINS)
        for prompt in [prompter.composed(chain)]
    ]

    def ours(number: int) -> list[float]:
        prompt, guide, token = items[number]
        places = [(site, "last") for site in SITES]
        return list(sweep(model, prompt, [guide], [token], range(depth), places)[1][0].values())

    def theirs(patch: Callable[..., list[float]], size: int, number: int) -> list[float]:
        return patch(items[number], cells, size)

    bridge = TransformerBridge.boot_transformers(name, device=hardware.device, dtype=hardware.dtype)
    network = load(name, hardware).network
    for head in (network.lm_head, bridge.original_model.lm_head):
        # Given a slice of the positions, the head would copy its weights for each row.
        head.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
    peers = {
        "nnsight": functools.partial(_nnsight, NNsight(network), depth),
        "TransformerLens": functools.partial(_transformer_lens, bridge, depth),
    }
    contenders = [Contender("compositional", ours)]
    for peer, patch in peers.items():
        for form, size in {"a pass a cell": 1, "batched": depth}.items():
            check(f"{peer}, {form}", ours(0)[::7], patch(items[0], cells[::7], size), hardware)
            contenders.append(Contender(f"{peer}, {form}", functools.partial(theirs, patch, size)))
    title = f"Patching {len(cells)} cells of {name}"
    race(title, "chain", contenders, 3 if brief else CHAINS, hardware)


def _batches(cells: Sequence[Cell], size: int, depth: int) -> list[tuple[int, dict[Cell, list]]]:
    """For each batch, its size, and the rows that are patched at each site and layer."""
    found = []
    for start in range(0, len(cells), size):
        rows: dict[Cell, list] = {}
        for row, (site, layer) in enumerate(some := cells[start : start + size]):
            for each in window(site, layer, depth):
                rows.setdefault((site, each), []).append(row)
        found.append((len(some), rows))
    return found


def _nnsight(peer: Any, depth: int, item: Item, cells: Sequence[Cell], size: int) -> list[float]:
    def module(site: str, layer: int) -> Any:
        block = peer.model.layers[layer]
        return {"attn_out": block.self_attn.o_proj, "mlp_out": block.mlp, "resid_post": block}[site]

    prompt, guide, token = item
    tensor: Callable[[Any], Tensor] = functools.partial(torch.tensor, device=peer.device)
    in_order = [(s, at) for at in range(depth) for s in ("attn_out", "mlp_out", "resid_post")]
    sources, scores = {}, []
    with peer.trace(tensor([guide.ids]), use_cache=False):
        for cell in in_order:
            sources[cell] = module(*cell).output[0, -1].clone()
    for count, rows in _batches(cells, size, depth):
        with peer.trace(
            tensor([prompt.ids] * count), use_cache=False, logits_to_keep=int(size > 1)
        ):
            for cell in in_order:
                if cell in rows:
                    module(*cell).output[rows[cell], -1] = sources[cell]
            logits = peer.lm_head.output[:, -1].save()
        scores += logits.float().log_softmax(-1)[:, token].tolist()
    return scores


def _transformer_lens(
    peer: Any, depth: int, item: Item, cells: Sequence[Cell], size: int
) -> list[float]:
    def patch(rows: list[int], source: Tensor, activation: Tensor, hook: Any) -> Tensor:
        activation[rows, -1] = source
        return activation

    prompt, guide, token = item
    tensor: Callable[[Any], Tensor] = functools.partial(torch.tensor, device=peer.cfg.device)
    hooks = {"attn_out": "attn.hook_out", "mlp_out": "mlp.hook_out", "resid_post": "hook_out"}
    names = {(site, at): f"blocks.{at}.{hooks[site]}" for site in SITES for at in range(depth)}
    _, cache = peer.run_with_cache(tensor([guide.ids]), names_filter=list(names.values()))
    scores = []
    for count, rows in _batches(cells, size, depth):
        patches = [
            (names[cell], functools.partial(patch, some, cache[names[cell]][0, -1]))
            for cell, some in rows.items()
        ]
        ids = tensor([prompt.ids] * count)
        logits = peer.run_with_hooks(ids, fwd_hooks=patches, logits_to_keep=int(size > 1))
        scores += logits[:, -1].float().log_softmax(-1)[:, token].tolist()
    return scores
