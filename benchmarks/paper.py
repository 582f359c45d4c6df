"""What Part II asks of a GPU's host at the paper's scale. The GPU's own step is assumed."""

import statistics
import time

import torch

from compositional.core.hardware import Hardware
from compositional.core.workers import JOBS_A_GPU
from compositional.experiments.seq2seq.forecast import forecast
from compositional.experiments.seq2seq.settings import settings_for
from compositional.experiments.seq2seq.trials import Trial
from compositional.models.seq2seq.batches import pack_pairs
from compositional.models.seq2seq.replay import SAMPLES, room_for
from compositional.models.training import batches, encoded, untrained
from compositional.papers.kumon2025.evidence import workload

STEPS = (3, 5, 10)  # In milliseconds.


def run(hardware: Hardware, brief: bool) -> None:
    work = workload(settings_for("paper"), hardware)
    print(f"{sum(w.models for w in work)} base models, and {sum(w.masks for w in work)} masks.")
    for step in STEPS:
        steps = {each.trial.data.task: step / 1e3 for each in work}
        alone, shared = (forecast(work, steps, jobs) for jobs in (1, JOBS_A_GPU))
        print(
            f"At {step} ms a step: {alone.seconds / 3600:.1f} hours, and {alone.kept / 1e9:.1f} GB"
            f" kept. Checkpoints: {alone.written / 1e9:.1f} GB one job at a time, and"
            f" {shared.written / 1e9:.1f} GB with {JOBS_A_GPU}."
        )
    for each in work:
        _packing(each.trial)


def _packing(trial: Trial) -> None:
    """On batches that did not decide the graph's shapes."""
    task, pairs, settings = trial.data.task, trial.data.train, trial.settings
    ids = encoded(untrained(pairs, settings.architecture[task], 0), pairs)
    drawn = list(batches(ids, settings.training[task].batch_size, 0, range(3 * SAMPLES)))
    rooms, times, fitting = room_for(drawn[:SAMPLES]), [], 0
    for some in drawn[SAMPLES:]:
        start = time.perf_counter()
        sources, targets = zip(*some, strict=True)
        batch = pack_pairs(sources, targets, torch.device("cpu"), least=rooms)
        times.append(time.perf_counter() - start)
        fitting += (batch.source.room, batch.target.room) == rooms
    print(
        f"{task}: a batch is packed in {1e3 * statistics.median(times):.1f} ms, and {fitting} of"
        f" {len(times)} fit the graph."
    )
