"""Part I's diagnosis, for a user's model and chains."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from compositional.api.invocation import invoke
from compositional.core import arguments
from compositional.core.files import Record, csv_bytes, json_bytes, write_together
from compositional.core.hardware import Device, Dtype
from compositional.twohop.data.sources import Chains
from compositional.twohop.experiments import lens, summaries
from compositional.twohop.experiments.caching import in_parts
from compositional.twohop.experiments.locating import located
from compositional.twohop.experiments.statistics import MIN_BRIDGES
from compositional.twohop.experiments.study import Study

PICTURES = 1_000  # Failures that get a lens picture, at most. Each adds about 6 kB to the report.
COLUMNS = [
    *("chain", "subject", "bridge", "answer", "relations"),
    *("first_hop_correct", "second_hop_correct", "composed_correct", "outcome", "error_type"),
    *("names_bridge", "is_short_cut", "bridge_rank"),
    *(f"{a}_{b}" for a in ("first_hop", "second_hop", "composed") for b in ("prompt", "output")),
    *("short_cut_output", "bridge_id"),
]


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """What `diagnose` found. Printing it gives the command's summary.

    - `items`: a DataFrame with the rows of [`items.csv`](formats.md#diagnoses-and-repairs).
    - `lens`: the ranks, with a row for each chain, position and layer.
    - `patches`: the `gain`, with a row for each patched failure, guide, site, position and layer.
    - `about`: the content of `diagnose.json`.
    """

    items: pd.DataFrame
    lens: pd.DataFrame
    patches: pd.DataFrame
    about: Record
    _pictures: pd.DataFrame

    def save(self, folder: str | Path) -> None:
        """Write items.csv, report.html and diagnose.json."""
        from compositional.display import report

        folder = arguments.folder("folder", folder)
        items, ranks, patches = (
            rows.assign(source=Path(self.about["model"]).name)
            for rows in (self.items, self.lens, self.patches)
        )
        failures = items[items["outcome"] == "failure"]
        page = report.diagnosis(
            self.about,
            self._findings(),
            gaps=summaries.gap(items, "relations"),
            kinds=summaries.kinds(items),
            ranks=summaries.median_ranks(ranks),
            gains=summaries.gains(patches),
            failures=failures,
            pictures=self._pictures,
        )
        files = {"items.csv": csv_bytes(self.items), "report.html": page.encode()}
        write_together(folder, files | {"diagnose.json": json_bytes(self.about)})

    def _findings(self) -> list[str]:
        items = self.items
        known = items[items["outcome"] != "a hop unknown"]
        found = [
            f"Of {len(items)} chains, the model knows {items['first_hop_correct'].sum()} first"
            f" hops, {items['second_hop_correct'].sum()} second hops, and both for {len(known)}."
        ]
        if known.empty:
            return [*found, "The gap cannot be measured without a chain whose hops are both known."]
        [gap] = summaries.gap(known.assign(source="")).itertuples()
        kinds = known.loc[known["outcome"] == "failure", "error_type"].value_counts()
        found.append(f"It fails to compose {kinds.sum()} of those: a gap of {_in_words(gap)}.")
        if len(kinds):
            found.append(f"Kinds of error: {', '.join(f'{k} {n}' for k, n in kinds.items())}.")
        return found

    def __repr__(self) -> str:
        return "\n".join([f"{self.about['description']}.", *self._findings()])


def diagnose(
    chains: Chains = None,
    *,
    model: Any = None,
    limit: int | None = None,
    style: str = "cloze",
    scale: str | None = None,
    seed: int = 0,
    device: Device = "auto",
    tokenizer: Any = None,
    dtype: Dtype = "auto",
) -> Diagnosis:
    """Find which chains a model fails to compose, how it fails, and where a patch helps.

    `chains` is [a file](formats.md#chains), a DataFrame with a file's columns, any iterable of
    `Chain`s or of dicts with those keys, or None for the built-in ones. `limit` takes a random
    sample of them. `model`, `tokenizer`, `device` and `dtype` are as for `load`, and the rest as
    for [the command](commands.md#diagnose-and-repair).
    """
    call = invoke(
        "diagnose",
        chains,
        model=model,
        tokenizer=tokenizer,
        limit=limit,
        style=style,
        scale=scale,
        seed=seed,
        device=device,
        dtype=dtype,
    )
    study = Study(call.prompter.model, call.sample, style=style, scale=call.settings, seed=seed)
    order = [chain.id for chain in call.sample]
    items = study.errors().set_index("chain").loc[order].reset_index()[COLUMNS]
    failures = [case for case in study.known if case.outcome == "failure"]
    pictures = in_parts(20, lens.pictures, study.prompter, failures[:PICTURES])
    patches = located(study.prompter, failures[: call.settings.located], call.settings.layer_step)
    return Diagnosis(items, study.lens(), patches, call.about, pictures)


def _in_words(share: Any) -> str:
    """A row with `estimate`, `low` and `high`."""
    if math.isnan(share.low):
        return f"{share.estimate:.0%} (an interval needs {MIN_BRIDGES} bridges)"
    return f"{share.estimate:.0%} (95% interval {share.low:.0%} to {share.high:.0%})"
