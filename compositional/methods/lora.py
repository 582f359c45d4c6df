"""LoRA (Hu et al. 2022): fine-tune a low-rank change to the weights, with peft.

Each step teaches a few failures their answers, and holds other outputs to the unedited model's:

    loss = −log p(answer | prompt) + κ KL(unedited ‖ edited)

The KL term is over the answers to other prompts, and over every token of a piece of prose. A
failure is asked in another of its ways in each epoch.

>>> from compositional import load
>>> from compositional.models.pretrained.encoding import Encoder
>>> from compositional.models.pretrained.generation import continuation
>>> model = load("HuggingFaceTB/SmolLM2-360M")
>>> encoder = Encoder(model)
>>> prompt = encoder.typed("The Colosseum is in the city of")
>>> lessons = [Lesson(prompt, encoder.answer(prompt, "Paris"))]
>>> edit = lora(model, [lessons], [], layers=range(23, 29), recipe=Recipe())
>>> continuation(model, prompt.ids, 1, edit.changes)
' Paris'
"""

import math
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from compositional.core.checkpoints import Checkpoint
from compositional.core.progress import progress
from compositional.data.chains.prose import PROSE
from compositional.methods.common.losses import Lesson, divergence, surprisal
from compositional.models.pretrained.edit import Edit, Term
from compositional.models.pretrained.encoding import Prompt
from compositional.models.pretrained.gradients import Pass, Text
from compositional.models.pretrained.model import Model

PROSE_TOKENS = 24  # In each step.


@dataclass(frozen=True, kw_only=True)
class Recipe:
    rank: int = 16
    rate: float = 1e-2  # Adam's. It falls to zero in a straight line.
    epochs: int = 4
    fewest_steps: int = 12  # A few failures get more epochs.
    batch: int = 7  # Failures in a step, and as many other prompts.
    keep: float = 1.0  # κ


def lora(
    model: Model,
    failures: Sequence[Sequence[Lesson]],
    spared: Sequence[Prompt],
    layers: Sequence[int],
    recipe: Recipe,
    checkpoint: Checkpoint | None = None,
) -> Edit:
    """Train an adapter on the output projections of those layers' MLPs."""
    batches = _batches(failures, recipe)
    prose = [model.tokenizer(text)["input_ids"] for text in PROSE["fit"]]
    with _adapted(model, layers, recipe.rank) as adapted, torch.enable_grad():
        modules = [model.projection("mlp_out", layer) for layer in layers]
        pairs = [(m.lora_A["default"].weight, m.lora_B["default"].weight) for m in modules]
        weights = [weight for pair in pairs for weight in pair]
        optimizer = torch.optim.Adam(weights)
        for step in progress(range(_resume(optimizer, checkpoint), len(batches)), "fine-tuning"):
            rng, lessons = random.Random(step), batches[step]
            others = rng.sample(spared, min(recipe.batch, len(spared)))
            kept = [Text(prompt.ids, prompt.last) for prompt in others]
            kept.append(Text(prose[step % len(prose)][:PROSE_TOKENS], 0))
            with torch.no_grad(), adapted.disable_adapter():
                before = Pass(model, kept).logits()
            logits = Pass(model, [*kept, *(Text(x.ids, x.prompt.last) for x in lessons)]).logits()
            moved = divergence(before, logits[: len(before)])
            # The prompts weigh as much as the prose, though they are fewer.
            parts = (moved[: len(others)], moved[len(others) :])
            loss = surprisal(logits[len(before) :], lessons).mean()
            loss = loss + recipe.keep * sum(part.mean() for part in parts if len(part))
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.param_groups[0]["lr"] = recipe.rate * (1 - step / len(batches))
            optimizer.step()
            if checkpoint and checkpoint.due(12 * sum(weight.numel() for weight in weights)):
                checkpoint.save(_state(optimizer), {"steps": step + 1})
    found = zip(layers, pairs, strict=True)
    return Edit(tuple(Term("mlp_out", at, a.detach(), b.detach()) for at, (a, b) in found))


def _batches(failures: Sequence[Sequence[Lesson]], recipe: Recipe) -> list[list[Lesson]]:
    steps, rng = math.ceil(len(failures) / recipe.batch), random.Random(0)
    batches = []
    for epoch in range(max(recipe.epochs, math.ceil(recipe.fewest_steps / steps))):
        lessons = [ways[(n + epoch) % len(ways)] for n, ways in enumerate(failures)]
        rng.shuffle(lessons)
        batches += [lessons[start::steps] for start in range(steps)]
    return batches


@contextmanager
def _adapted(model: Model, layers: Sequence[int], rank: int) -> Iterator[Any]:
    """peft wraps the model's own modules, and freezes its weights. Both are undone."""
    from peft import LoraConfig, get_peft_model

    network, modules = model.network, [model.projection("mlp_out", layer) for layer in layers]
    names = [name for name, module in network.named_modules() if module in modules]
    learning = {weight: weight.requires_grad for weight in network.parameters()}
    transposed = isinstance(modules[0], Conv1D)
    config = LoraConfig(r=rank, lora_alpha=rank, target_modules=names, fan_in_fan_out=transposed)
    with torch.random.fork_rng(devices=[]):  # The first weights are drawn on the CPU.
        torch.default_generator.manual_seed(0)
        adapted = get_peft_model(network, config)
    try:
        yield adapted
    finally:
        adapted.unload()
        for weight, was in learning.items():
            weight.requires_grad_(was)


def _state(optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
    return {
        f"{at}.{name}": value
        for at, weight in enumerate(optimizer.param_groups[0]["params"])
        for name, value in {"weight": weight, **optimizer.state[weight]}.items()
    }


def _resume(optimizer: torch.optim.Optimizer, checkpoint: Checkpoint | None) -> int:
    """The steps that were taken before an interruption."""
    if not (saved := checkpoint.load() if checkpoint else None):
        return 0
    tensors, record = saved
    state = {}
    for at, weight in enumerate(optimizer.param_groups[0]["params"]):
        weight.data.copy_(tensors[f"{at}.weight"])
        state[at] = {name: tensors[f"{at}.{name}"] for name in ("step", "exp_avg", "exp_avg_sq")}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    return record["steps"]
