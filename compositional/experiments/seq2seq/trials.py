"""A trial is one task, pattern and seed. An experiment is a function of one trial."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import torch

from compositional.core.hardware import Hardware
from compositional.core.workers import run_all
from compositional.data.grammar.corpus import Corpus
from compositional.data.pairs import Pair
from compositional.data.pairs.datasets import Dataset, datasets
from compositional.experiments.seq2seq.base_models import base_model
from compositional.experiments.seq2seq.memory import models_that_fit
from compositional.experiments.seq2seq.runs import Run
from compositional.experiments.seq2seq.settings import Settings
from compositional.experiments.seq2seq.subnetworks import subnetwork
from compositional.methods.masks import Mask, Probing
from compositional.models.seq2seq.transformer import Transformer
from compositional.models.training import untrained

Outcome = TypeVar("Outcome")


@dataclass(frozen=True, repr=False)
class Trial:
    """What it trains comes from the cache, where it can."""

    data: Dataset
    settings: Settings
    seed: int
    hardware: Hardware

    def __str__(self) -> str:
        return f"{self.data.task} {self.data.pattern}, seed {self.seed}"

    def model(self, stage: float = 1.0) -> Transformer:
        """The base model, after this share of its training."""
        task = self.data.task
        return base_model(
            self.data.train,
            self.settings.architecture[task],
            self.settings.training[task],
            self.seed,
            self.hardware,
            label=f"{task}, seed {self.seed}: training",
            stage=stage,
        )

    def untrained(self, like: Transformer) -> Transformer:
        """Frozen random weights, with that model's size and vocabularies."""
        every_word = (" ".join(like.source.words), " ".join(like.target.words))
        model = untrained([every_word], like.size, self.seed)
        return model.to(self.hardware.device).requires_grad_(False)

    def train(self, model: Transformer | None = None) -> Run:
        """The base model, with its subnetwork. With no generalization set, that is all of it."""
        model = model or self.model()
        data = self.data
        if not data.gen_train:
            return self.unmasked(model)
        validation = {"dev": data.dev, "gen": data.gen_dev}
        mask = self.mask("subnetwork", model, data.gen_train, validation, self.settings.probing)
        return Run(data.task, data.pattern, self.seed, model, mask)

    def unmasked(self, model: Transformer) -> Run:
        """A run whose mask keeps every weight."""
        keep = {name: torch.ones_like(w, dtype=torch.bool) for name, w in model.matrices().items()}
        return Run(self.data.task, self.data.pattern, self.seed, model, Mask(keep))

    def mask(
        self,
        name: str,
        model: Transformer,
        pairs: list[Pair],
        validation: dict[str, list[Pair]],
        probing: Probing,
    ) -> Mask:
        label = f"{self}: {name}"
        return subnetwork(model, pairs, validation, probing, self.seed, self.hardware, label=label)

    def with_data(self, **changes: Any) -> "Trial":
        return replace(self, data=replace(self.data, **changes))

    def with_settings(self, **changes: Any) -> "Trial":
        return replace(self, settings=replace(self.settings, **changes))


def make_trials(
    settings: Settings,
    hardware: Hardware,
    *,
    data: str | Path | Corpus | None = None,
    task: str | None = None,
    pattern: str | None = None,
    seeds: Sequence[int] = (0,),
) -> list[Trial]:
    """A trial for each pattern, task and seed. By default: all of them, on our language."""
    return [
        Trial(dataset, settings, seed, hardware)
        for dataset in datasets(task, data, settings)
        if pattern is None or dataset.pattern == pattern
        for seed in seeds
    ]


def run_trials(
    experiment: Callable[[Trial], Outcome], trials: Sequence[Trial], *, workers: int | None = None
) -> list[Outcome]:
    """What the experiment gives on each trial, from up to this many processes.

    The default is a process for each base model. Patterns share theirs, so one more would only wait
    for its training. There are no more than memory holds, and a model that it cannot is refused.
    """
    if not trials:
        return []
    base_models = {(trial.data.task, trial.seed) for trial in trials}
    jobs = [functools.partial(experiment, trial) for trial in trials]
    first = trials[0]
    room = models_that_fit([trial.data for trial in trials], first.settings, first.hardware.device)
    return run_all(jobs, min(workers or len(base_models), room), first.hardware)
