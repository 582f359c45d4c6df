"""The paper's Table 2: base models, their subnetworks, and the subnetworks' controls."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from compositional.cache import cached
from compositional.hardware import Hardware, choose
from compositional.seq2seq.data import Dataset, datasets
from compositional.seq2seq.evaluation import Pair, exact_match
from compositional.seq2seq.masks import Mask, find_mask
from compositional.seq2seq.results import Results, item_rows
from compositional.seq2seq.runs import Run
from compositional.seq2seq.settings import Settings, settings_for
from compositional.seq2seq.training import train, untrained
from compositional.seq2seq.transformer import Transformer
from compositional.workers import precompute


@dataclass(frozen=True, eq=False, repr=False)
class Generalization(Results):
    """What `generalize` found. `runs` and `datasets` are keyed by (task, pattern)."""

    runs: dict[tuple[str, str], Run]
    datasets: dict[tuple[str, str], Dataset]

    def save(self, folder: str | Path) -> None:
        """Write accuracy.csv, a file for each run, and generalize.json."""
        for (task, pattern), run in self.runs.items():
            run.save(Path(folder) / f"{task}_{pattern}.safetensors")
        self._save(Path(folder), "generalize", {"accuracy.csv": self.table})


def generalize(
    task: str | None = None,
    *,
    data: str | Path | None = None,
    scale: str | Settings | None = None,
    seed: int = 0,
    device: str = "auto",
) -> Generalization:
    """Train a model, find a subnetwork for each pattern, and score them by exact match.

    `task` is "mt", "sp", or None for both. `data` is a folder in the authors' layout; without
    it, our language is used.
    """
    settings, hardware = settings_for(scale), choose(device)
    sets = datasets(task, data, settings)
    jobs = [functools.partial(_experiment, each, settings, seed, hardware) for each in sets]
    precompute(jobs, len({each.task for each in sets}), hardware)
    runs, items = zip(*(job() for job in jobs), strict=True)
    return Generalization(
        pd.concat(items, ignore_index=True),
        settings,
        hardware,
        {"seed": seed, "data": data and str(data)},
        runs={(run.task, run.pattern): run for run in runs},
        datasets={(each.task, each.pattern): each for each in sets},
    )


def fit_run(data: Dataset, settings: Settings, seed: int, hardware: Hardware) -> Run:
    """Train the base model and the mask, or fetch them from the cache."""
    size, schedule = settings.architecture[data.task], settings.training[data.task]
    model = train(data.train, size, schedule, seed, hardware, f"{data.task}: training")
    validation = {"dev": data.dev, "gen": data.gen_dev}
    label = f"{data.task} {data.pattern}: subnetwork"
    mask = find_mask(model, data.gen_train, validation, settings.probing, seed, hardware, label)
    return Run(data.task, data.pattern, seed, model, mask)


def _experiment(
    data: Dataset, settings: Settings, seed: int, hardware: Hardware
) -> tuple[Run, pd.DataFrame]:
    run = fit_run(data, settings, seed, hardware)

    def score(name: str, model: Transformer, kept: float) -> pd.DataFrame:
        splits = {"test": data.test, "gen": data.gen}
        correct, _ = cached(
            "scores",
            [model.fingerprint(), splits, hardware],
            lambda _: ({split: exact_match(model, pairs) for split, pairs in splits.items()}, {}),
        )
        return item_rows(run, correct, model=name).assign(weights_kept=kept)

    def masked(name: str, model: Transformer, mask: Mask) -> pd.DataFrame:
        with mask.applied(model):
            return score(name, model, mask.kept)

    def control(name: str, model: Transformer, pairs: Sequence[Pair]) -> pd.DataFrame:
        # A control gets as many steps as the subnetwork took, and no choice among them.
        budget = replace(settings.probing, steps=run.mask.step, patience=None)
        label = f"{data.task} {data.pattern}: {name}"
        return masked(name, model, find_mask(model, pairs, {}, budget, seed, hardware, label))

    items = [score("base", run.model, 1.0), masked("subnetwork", run.model, run.mask)]
    if data.task in settings.mask_controls:
        blank = untrained(data.train, run.model.size, seed).to(hardware.device)
        items += [
            control("in_distribution_mask", run.model, data.train[: len(data.gen_train)]),
            control("untrained_weights", blank.requires_grad_(False), data.gen_train),
        ]
    return run, pd.concat(items)
