"""A patching sweep of every layer at three sites, against nnsight, TransformerLens and hooks.

Each patches the composed prompt's last token from the guide's, and reads the log-probability of
the answer's first token. The libraries run a pass for each cell, as their tutorials do. The two
peers written by hand give each cell a row of one batch, and cache the keys and values of a prefix:
the demonstrations, or all the tokens before the patch.
"""

import copy
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from nnsight import NNsight
from torch import Tensor
from transformer_lens.model_bridge import TransformerBridge
from transformers import DynamicCache

from benchmarks.measure import Contender, check, race
from compositional.core.hardware import Hardware
from compositional.data.chains.chain import built_in
from compositional.experiments.twohop.patching import TOGETHER
from compositional.experiments.twohop.settings import settings_for
from compositional.methods.patching import Failing, sweep, window
from compositional.models.pretrained.loading import load
from compositional.models.pretrained.model import SITES, Model
from compositional.models.pretrained.prompts import Prompter

CHAINS = 20
Cell = tuple[str, int]


@torch.no_grad()
def run(hardware: Hardware, brief: bool) -> None:
    """A round is as many chains as `locating` sweeps together.

    TransformerLens does one of them, since that takes it a minute. With `brief`, so does nnsight.
    """
    name = settings_for("standard").model
    model = load(name, hardware.device, hardware.dtype)
    prompter, depth = Prompter(model), len(model.layers)
    cells = [(site, layer) for site in SITES for layer in range(depth)]
    runs = []
    for chain in random.Random(0).sample(built_in(), CHAINS):
        prompt = prompter.composed(chain)
        first_token = prompter.answer(prompt, chain.answer.name)[:1]
        runs.append(Failing(prompt, [prompter.guide(chain)], first_token))
    rounds = [runs[start : start + TOGETHER] for start in range(0, CHAINS, TOGETHER)]

    def ours(number: int) -> list[list[float]]:
        swept = sweep(model, rounds[number], range(depth), [(site, "last") for site in SITES])
        return [list(each.patched[0].values()) for each in swept]

    def theirs(patch: Callable[..., list[float]], count: int, number: int) -> list[list[float]]:
        return [patch(each, cells) for each in rounds[number][:count]]

    bridge = TransformerBridge.boot_transformers(name, device=hardware.device, dtype=hardware.dtype)
    traced = NNsight(load(name, hardware.device, hardware.dtype).network)
    by_hand = _ByHand(model, runs[0].prompt.ids[: runs[0].prompt.start])
    peers: dict[str, tuple[Callable[..., list[float]], int]] = {
        "nnsight, a pass a cell": (partial(_nnsight, traced, depth), 1 if brief else TOGETHER),
        "TransformerLens, a pass a cell": (partial(_transformer_lens, bridge, depth), 1),
        "Batched, demonstrations cached": (partial(by_hand.sweep, False), TOGETHER),
        "Batched, all but the last token cached": (partial(by_hand.sweep, True), TOGETHER),
    }
    contenders, expected = [Contender("compositional", ours, TOGETHER)], ours(0)[0][::19]
    for peer, (patch, count) in peers.items():
        check(peer, expected, patch(runs[0], cells[::19]), hardware)
        contenders.append(Contender(peer, partial(theirs, patch, count), count))
    race(f"Patching {len(cells)} cells of {name}", "chain", contenders, len(rounds), hardware)


def _covered(cell: Cell, depth: int) -> list[Cell]:
    return [(cell[0], layer) for layer in window(*cell, depth)]


def _nnsight(peer: Any, depth: int, run: Failing, cells: Sequence[Cell]) -> list[float]:
    def module(site: str, layer: int) -> Any:
        block = peer.model.layers[layer]
        return {"attn_out": block.self_attn.o_proj, "mlp_out": block.mlp, "resid_post": block}[site]

    tensor: Callable[[Any], Tensor] = partial(torch.tensor, device=peer.device)
    in_order = [(s, at) for at in range(depth) for s in ("attn_out", "mlp_out", "resid_post")]
    sources, scores = {}, []
    with peer.trace(tensor([run.guides[0].ids]), use_cache=False):
        for cell in in_order:
            sources[cell] = module(*cell).output[0, -1].clone()
    for cell in cells:
        with peer.trace(tensor([run.prompt.ids]), use_cache=False):
            for each in _covered(cell, depth):
                module(*each).output[0, -1] = sources[each]
            logits = peer.lm_head.output[0, -1].save()
        scores.append(float(logits.float().log_softmax(-1)[run.answer[0]]))
    return scores


def _transformer_lens(peer: Any, depth: int, run: Failing, cells: Sequence[Cell]) -> list[float]:
    def patch(activation: Tensor, hook: Any) -> Tensor:
        activation[0, -1] = cache[hook.name][0, -1]
        return activation

    tensor: Callable[[Any], Tensor] = partial(torch.tensor, device=peer.cfg.device)
    hooks = {"attn_out": "attn.hook_out", "mlp_out": "mlp.hook_out", "resid_post": "hook_out"}
    names = {(site, at): f"blocks.{at}.{hooks[site]}" for site in SITES for at in range(depth)}
    _, cache = peer.run_with_cache(tensor([run.guides[0].ids]), names_filter=list(names.values()))
    scores = []
    for cell in cells:
        patches = [(names[each], patch) for each in _covered(cell, depth)]
        logits = peer.run_with_hooks(tensor([run.prompt.ids]), fwd_hooks=patches)
        scores.append(float(logits[0, -1].float().log_softmax(-1)[run.answer[0]]))
    return scores


class _ByHand:
    """What an expert would write with transformers' own cache, and hooks."""

    def __init__(self, model: Model, demonstrations: Sequence[int]) -> None:
        self.model, self.shown = model, len(demonstrations)
        self.cache = DynamicCache()
        self._pass(demonstrations, self.cache, {})

    def sweep(self, whole_prefix: bool, run: Failing, cells: Sequence[Cell]) -> list[float]:
        depth, sources, rows = len(self.model.layers), {}, defaultdict(list)
        for row, cell in enumerate(cells):
            for each in _covered(cell, depth):
                rows[each].append(row)

        def note(cell: Cell, _: Any, __: Any, output: Tensor) -> None:
            sources[cell] = output[0, -1].clone()

        def patch(cell: Cell, _: Any, __: Any, output: Tensor) -> None:
            output[rows[cell], -1] = sources[cell]

        guide, ids = run.guides[0].ids[self.shown :], run.prompt.ids[self.shown :]
        self._pass(guide, copy.deepcopy(self.cache), dict.fromkeys(rows, note))
        cache = copy.deepcopy(self.cache)
        if whole_prefix:
            self._pass(ids[:-1], cache, {})
            ids = ids[-1:]
        cache.batch_repeat_interleave(len(cells))
        states = self._pass(ids, cache, dict.fromkeys(rows, patch), len(cells))
        logits = self.model.network.lm_head(states[:, -1].contiguous())
        return logits.float().log_softmax(-1)[:, run.answer[0]].tolist()

    def _pass(
        self, ids: Sequence[int], cache: DynamicCache, hooks: dict[Cell, Callable], rows: int = 1
    ) -> Tensor:
        model = self.model
        with ExitStack() as stack:
            for (site, at), hook in hooks.items():
                module = model.layers[at] if site == SITES[0] else model.projection(site, at)
                stack.enter_context(module.register_forward_hook(partial(hook, (site, at))))
            batch = torch.tensor([ids] * rows, device=model.network.device)
            return model.decoder(batch, past_key_values=cache, use_cache=True).last_hidden_state
