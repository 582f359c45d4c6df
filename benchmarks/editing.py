"""Fit and score CREME edits, against the released procedure: copy, edit, score and restore."""

import functools
import math
import random
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from benchmarks.measure import Contender, check, cold, race
from compositional.core.hardware import Hardware
from compositional.data.chains.chain import built_in
from compositional.experiments.twohop.cases import Case
from compositional.experiments.twohop.edit_comparison import SINGLE_EDIT_LOCALITY
from compositional.experiments.twohop.edit_evaluation import EditTrial, evaluate
from compositional.experiments.twohop.edit_tests import four_tests
from compositional.experiments.twohop.editors import EDITORS, Job
from compositional.experiments.twohop.settings import settings_for
from compositional.methods.creme import PREFIXES
from compositional.models.pretrained.encoding import Prompt
from compositional.models.pretrained.loading import load
from compositional.models.pretrained.prompts import Prompter

EDITS, ROUNDS = 50, 5
LAYERS = tuple(range(23, 29))  # Where chapter 4 finds that attention helps this model.


@torch.no_grad()
def run(hardware: Hardware, brief: bool) -> None:
    """A round is ten edits, or with `brief` four. Each is scored on its four tests."""
    settings, chains = settings_for("standard"), built_in()
    prompter = Prompter(load(settings.model, hardware.device, hardware.dtype))
    size = min(4 if brief else EDITS, EDITS // ROUNDS)
    # The time does not depend on whether the model really fails on them.
    cases = [Case(c, c.bridge.name, c.answer.name, c.id, "failure", (), None) for c in chains]
    groups = [[case] for case in random.Random(0).sample(cases, size * ROUNDS)]
    tests = cold(
        four_tests,
        prompter,
        groups,
        facts=chains,
        successes=cases,
        locality_count=SINGLE_EDIT_LOCALITY,
        seed=0,
    )
    jobs = [Job(group, layers={"attn_out": LAYERS}, prefixes=settings.prefixes) for group in groups]
    trials = list(map(EditTrial, jobs, tests))
    ours, theirs = (work(prompter, trials[:2]) for work in (_ours, _plain))
    check("The released procedure", ours, theirs, hardware)

    def timed(work: Callable[..., object], number: int) -> None:
        work(prompter, trials[number * size : (number + 1) * size])

    contenders = [
        Contender(name, functools.partial(timed, work), size)
        for name, work in {"compositional": _ours, "the released procedure": _plain}.items()
    ]
    prompts = sum(map(len, tests)) / len(tests)
    title = f"Fitting {len(jobs)} CREME edits, and scoring {prompts:.1f} prompts for each"
    race(title, "edit", contenders, ROUNDS, hardware)


def _ours(prompter: Prompter, trials: Sequence[EditTrial]) -> list[float]:
    """Through the book's own loop, with its writes to the cache."""
    scores = cold(evaluate, prompter, {"creme": EDITORS["creme"]}, trials, generate=False)
    return [math.log(probability) for probability in scores["probability"]]


def _plain(prompter: Prompter, trials: Sequence[EditTrial]) -> list[float]:
    model, network, scores = prompter.model, prompter.model.network, []

    def at_last_tokens(prompts: Sequence[Prompt], layer: int) -> list[Tensor]:
        """The projection's mean input and output, from one right-padded batch."""
        longest, seen = max(len(prompt.ids) for prompt in prompts), []
        ids = [[*prompt.ids, *[0] * (longest - len(prompt.ids))] for prompt in prompts]
        projection = model.projection("attn_out", layer)
        with projection.register_forward_hook(lambda _, x, y: seen.extend([x[0], y])):
            network.base_model(torch.tensor(ids, device=network.device), use_cache=False)
        ends = [prompt.last for prompt in prompts]
        return [part[range(len(ends)), ends].float().mean(0) for part in seen]

    for trial in trials:
        [case], prefixes = trial.job.failures, PREFIXES[: trial.job.prefixes]
        composed = [prompter.composed(case.chain, prefix=prefix) for prefix in prefixes]
        guides = [prompter.guide(case.chain, prefix=prefix) for prefix in prefixes]
        weights = [model.projection("attn_out", layer).weight for layer in LAYERS]
        originals = [weight.clone() for weight in weights]
        for layer, weight in zip(LAYERS, weights, strict=True):
            k, wk = at_last_tokens(composed, layer)
            _, v = at_last_tokens(guides, layer)
            weight += torch.outer(v - wk, k) / (k @ k)
        for test in trial.tests:
            prompt, answer = test.prompt, prompter.answer(test.prompt, test.answer)
            ids = torch.tensor([[*prompt.ids, *answer[:-1]]], device=network.device)
            logits = network(ids, use_cache=False).logits[0, prompt.last :].float()
            scores.append(float(logits.log_softmax(-1)[range(len(answer)), answer].sum()))
        for weight, original in zip(weights, originals, strict=True):
            weight.copy_(original)
    return scores
