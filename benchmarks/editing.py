"""Fit and score CREME edits, against the released procedure: copy, edit, score and restore."""

import random
from collections.abc import Sequence

import torch
from torch import Tensor

from benchmarks.measure import Contender, check, race
from compositional.core.hardware import Hardware
from compositional.twohop.data.chains import built_in
from compositional.twohop.editing.creme import PREFIXES, Request, creme
from compositional.twohop.experiments.settings import settings_for
from compositional.twohop.model.encoding import Prompt
from compositional.twohop.model.loading import load
from compositional.twohop.model.pretrained import Model
from compositional.twohop.model.prompts import Prompter
from compositional.twohop.model.scoring import Ids, Query, ask

EDITS, ROUNDS = 50, 5
LAYERS = range(23, 29)  # Where chapter 4 finds that attention helps this model.
Item = tuple[Request, list[tuple[Prompt, Ids]]]  # An edit, and its tests with their answers.


@torch.no_grad()
def run(hardware: Hardware, brief: bool) -> None:
    """A round is ten edits, or with `brief` four. Each is scored on four prompts."""
    settings = settings_for("standard")
    prompter = Prompter(model := load(settings.model, hardware))
    chains = random.Random(0).sample(built_in(), 3 * EDITS)
    items = []
    for chain, *others in zip(*[iter(chains)] * 3, strict=True):
        composed, guides = (
            [write(chain, prefix=prefix) for prefix in PREFIXES[: settings.prefixes]]
            for write in (prompter.composed, prompter.guide)
        )
        prompts = [prompter.composed(chain, 1), *map(prompter.composed, (chain, *others))]
        tests = [(prompt, prompter.answer(prompt, prompt.expected[0])) for prompt in prompts]
        items.append((Request(composed, guides, LAYERS), tests))
    check("The released procedure", _ours(model, items[:2]), _plain(model, items[:2]), hardware)
    size = 4 if brief else EDITS // ROUNDS
    contenders = [
        Contender(name, lambda n, work=work: work(model, items[n * size : (n + 1) * size]), size)
        for name, work in {"compositional": _ours, "the released procedure": _plain}.items()
    ]
    race(f"Fitting and scoring {size * ROUNDS} CREME edits", "edit", contenders, ROUNDS, hardware)


def _ours(model: Model, items: Sequence[Item]) -> list[float]:
    edits = creme(model, [request for request, _ in items])
    queries = [
        Query(prompt.ids, [answer], edit.changes)
        for edit, (_, tests) in zip(edits, items, strict=True)
        for prompt, answer in tests
    ]
    ask(model, queries)
    return [query.log_probabilities[0] for query in queries]


def _plain(model: Model, items: Sequence[Item]) -> list[float]:
    network, scores = model.network, []

    def at_last_tokens(prompts: Sequence[Prompt], layer: int) -> list[Tensor]:
        """The projection's mean input and output, from one right-padded batch."""
        longest, seen = max(len(prompt.ids) for prompt in prompts), []
        ids = [[*prompt.ids, *[0] * (longest - len(prompt.ids))] for prompt in prompts]
        projection = model.projection("attn_out", layer)
        with projection.register_forward_hook(lambda _, x, y: seen.extend([x[0], y])):
            network.base_model(torch.tensor(ids, device=network.device), use_cache=False)
        ends = [prompt.last for prompt in prompts]
        return [part[range(len(ends)), ends].float().mean(0) for part in seen]

    for request, tests in items:
        weights = [model.projection("attn_out", layer).weight for layer in request.layers]
        originals = [weight.clone() for weight in weights]
        for layer, weight in zip(request.layers, weights, strict=True):
            k, wk = at_last_tokens(request.composed, layer)
            _, v = at_last_tokens(request.guides, layer)
            weight += torch.outer(v - wk, k) / (k @ k)
        for prompt, answer in tests:
            ids = torch.tensor([[*prompt.ids, *answer[:-1]]], device=network.device)
            logits = network(ids, use_cache=False).logits[0, prompt.last :].float()
            scores.append(float(logits.log_softmax(-1)[range(len(answer)), answer].sum()))
        for weight, original in zip(weights, originals, strict=True):
            weight.copy_(original)
    return scores
