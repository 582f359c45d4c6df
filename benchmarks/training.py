"""Training the model of Part II, against the plain loop.

The plain loop takes random padded batches of 256, in fp32, as the authors' does. In fp32 the matrix
products are most of a step, which leaves little to gain. In bf16 they are about 40% of it. On a
CPU, `torch.compile` takes longer to start than it saves on the rest.
"""

import random
import statistics
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from benchmarks.measure import Contender, cold, race, seconds
from benchmarks.plain import BATCH_SIZE, checked_copy
from compositional.core.hardware import Hardware
from compositional.data.pairs.datasets import Dataset, datasets
from compositional.experiments.seq2seq.base_models import base_model
from compositional.experiments.seq2seq.settings import Settings, settings_for
from compositional.models.descent import Descent
from compositional.models.training import batches, untrained

STEPS, PLAIN_STEPS = 64, 3  # In a round.


def run(hardware: Hardware, brief: bool) -> None:
    settings = settings_for("standard")
    for data in datasets(None, None, settings):
        if data.pattern == "pp-iobj":
            _race(data, settings, hardware, rounds=3 if brief else 5)


def compiled(hardware: Hardware, brief: bool) -> None:
    """Whether torch.compile would repay its start-up in the translation model's training."""
    settings = settings_for("standard")
    pairs, schedule = datasets("mt", None, settings)[0].train[:4000], settings.training["mt"]
    model = untrained(pairs, settings.architecture["mt"], 0).to(hardware.device).train()
    forms: dict[str, Callable] = {"eager": model, "compiled": torch.compile(model, dynamic=True)}
    for name, forward in forms.items():
        descent = Descent(model, torch.optim.SGD(model.parameters()), hardware, forward=forward)
        steps = batches(model.tokenized(pairs), schedule.batch_size, 0, range(40))
        times = [seconds(partial(descent.gradients, step), hardware) for step in steps]
        step = statistics.median(times)
        print(f"{name:9}{step:.3f} s a step, and {sum(times) - step * len(times):.0f} s to start")


def _race(data: Dataset, settings: Settings, hardware: Hardware, rounds: int) -> None:
    size = settings.architecture[data.task]
    schedule = replace(settings.training[data.task], steps=STEPS)
    pairs = data.train[:4000]
    model = untrained(pairs, size, 0).requires_grad_(False).to(hardware.device)
    plain = checked_copy(model, pairs[:64], hardware)
    optimizer = torch.optim.AdamW(plain.parameters(), 1e-4)

    def ours(seed: int) -> None:
        """The real entry point, with its set-up and its write to the cache."""
        cold(base_model, pairs, size, schedule, seed, hardware)

    def theirs(seed: int) -> None:
        rng = random.Random(seed)
        for _ in range(PLAIN_STEPS):
            optimizer.zero_grad()
            plain(rng.sample(pairs, BATCH_SIZE)).backward()
            optimizer.step()

    contenders = [
        Contender("compositional", ours, STEPS * schedule.batch_size / 1000),
        Contender("nn.Transformer", theirs, PLAIN_STEPS * BATCH_SIZE / 1000),
    ]
    title = f"Training, {data.task}, width {size.width}"
    race(title, "1,000 sentences", contenders, rounds, hardware)
