"""The steps of a grid. Each gets all that it needs as arguments, and reads no shared file."""

import copy
import functools
import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from compositional.core.digests import code_digest, digest
from compositional.core.files import Record
from compositional.core.hardware import choose
from compositional.data.pairs.concepts import Concept
from compositional.data.pairs.datasets import Dataset
from compositional.errors import InputError
from compositional.experiments.seq2seq.generalization import score_models
from compositional.experiments.seq2seq.runs import Run
from compositional.experiments.seq2seq.scrubbing import score_scrubbed, scrubbed_splits
from compositional.experiments.seq2seq.settings import Settings
from compositional.experiments.seq2seq.tallies import tally
from compositional.experiments.seq2seq.trials import Trial
from compositional.models.seq2seq.transformer import Transformer

# torch's random state belongs to the process, so a worker with many threads takes turns.
_TURN = threading.Lock()


@dataclass(frozen=True)
class BaseModel:
    """Dask sends a bare module in a way of its own, after which it can take no hooks."""

    model: Transformer


@dataclass(frozen=True, kw_only=True)
class Step:
    """Part of a trial's work. A worker calls it with the result of the step before.

    It names its device and dtype, since only the worker can tell what hardware they mean.
    """

    kind: Literal["model", "subnetwork", "accuracy", "scrubbing"]
    data: Dataset
    settings: Settings
    seed: int
    device: str
    dtype: str
    code: str  # The digest of the code that planned it.
    after: str = ""  # The key of the step before.
    concept: Concept | None = None  # What "scrubbing" erases.

    @functools.cached_property
    def key(self) -> str:
        """The same wherever the result would be, so that finished work can be recognised."""
        on_any_card = replace(self, device=self.device.partition(":")[0])
        return f"{self.kind}-{digest(on_any_card)}"

    def __call__(self, earlier: BaseModel | Run | None = None) -> BaseModel | Run | Record:
        if self.code != code_digest(__name__):
            raise InputError("A worker has another version of compositional. Install this one.")
        with _TURN:
            hardware = choose(os.environ.get("COMPOSITIONAL_WORKER", self.device), self.dtype)
            trial = Trial(self.data, self.settings, self.seed, hardware)
            if earlier is None:
                return BaseModel(trial.model().cpu())
            # Dask hands the same object to other steps, and may be sending it elsewhere.
            earlier = copy.deepcopy(earlier)
            earlier.model.to(hardware.device)
            if isinstance(earlier, BaseModel):
                return _on_cpu(trial.train(earlier.model))
            if self.kind == "accuracy":
                items = score_models(trial, earlier)
            else:
                items = score_scrubbed(trial, earlier, [self.concept])
            return {"hardware": str(hardware), "rows": tally(items).to_dict("records")}


@dataclass(frozen=True)
class Plan:
    """The steps of one trial. The subnetwork needs the model, and each score the subnetwork."""

    name: str
    model: Step
    subnetwork: Step
    scores: list[Step]


def plan(
    data: Dataset,
    concepts: Sequence[Concept],
    settings: Settings,
    *,
    seed: int,
    device: str,
    dtype: str,
) -> Plan:
    """A step is sent only the sentences that it reads. So patterns share their base model."""
    step = functools.partial(
        Step, settings=settings, seed=seed, device=device, dtype=dtype, code=code_digest(__name__)
    )
    empty = replace(data, train=[], dev=[], test=[], gen_train=[], gen_dev=[], gen=[], cases={})

    model = step(kind="model", data=replace(empty, pattern="", train=data.train))
    for_mask = replace(empty, dev=data.dev, gen_train=data.gen_train, gen_dev=data.gen_dev)
    subnetwork = step(kind="subnetwork", data=for_mask, after=model.key)
    # One of the mask's controls is trained on this much of the training set.
    for_accuracy = replace(data, train=data.train[: len(data.gen_train)])
    scores = [step(kind="accuracy", data=for_accuracy, after=subnetwork.key)]
    if data.gen:
        scored = replace(empty, **scrubbed_splits(data, settings))  # type: ignore[arg-type]
        for concept in [None, *concepts]:
            scores.append(
                step(kind="scrubbing", data=scored, concept=concept, after=subnetwork.key)
            )
    return Plan(f"{data.task}_{data.pattern}_{seed}", model, subnetwork, scores)


def _on_cpu(run: Run) -> Run:
    keep = {name: keep.cpu() for name, keep in run.mask.keep.items()}
    return replace(run, model=run.model.cpu(), mask=replace(run.mask, keep=keep))
