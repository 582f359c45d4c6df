"""Part I's diagnosis, for a user's model and chains."""

from typing import Any

from compositional.api.diagnosis import Diagnosis
from compositional.api.invocation import invoke
from compositional.core.hardware import Device, Dtype
from compositional.data.chains.cells import BRIDGES, HOPS
from compositional.data.chains.demonstrations import Demonstrations
from compositional.data.chains.reading import Hops
from compositional.data.chains.sources import Chains
from compositional.experiments.twohop import lens_ranks as lens
from compositional.experiments.twohop import skipped
from compositional.experiments.twohop.caching import in_parts
from compositional.experiments.twohop.names import DEFAULT_LENSES, Kinds, kinds_from
from compositional.experiments.twohop.patching import located, placed_first
from compositional.experiments.twohop.study import Study

PICTURES = 1_000  # Failures that get a lens picture, at most. Each adds about 6 kB to the report.
COLUMNS = [
    *("chain", "subject", "bridge", "answer", "relations"),
    *("first_hop_correct", "second_hop_correct", "composed_correct", "outcome", "error_type"),
    *("names_bridge", "is_short_cut", "bridge_rank"),
    *(f"{a}_{b}" for a in ("first_hop", "second_hop", "composed") for b in ("prompt", "output")),
    *("short_cut_output", "bridge_id"),
    *("hops", "bridge_aliases", "answer_aliases", "short_cut_prompt"),
]
# These follow, as far as the longest chain has them.
LONGER = [
    *("lost_first", "lost_first_in_lens"),
    *(
        column
        for bridge, hop in zip(BRIDGES[1:], HOPS[2:], strict=True)
        for column in (
            *(bridge, f"{bridge}_aliases", f"{bridge}_rank"),
            *(
                f"{name}_{part}"
                for name in (hop, bridge)
                for part in ("correct", "prompt", "output")
            ),
        )
    ),
]
CALIBRATED = ["reader", "bridge_seen", "calibrated_error_type"]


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
    hops: Hops = 2,
    demonstrations: Demonstrations = "built-in",
    kind: Kinds = DEFAULT_LENSES,
) -> Diagnosis:
    """Find which chains a model fails to compose, how it fails, and where a patch helps.

    `chains` is [a file](formats.md#chains), a DataFrame with a file's columns, any iterable of
    `Chain`s or of dicts with those keys, or None for the built-in ones. `limit` takes a random
    sample of them. `hops` is the [length of the chains](twohop.md#three-and-four-hops) to take, or
    several, as `[2, 3, 4]`. [`demonstrations`](twohop.md#demonstrations) is "built-in", "none", a
    text file, or a list of lines. `kind` names the [readers](twohop.md#readers) that look for the
    bridge: one or more of `logit`, `jacobian`, `names` and `patchscopes`.

    `model`, `tokenizer`, `device` and `dtype` are as for `load`, and the rest as
    for [the command](commands.md#diagnose-and-repair).
    """
    kinds = kinds_from(kind)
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
        hops=hops,
        demonstrations=demonstrations,
    )
    prompter, settings = call.prompter, call.settings
    study = Study(
        prompter.model,
        call.sample,
        style=style,
        scale=settings,
        seed=seed,
        hops={chain.hops for chain in call.sample},
        demonstrations=prompter.shown,
    )
    order = [chain.id for chain in call.sample]
    items = study.errors(kinds).set_index("chain").loc[order].reset_index()
    readings = study.readings(kinds, controls=False).drop(columns="validation")
    failures = [case for case in study.known if case.outcome == "failure"]
    pictures = in_parts(20, lens.pictures, prompter, failures[:PICTURES])
    patched = placed_first(prompter, failures)[: settings.located]
    patches = located(prompter, patched, settings.layer_step)
    lacking = skipped.in_diagnosis(call.sample, study.known) + skipped.in_error_types(
        items, readings
    )
    about = call.about | {"left_out": [each.sentence for each in lacking], "readers": kinds}
    items = items.filter(COLUMNS + LONGER + CALIBRATED)
    return Diagnosis(items, study.lens(), patches, about, pictures, readings)
