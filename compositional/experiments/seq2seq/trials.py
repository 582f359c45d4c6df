"""One task, pattern and seed: the unit of work of every experiment."""

from dataclasses import dataclass, replace
from typing import Any

from compositional.core.hardware import Hardware
from compositional.data.pairs.datasets import Dataset
from compositional.data.pairs.pair import Pair
from compositional.experiments.seq2seq.base_models import base_model
from compositional.experiments.seq2seq.runs import Run
from compositional.experiments.seq2seq.settings import Settings
from compositional.experiments.seq2seq.subnetworks import subnetwork
from compositional.methods.masks import Mask, Probing
from compositional.models.seq2seq.transformer import Transformer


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
        task, settings = self.data.task, self.settings
        size, schedule = settings.architecture[task], settings.training[task]
        label = f"{task}, seed {self.seed}: training"
        return base_model(self.data.train, size, schedule, self.seed, self.hardware, label, stage)

    def run(self, model: Transformer | None = None) -> Run:
        """The base model, with its subnetwork. With no generalization set, that is all of it."""
        model, data = model or self.model(), self.data
        if not data.gen_train:
            return self.unmasked(model)
        validation = {"dev": data.dev, "gen": data.gen_dev}
        mask = self.mask("subnetwork", model, data.gen_train, validation, self.settings.probing)
        return Run(data.task, data.pattern, self.seed, model, mask)

    def unmasked(self, model: Transformer) -> Run:
        keep = {name: w.new_ones(w.shape).bool() for name, w in model.matrices().items()}
        return Run(self.data.task, self.data.pattern, self.seed, model, Mask(keep))

    def mask(
        self,
        name: str,
        model: Transformer,
        pairs: list[Pair],
        validation: dict[str, list[Pair]],
        budget: Probing,
    ) -> Mask:
        label = f"{self}: {name}"
        return subnetwork(model, pairs, validation, budget, self.seed, self.hardware, label)

    def with_data(self, **changes: Any) -> "Trial":
        return replace(self, data=replace(self.data, **changes))

    def with_settings(self, **changes: Any) -> "Trial":
        return replace(self, settings=replace(self.settings, **changes))
