"""Say how long a run will take, and how much disk, before it starts."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from compositional.core import cache, checkpoints
from compositional.core.progress import say
from compositional.core.workers import jobs_at_once
from compositional.experiments.seq2seq.base_models import cache_file
from compositional.experiments.seq2seq.trials import Trial
from compositional.methods import masks
from compositional.models import training
from compositional.models.training import STAGES, train, untrained

LONG = 50_000  # Sentences that a model's training reads. A shorter run needs no warning.
MASK_STEP = 1.6  # In steps of training: held-out sentences are longer, and each weight has a gate.
SAMPLE = 4_000  # Sentences that the timing draws on.
TIMED = {"cpu": 256, "mps": 2_560, "cuda": 51_200}  # Sentences in the shorter of its two runs.


class Work(NamedTuple):
    """So many base models and masks, of the size of this trial's."""

    trial: Trial
    models: int
    masks: int


class Forecast(NamedTuple):
    seconds: float  # For all the training, on one device.
    kept: float  # Bytes that stay in the cache.
    written: float  # Bytes of checkpoints, each of which replaces the last.


def announce(trials: Sequence[Trial], controls: bool = False) -> None:
    """For the trials whose base models are still to be trained. `controls` get masks too."""
    work, seen = [], set()
    for trial in trials:
        task, settings = trial.data.task, trial.settings
        size, schedule = settings.architecture[task], settings.training[task]
        if schedule.steps * schedule.batch_size < LONG:
            continue
        path = cache_file(trial.data.train, size, schedule, trial.seed, trial.hardware)
        if not path.exists():
            count = 3 if controls and task in settings.mask_controls else 1
            work.append(Work(trial, int(path not in seen), count * bool(trial.data.gen_train)))
            seen.add(path)
    if work:
        say(in_words(work))


def in_words(work: Sequence[Work]) -> str:
    """A few steps of each task are timed for it."""
    hardware = work[0].trial.hardware
    timed = {each.trial.data.task: each.trial for each in work}
    sharing = 1 if hardware.device.type == "cpu" else min(jobs_at_once(hardware.device), len(work))
    found = forecast(work, {task: seconds_a_step(trial) for task, trial in timed.items()}, sharing)
    return (
        f"Base models to train: {sum(each.models for each in work)}."
        f" Masks: up to {sum(each.masks for each in work)}."
        f" Expect that to take about {_duration(found.seconds)} on {hardware}, before scoring."
        f" It keeps {found.kept / 1e9:.1f} GB in {cache.folder()}, and writes about"
        f" {found.written / 1e9:.1f} GB of checkpoints on the way."
    )


def forecast(work: Sequence[Work], steps: dict[str, float], sharing: int = 1) -> Forecast:
    """`steps` has each task's seconds a step. Jobs `sharing` a device each last longer."""
    seconds = kept = written = 0.0
    for trial, models, found in work:
        task, settings = trial.data.task, trial.settings
        blank = untrained(trial.data.train[:SAMPLE], settings.architecture[task], 0)
        weights = sum(weight.numel() for weight in blank.parameters())
        kept += weights * (models * 4 * len(STAGES) + found)
        jobs = [
            (models, settings.training[task].steps, training.SAVED_BYTES),
            (found, settings.probing.steps * MASK_STEP, masks.SAVED_BYTES),
        ]
        for count, length, saved in jobs:
            each, size = length * steps[task], weights * saved
            seconds += count * each
            written += count * size * (each * sharing // checkpoints.seconds_between(size))
    return Forecast(seconds, kept, written)


def seconds_a_step(trial: Trial) -> float:
    """From two short runs of a spare model, so that the time to set one up cancels."""
    task, hardware, pairs = trial.data.task, trial.hardware, trial.data.train[:SAMPLE]
    schedule = trial.settings.training[task]
    model = untrained(pairs, trial.settings.architecture[task], 0).to(hardware.device)
    few = max(TIMED[hardware.device.type] // schedule.batch_size, 1)

    def timed(steps: int) -> float:
        start = time.perf_counter()
        train(model, pairs, replace(schedule, steps=steps), 0, hardware, "timing")
        return time.perf_counter() - start

    timed(1)  # Kernels load at their first use.
    short, long = timed(few), timed(2 * few)
    return max(long - short, long / 10) / few


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3_600)):
        if seconds > 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds / 60, 2):.0f} minutes"
