"""Part I's diagnosis, for a user's model and chains."""

from typing import Any

from compositional.api.diagnosis import Diagnosis
from compositional.api.invocation import invoke
from compositional.core.hardware import Device, Dtype
from compositional.twohop.data.sources import Chains
from compositional.twohop.experiments import lens
from compositional.twohop.experiments.caching import in_parts
from compositional.twohop.experiments.locating import located
from compositional.twohop.experiments.study import Study

PICTURES = 1_000  # Failures that get a lens picture, at most. Each adds about 6 kB to the report.
COLUMNS = [
    *("chain", "subject", "bridge", "answer", "relations"),
    *("first_hop_correct", "second_hop_correct", "composed_correct", "outcome", "error_type"),
    *("names_bridge", "is_short_cut", "bridge_rank"),
    *(f"{a}_{b}" for a in ("first_hop", "second_hop", "composed") for b in ("prompt", "output")),
    *("short_cut_output", "bridge_id"),
]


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
