"""The paper's Figure 4: accuracy with each concept scrubbed, beside a shuffled control."""

import functools
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from compositional.cache import Checkpoint, Result, cached
from compositional.errors import InputError
from compositional.hardware import Hardware, choose
from compositional.progress import progress
from compositional.seq2seq.concepts import Concept
from compositional.seq2seq.concepts import concepts as concepts_for
from compositional.seq2seq.data import Dataset, datasets
from compositional.seq2seq.evaluation import Pair, exact_match
from compositional.seq2seq.generalization import fit_run
from compositional.seq2seq.results import Results, item_rows
from compositional.seq2seq.runs import MODELS, Run
from compositional.seq2seq.scrubbing import Labelled, fit_erasers, probe, states
from compositional.seq2seq.settings import Settings, settings_for
from compositional.seq2seq.transformer import Transformer
from compositional.workers import precompute


@dataclass(frozen=True, eq=False, repr=False)
class Scrubbing(Results):
    """What `scrub` found.

    `checks` has a row for each erasure and site. On the fitted sentences, `residual` is the share
    of the cross-covariance left, and `variance_removed` that of the variance gone. On held-out
    ones, `probe_before` and `probe_after` are the R² of a fresh linear probe for the true concept.
    """

    checks: pd.DataFrame
    runs: dict[tuple[str, str], Run]

    def save(self, folder: str | Path) -> None:
        """Write scrubbing.csv, erasure_checks.csv and scrub.json."""
        tables = {"scrubbing.csv": self.table, "erasure_checks.csv": self.checks}
        self._save(Path(folder), "scrub", tables)


def scrub(
    task: str | None = None,
    *,
    data: str | Path | None = None,
    concepts: str | Path | None = None,
    scale: str | Settings | None = None,
    seed: int = 0,
    device: str = "auto",
) -> Scrubbing:
    """Erase each concept from the base model and the subnetwork, and score what is left.

    The models are those of `generalize` with the same arguments. `data` and `concepts` are
    folders in the authors' layout; without them, our language is used.
    """
    if data is not None and concepts is None:
        raise InputError(f"Scrubbing {data} needs labelled sentences too: give a concepts folder.")
    settings, hardware = settings_for(scale), choose(device)
    sets = datasets(task, data, settings)
    patterns = dict.fromkeys(each.pattern for each in sets)
    labelled = {pattern: concepts_for(pattern, concepts, settings) for pattern in patterns}
    jobs = [
        functools.partial(_experiment, each, labelled[each.pattern], settings, seed, hardware)
        for each in sets
    ]
    precompute(jobs, len({each.task for each in sets}), hardware)
    runs, items, checks = zip(*(job() for job in jobs), strict=True)
    return Scrubbing(
        pd.concat(items, ignore_index=True),
        settings,
        hardware,
        {"seed": seed, "data": data and str(data), "concepts": concepts and str(concepts)},
        checks=pd.concat(checks, ignore_index=True),
        runs={(run.task, run.pattern): run for run in runs},
    )


def _experiment(
    data: Dataset, concepts: list[Concept], settings: Settings, seed: int, hardware: Hardware
) -> tuple[Run, pd.DataFrame, pd.DataFrame]:
    run = fit_run(data, settings, seed, hardware)
    splits = {split: getattr(data, split)[:count] for split, count in settings.scrubbed.items()}
    items, checks = [], []
    for name in MODELS:
        with run.acting_as(name):
            measure = functools.partial(_measure, run.model, run.model.fingerprint(), hardware)
            correct, _ = measure(splits=splits)
            items.append(item_rows(run, correct, model=name, concept="none", control="none"))
            for concept in progress(concepts, f"{run.task} {run.pattern}: scrubbing the {name}"):
                _, before = measure(probed=concept.held_out)
                arms = {"none": concept.fitted, "shuffled": concept.fitted.shuffled(seed)}
                for control, labels in arms.items():
                    correct, after = measure(labels, splits, concept.held_out)
                    condition = {"model": name, "concept": concept.name, "control": control}
                    items.append(item_rows(run, correct, **condition))
                    columns = {"task": run.task, "pattern": run.pattern, "seed": seed, **condition}
                    by_site = {
                        "site": range(len(run.model.encoder)),
                        "residual": after["residuals"],
                        "variance_removed": after["removed"],
                        "probe_before": before["probes"],
                        "probe_after": after["probes"],
                    }
                    checks.append(pd.DataFrame(columns | by_site))
    rows = pd.concat(items)
    rows["weights_kept"] = rows["model"].map({"base": 1.0, "subnetwork": run.mask.kept})
    return run, rows, pd.concat(checks)


def _measure(
    model: Transformer,
    fingerprint: str,
    hardware: Hardware,
    erased: Labelled | None = None,
    splits: dict[str, list[Pair]] | None = None,
    probed: Labelled | None = None,
) -> Result:
    """With `erased` scrubbed: exact match on the splits, and a probe's R² at each site."""

    def compute(_: Checkpoint) -> Result:
        erasers = erased and fit_erasers(model, erased)
        with erasers.applied(model) if erasers else nullcontext():
            correct = {split: exact_match(model, pairs) for split, pairs in (splits or {}).items()}
            probes = probed and [probe(x, probed.labels) for x in states(model, probed.sentences)]
        fit = {"residuals": erasers.residuals, "removed": erasers.removed} if erasers else {}
        return correct, {"probes": probes, **fit}

    return cached("scrubbing", [fingerprint, hardware, erased, splits, probed], compute)
