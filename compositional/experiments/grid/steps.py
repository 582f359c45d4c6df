"""What a worker does. Each step gets all that it needs as arguments, and reads no shared file."""

import copy
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from compositional.core.digests import code_digest, digest
from compositional.core.files import Record
from compositional.core.hardware import choose
from compositional.data.pairs.concepts import Concept
from compositional.data.pairs.datasets import Dataset
from compositional.errors import InputError
from compositional.experiments.seq2seq.generalization import scores
from compositional.experiments.seq2seq.runs import Run
from compositional.experiments.seq2seq.scrubbing import scrubbed
from compositional.experiments.seq2seq.settings import Settings
from compositional.experiments.seq2seq.tallies import tally
from compositional.experiments.seq2seq.trials import Trial
from compositional.models.seq2seq.transformer import Transformer

# torch's random state belongs to the process, so a worker with many threads takes turns.
_TURN = threading.Lock()


@dataclass(frozen=True)
class Step:
    """A call of one of the functions below. Its input is the result of the step before."""

    work: Callable[..., Any]
    data: Dataset
    settings: Settings
    seed: int
    device: str
    dtype: str
    code: str
    extra: tuple = ()

    def key(self, after: str = "") -> str:
        """The same wherever the result would be, so finished work can be recognised."""
        hardware = [self.device.partition(":")[0], self.dtype]  # Any card will do.
        inputs = [self.data, self.settings, self.seed, hardware, self.code, self.extra, after]
        return f"{self.work.__name__}-{digest(inputs)}"

    def __call__(self, *inputs: Any) -> Any:
        if self.code != code():
            raise InputError("A worker has another version of compositional. Install this one.")
        with _TURN:
            hardware = choose(os.environ.get("COMPOSITIONAL_WORKER", self.device), self.dtype)
            # Dask hands the same objects to other steps, and may be sending them elsewhere.
            inputs = copy.deepcopy(inputs)
            for each in inputs:
                each.model.to(hardware.device)
            trial = Trial(self.data, self.settings, self.seed, hardware)
            return self.work(trial, *inputs, *self.extra)


def code() -> str:
    return code_digest(__name__)


@dataclass(frozen=True)
class Base:
    """Dask sends a bare module in a way of its own, after which it can take no hooks."""

    model: Transformer


def model(trial: Trial) -> Base:
    return Base(trial.model().cpu())


def subnetwork(trial: Trial, base: Base) -> Run:
    run = trial.run(base.model)
    run.model.cpu()
    run.mask.keep.update({name: keep.cpu() for name, keep in run.mask.keep.items()})
    return run


def accuracy(trial: Trial, run: Run) -> Record:
    return _part(trial, scores(trial, run))


def scrubbing(trial: Trial, run: Run, concept: Concept | None) -> Record:
    return _part(trial, scrubbed(trial, run, [concept]))


def _part(trial: Trial, items: pd.DataFrame) -> Record:
    return {"hardware": str(trial.hardware), "rows": tally(items).to_dict("records")}
