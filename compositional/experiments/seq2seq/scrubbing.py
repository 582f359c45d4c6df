"""Erase concepts from a run's models, and score and probe what is left, through the cache."""

import functools
from collections.abc import Sequence
from contextlib import nullcontext

import pandas as pd

from compositional.core.cache import Result, cached
from compositional.core.checkpoints import Checkpoint
from compositional.core.files import Tensors
from compositional.core.hardware import Hardware
from compositional.core.progress import progress
from compositional.data.pairs.concepts import Concept
from compositional.data.pairs.labels import Labelled
from compositional.data.pairs.pair import Pair
from compositional.experiments.seq2seq.runs import MODELS, Run
from compositional.experiments.seq2seq.tallies import item_rows
from compositional.experiments.seq2seq.trials import Trial
from compositional.methods.leace import Projection
from compositional.methods.probes import probe
from compositional.methods.scrubbing import Encoded, Erasers, fit_erasers
from compositional.models.seq2seq.evaluation import exact_match
from compositional.models.seq2seq.transformer import Transformer

_MEASURES = ("residuals", "removed", "moved")  # Of erasers.


class Scrubber:
    """Measures the model as it is now. What no eraser changes is computed once."""

    def __init__(self, model: Transformer, hardware: Hardware) -> None:
        self.model, self.key = model, [model.fingerprint(), hardware]
        self.encoded = encoded = functools.lru_cache(2)(functools.partial(Encoded, model))
        self.intact = functools.lru_cache(1)(lambda some: list(encoded(some).states()))

    def erasers(self, erased: Labelled) -> Erasers:
        def compute(_: Checkpoint) -> Result:
            like = self.erasers(erased.matches) if erased.matches else None
            encoded = self.encoded(tuple(erased.sentences))
            found = fit_erasers(self.model, erased, encoded, like=like)
            tensors = {
                f"{at}.{number}.{name}": value.clone()
                for at, site in enumerate(found.sites)
                for number, each in enumerate(site)
                for name, value in vars(each).items()
                if value is not None
            }
            return tensors, {name: getattr(found, name) for name in _MEASURES}

        tensors, record = cached("erasers", [*self.key, erased], compute)
        device = "cpu" if self.model.device.type == "mps" else self.model.device  # MPS lacks fp64.

        def projection(prefix: str) -> Projection:
            names = [name for name in tensors if name.startswith(prefix)]
            return Projection(**{n.removeprefix(prefix): tensors[n].to(device) for n in names})

        sites = [
            [projection(f"{at}.{number}.") for number in range(len(own))]
            for at, own in enumerate(record["moved"])
        ]
        return Erasers(sites, **record)

    def score(self, erased: Labelled | None, splits: dict[str, list[Pair]]) -> Tensors:
        """Exact match on each split, with `erased` scrubbed."""

        def compute(_: Checkpoint) -> Result:
            with self.erasers(erased).applied(self.model) if erased else nullcontext():
                return {name: exact_match(self.model, some) for name, some in splits.items()}, {}

        return cached("scrubbed", [*self.key, erased, splits], compute)[0]

    def probes(self, erased: Labelled | None, probed: Labelled) -> list[float]:
        """A linear probe's R² at each site, with `erased` scrubbed."""

        def compute(_: Checkpoint) -> Result:
            some = tuple(probed.sentences)
            states = (
                self.encoded(some).states(self.erasers(erased)) if erased else self.intact(some)
            )
            return {}, {"probes": [probe(x, probed.labels) for x in states]}

        return cached("probes", [*self.key, erased, probed], compute)[1]["probes"]


def scrubbed(
    trial: Trial,
    run: Run,
    concepts: Sequence[Concept | None],
    controls: Sequence[str] = ("none", "shuffled"),
    models: Sequence[str] = MODELS,
) -> pd.DataFrame:
    """A row for each sentence, model, concept and control. The concept None erases nothing."""
    caps = trial.settings.scrubbed
    splits = {split: getattr(trial.data, split)[:count] for split, count in caps.items()}
    items = []
    for name in models:
        kept = run.mask.kept if name == "subnetwork" else 1.0
        with run.acting_as(name):
            scrubber = Scrubber(run.model, trial.hardware)
            for concept in progress(concepts, f"{trial}: scrubbing the {name}"):
                for control in controls if concept else ["none"]:
                    labels = concept.erased(control, trial.seed) if concept else None
                    condition = {"concept": concept.name if concept else "none", "control": control}
                    rows = item_rows(run, scrubber.score(labels, splits), model=name, **condition)
                    items.append(rows.assign(weights_kept=kept))
    return pd.concat(items)


def run_and_scrub(trial: Trial, concepts: list[Concept]) -> tuple[Run, pd.DataFrame, pd.DataFrame]:
    run, checks = trial.run(), []
    for name in MODELS:
        with run.acting_as(name):
            scrubber = Scrubber(run.model, trial.hardware)
            for concept in progress(concepts, f"{trial}: probing the {name}"):
                probed = concept.probed()
                before = scrubber.probes(None, probed)
                for control in ("none", "shuffled"):
                    labels = concept.erased(control, trial.seed)
                    erasers = scrubber.erasers(labels)
                    columns = {
                        **{"task": run.task, "pattern": run.pattern, "seed": run.seed},
                        **{"model": name, "concept": concept.name, "control": control},
                        "site": range(len(run.model.encoder)),
                        "residual": erasers.residuals,
                        "variance_removed": erasers.removed,
                        "probe_before": before,
                        "probe_after": scrubber.probes(labels, probed),
                    }
                    checks.append(pd.DataFrame(columns))
    return run, scrubbed(trial, run, [None, *concepts]), pd.concat(checks)
