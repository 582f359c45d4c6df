"""Train the base model: AdamW on the cross-entropy of each target token, by teacher forcing.

    loss = mean over target tokens of −log p(token | the tokens before it, the source)

Batches and dropout are drawn from the seed and the step, so a run that is resumed from its
checkpoint ends where an unbroken one would.

>>> from compositional.core.hardware import choose
>>> from compositional.seq2seq.model.evaluation import exact_match
>>> pairs = [("a b", "b a"), ("b c", "c b"), ("c", "c")]
>>> model = untrained(pairs, Architecture(16, 16, layers=1, dropout=0.0), seed=0)
>>> schedule = Training(steps=60, batch_size=3, rate=0.01, warm_up=5, cool_down=20)
>>> stages = train(model, pairs, schedule, seed=0, hardware=choose("cpu"))
>>> exact_match(model, pairs).tolist()
[True, True, True]
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor
from torch.nn import functional as F

from compositional.core.checkpoints import Checkpoint
from compositional.core.files import Tensors
from compositional.core.hardware import Hardware
from compositional.core.progress import progress, say
from compositional.seq2seq.data.pairs import Pair
from compositional.seq2seq.model.batches import Batch, Ids, Vocabulary, pack_pairs, shuffled
from compositional.seq2seq.model.transformer import Architecture, Transformer

STAGES = (0.2, 0.4, 0.7, 1.0)  # The shares of training after which the weights are kept.


@dataclass(frozen=True)
class Training:
    """AdamW's schedule: a linear warm-up, a plateau, and a linear fall to zero."""

    steps: int
    batch_size: int
    rate: float
    warm_up: int  # In steps.
    cool_down: int  # In steps.
    betas: tuple[float, float] = (0.9, 0.98)
    weight_decay: float = 0.1
    max_gradient_norm: float | None = 1.0

    def rate_at(self, step: int) -> float:
        rising = (step + 1) / max(self.warm_up, 1)
        falling = (self.steps - step) / max(self.cool_down, 1)
        return self.rate * min(rising, 1.0, falling)


def untrained(pairs: Sequence[Pair], size: Architecture, seed: int) -> Transformer:
    """The model that `train` starts from."""
    source, target = (Vocabulary.of(side) for side in zip(*pairs, strict=True))
    with torch.random.fork_rng(devices=[]):
        torch.random.default_generator.manual_seed(seed)
        return Transformer(size, source, target).eval()


def train(
    model: Transformer,
    pairs: Sequence[Pair],
    settings: Training,
    seed: int,
    hardware: Hardware,
    label: str = "training",
    checkpoint: Checkpoint | None = None,
) -> Tensors:
    """Train the model in place. Gives its weights at each of the `STAGES`, as "stage/name"."""
    decayed = [*model.matrices().values(), model.head.weight]
    rest = [weight for weight in model.parameters() if all(weight is not w for w in decayed)]
    groups: list[dict] = [{"params": decayed}, {"params": rest, "weight_decay": 0.0}]
    optimizer = torch.optim.AdamW(
        groups,
        betas=settings.betas,
        weight_decay=settings.weight_decay,
        fused=True,
    )
    start, kept = 0, {}
    if checkpoint and (saved := checkpoint.load()):
        restore(optimizer, saved[0])
        start, kept = saved[1]["step"], {k: v for k, v in saved[0].items() if "/" in k}
    model.train()
    stream = batches(model, pairs, settings.batch_size, seed, start)
    gradients = Gradients(optimizer, hardware)
    for step in progress(range(start, settings.steps), label):
        if model.size.dropout:
            torch.manual_seed(step_seed(seed, step))
        gradients.compute(model, next(stream))
        if settings.max_gradient_norm:
            torch.nn.utils.clip_grad_norm_(
                decayed + rest,
                settings.max_gradient_norm,
                foreach=hardware.device.type != "mps",
            )
        for group in optimizer.param_groups:
            group["lr"] = settings.rate_at(step)
        optimizer.step()
        for share in STAGES:
            if step + 1 == math.ceil(share * settings.steps):
                kept |= {f"{share}/{k}": v.clone() for k, v in model.state_dict().items()}
        if checkpoint and checkpoint.due():
            checkpoint.save(snapshot(optimizer) | kept, {"step": step + 1})
    model.eval().zero_grad()
    return kept


def batches(
    model: Transformer, pairs: Sequence[Pair], size: int, seed: int, start: int
) -> Iterator[list[tuple[Ids, Ids]]]:
    """Endless random batches, from step `start` on."""
    encoded = [
        (model.source.encode(source), model.target.encode(target)) for source, target in pairs
    ]
    for chosen in islice(shuffled(len(pairs), size, seed), start, None):
        yield [encoded[index] for index in chosen]


@dataclass
class Gradients:
    """Of a batch's mean cross-entropy. If memory runs out, batches are taken in more parts."""

    optimizer: torch.optim.Optimizer
    hardware: Hardware
    parts: int = 1

    def compute(self, forward: Callable[[Batch], Tensor], pairs: list[tuple[Ids, Ids]]) -> None:
        tokens = sum(len(target) - 1 for _, target in pairs)
        # bf16 kernels are compiled for each shape, so it pays to have few shapes.
        multiple = 32 if self.hardware.dtype == torch.bfloat16 else 1
        while True:
            self.optimizer.zero_grad()
            try:
                for part in range(self.parts):
                    sources, targets = zip(*pairs[part :: self.parts], strict=True)
                    batch = pack_pairs(sources, targets, self.hardware.device, multiple)
                    self._add(forward, batch, tokens)
                return
            except torch.OutOfMemoryError:
                if self.parts * 2 > len(pairs):
                    raise
                self.parts *= 2
                say(f"Out of memory: going on with each batch in {self.parts} parts.")

    def _add(self, forward: Callable[[Batch], Tensor], batch: Batch, tokens: int) -> None:
        with self.hardware.autocast():
            logits = forward(batch)
        (F.cross_entropy(logits.float(), batch.labels, reduction="sum") / tokens).backward()


def step_seed(seed: int, step: int) -> int:
    """A seed for one step's noise, so that a resumed run draws what an unbroken one would."""
    return (seed * 1_000_003 + step + 1) % 2**32


def snapshot(optimizer: torch.optim.Optimizer) -> Tensors:
    """An optimizer's parameters and moments, as flat tensors."""
    return {
        f"{index}.{name}": value
        for index, weight in enumerate(_parameters(optimizer))
        for name, value in {"weight": weight, **optimizer.state[weight]}.items()
    }


@torch.no_grad()
def restore(optimizer: torch.optim.Optimizer, tensors: Tensors) -> None:
    for index, weight in enumerate(_parameters(optimizer)):
        weight.copy_(tensors[f"{index}.weight"])
        optimizer.state[weight] = {
            name: tensors[f"{index}.{name}"].to(weight.device)
            for name in ("step", "exp_avg", "exp_avg_sq")
        }


def _parameters(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]
