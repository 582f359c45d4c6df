"""How fast a GPU's host packs Part II's batches at the paper's scale."""

import statistics
import time

import torch

from compositional.core.hardware import Hardware
from compositional.experiments.seq2seq.settings import settings_for
from compositional.experiments.seq2seq.trials import Trial, make_trials
from compositional.models.seq2seq.batches import pack_pairs
from compositional.models.seq2seq.replay import SAMPLES, shapes_for
from compositional.models.training import batches, encoded, untrained


def run(hardware: Hardware, brief: bool) -> None:
    for trial in make_trials(settings_for("paper"), hardware, pattern="pp-iobj"):
        _packing(trial)


def _packing(trial: Trial) -> None:
    """On batches that did not decide the graph's shapes."""
    task, pairs, settings = trial.data.task, trial.data.train, trial.settings
    ids = encoded(untrained(pairs, settings.architecture[task], 0), pairs)
    drawn = list(batches(ids, settings.training[task].batch_size, 0, range(3 * SAMPLES)))
    shapes = shapes_for(drawn[:SAMPLES])
    times = []
    fitting = 0
    for some in drawn[SAMPLES:]:
        start = time.perf_counter()
        sources, targets = zip(*some, strict=True)
        batch = pack_pairs(sources, targets, torch.device("cpu"), at_least=shapes)
        times.append(time.perf_counter() - start)
        fitting += (batch.source.shape, batch.target.shape) == shapes
    print(
        f"{task}: a batch is packed in {1e3 * statistics.median(times):.1f} ms, and {fitting} of"
        f" {len(times)} fit the graph."
    )
