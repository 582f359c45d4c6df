"""LoRA (Hu et al. 2022): fine-tune a low-rank change to the weights, with peft.

A projection W becomes W + B A, and only the thin matrices B and A are trained. Each step teaches a
few failures their answers, and holds other outputs to the unedited model's. `lora_loss` is

    loss = −log p(answer | prompt) + κ KL(unedited ‖ edited)

The KL term is over the answers to other prompts, and over every token of a piece of prose. In each
epoch, a failure has another of its training examples.

>>> from compositional import load
>>> from compositional.models.pretrained.encoding import Encoder
>>> from compositional.models.pretrained.generation import continuation
>>> model = load("HuggingFaceTB/SmolLM2-360M")
>>> encoder = Encoder(model)
>>> prompt = encoder.typed("The Colosseum is in the city of")
>>> examples = [Example(prompt, encoder.answer(prompt, "Paris"))]
>>> edit = lora(model, [examples], preserved=[], layers=range(23, 29), recipe=Recipe())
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
from compositional.data.chains.model_written import PROSE
from compositional.methods.common.losses import Example, answer_loss, kl_divergence
from compositional.models.pretrained.edit import Edit, Term
from compositional.models.pretrained.encoding import Prompt
from compositional.models.pretrained.gradients import Pass, Text
from compositional.models.pretrained.model import Model

PROSE_TOKENS = 24  # In each step.
BYTES_A_WEIGHT = 12  # In a checkpoint: the weight and Adam's two moments, in fp32.


@dataclass(frozen=True, kw_only=True)
class Recipe:
    rank: int = 16
    learning_rate: float = 1e-2  # Adam's. It falls to zero in a straight line.
    epochs: int = 4
    fewest_steps: int = 12  # A few failures get more epochs.
    batch_size: int = 7  # Failures in a step, and as many preserved prompts.
    kl_weight: float = 1.0  # κ


def lora_loss(
    model: Model,
    adapter: Any,
    examples: Sequence[Example],
    *,
    preserved: Sequence[Prompt],
    prose: Sequence[int],
    kl_weight: float,
) -> Tensor:
    """−log p(answer | prompt) + κ KL(unedited ‖ edited), for one step. `adapter` is peft's."""
    preserved_texts = [Text(prompt.ids, read=prompt.last) for prompt in preserved]
    preserved_texts.append(Text(prose, read=0))
    example_texts = [Text(example.ids, read=example.prompt.last) for example in examples]
    with torch.no_grad(), adapter.disable_adapter():
        unedited = Pass(model, preserved_texts).logits()  # [token, vocabulary]
    edited = Pass(model, preserved_texts + example_texts).logits()

    kl = kl_divergence(before=unedited, after=edited[: len(unedited)])
    # The prompts weigh as much as the prose, though they are fewer than its tokens.
    kl_on_prompts = kl[: len(preserved)].mean() if preserved else 0
    kl_on_prose = kl[len(preserved) :].mean()
    on_answers = answer_loss(edited[len(unedited) :], examples).mean()
    return on_answers + kl_weight * (kl_on_prompts + kl_on_prose)


def lora(
    model: Model,
    failures: Sequence[Sequence[Example]],
    *,
    preserved: Sequence[Prompt],
    layers: Sequence[int],
    recipe: Recipe,
    checkpoint: Checkpoint | None = None,
) -> Edit:
    """Train an adapter on the output projections of those layers' MLPs."""
    batches = _batches(failures, recipe)
    passages = [model.tokenizer(text)["input_ids"] for text in PROSE["fit"]]
    with _peft_adapter(model, layers, recipe.rank) as adapter, torch.enable_grad():
        factors = {layer: _factors(model, layer) for layer in layers}
        weights = [weight for pair in factors.values() for weight in pair]
        state_bytes = BYTES_A_WEIGHT * sum(weight.numel() for weight in weights)
        optimizer = torch.optim.Adam(weights)
        first_step = _resume(optimizer, checkpoint)
        for step in progress(range(first_step, len(batches)), "fine-tuning"):
            rng = random.Random(step)  # So that a resumed run draws the same.
            loss = lora_loss(
                model,
                adapter,
                batches[step],
                preserved=rng.sample(preserved, min(recipe.batch_size, len(preserved))),
                prose=passages[step % len(passages)][:PROSE_TOKENS],
                kl_weight=recipe.kl_weight,
            )
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.param_groups[0]["lr"] = recipe.learning_rate * (1 - step / len(batches))
            optimizer.step()
            if checkpoint and checkpoint.due(state_bytes):
                checkpoint.save(_training_state(optimizer), {"steps": step + 1})
    terms = [Term("mlp_out", at, a=a.detach(), b=b.detach()) for at, (a, b) in factors.items()]
    return Edit(tuple(terms))


def _batches(failures: Sequence[Sequence[Example]], recipe: Recipe) -> list[list[Example]]:
    """The examples of each step."""
    steps_an_epoch = math.ceil(len(failures) / recipe.batch_size)
    epochs = max(recipe.epochs, math.ceil(recipe.fewest_steps / steps_an_epoch))
    rng = random.Random(0)
    batches = []
    for epoch in range(epochs):
        examples = [own[(number + epoch) % len(own)] for number, own in enumerate(failures)]
        rng.shuffle(examples)
        batches += [examples[start::steps_an_epoch] for start in range(steps_an_epoch)]
    return batches


@contextmanager
def _peft_adapter(model: Model, layers: Sequence[int], rank: int) -> Iterator[Any]:
    """peft wraps the model's own modules, and freezes its weights. Both are undone."""
    from peft import LoraConfig, get_peft_model

    network = model.network
    modules = [model.projection("mlp_out", layer) for layer in layers]
    config = LoraConfig(
        r=rank,
        lora_alpha=rank,  # peft scales by alpha / r.
        target_modules=[name for name, module in network.named_modules() if module in modules],
        fan_in_fan_out=isinstance(modules[0], Conv1D),  # GPT-2 stores Wᵀ.
    )
    required_grad = {weight: weight.requires_grad for weight in network.parameters()}
    with torch.random.fork_rng(devices=[]):  # The first weights are drawn on the CPU.
        torch.default_generator.manual_seed(0)
        adapter = get_peft_model(network, config)
    try:
        yield adapter
    finally:
        adapter.unload()
        for weight, required in required_grad.items():
            weight.requires_grad_(required)


def _factors(model: Model, layer: int) -> tuple[Tensor, Tensor]:
    """peft's A, [rank, inputs], and B, [outputs, rank]."""
    module = model.projection("mlp_out", layer)
    return module.lora_A["default"].weight, module.lora_B["default"].weight


def _training_state(optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
    tensors = {}
    for at, weight in enumerate(optimizer.param_groups[0]["params"]):
        tensors[f"{at}.weight"] = weight
        tensors |= {f"{at}.{name}": value for name, value in optimizer.state[weight].items()}
    return tensors


def _resume(optimizer: torch.optim.Optimizer, checkpoint: Checkpoint | None) -> int:
    """Load any saved training state, and give the number of steps that it had taken."""
    saved = checkpoint.load() if checkpoint else None
    if not saved:
        return 0
    tensors, record = saved
    state = {}
    for at, weight in enumerate(optimizer.param_groups[0]["params"]):
        weight.data.copy_(tensors[f"{at}.weight"])
        state[at] = {name: tensors[f"{at}.{name}"] for name in ("step", "exp_avg", "exp_avg_sq")}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    return record["steps"]
