"""Part I's diagnosis, for a user's model and chains."""

from typing import Any

from compositional.api import adapters
from compositional.api.diagnosis import Diagnosis
from compositional.api.invocation import invoke
from compositional.core.hardware import Device, Dtype
from compositional.core.modes import usual_modes
from compositional.data.chains.demonstrations import Demonstrations
from compositional.data.chains.reading import Hops
from compositional.data.chains.sources import Chains
from compositional.experiments.twohop import lens, skipped
from compositional.experiments.twohop.caching import in_parts
from compositional.experiments.twohop.names import DEFAULT_LENSES, Kinds, kinds_from
from compositional.experiments.twohop.patching import located, placed_first
from compositional.experiments.twohop.study import Study
from compositional.methods.patching import WINDOW

MAX_PICTURES = 1_000  # Failures that get a lens picture. Each adds about 6 kB to the report.

# fmt: off
COLUMNS = [  # Of items.csv. Those of longer chains appear as far as the longest has them.
    "chain", "subject", "bridge", "answer", "relations",
    "first_hop_correct", "second_hop_correct", "composed_correct", "outcome", "error_type",
    "names_bridge", "is_short_cut", "bridge_rank",
    "first_hop_prompt", "first_hop_output", "second_hop_prompt", "second_hop_output",
    "composed_prompt", "composed_output", "short_cut_output", "bridge_id",
    "hops", "bridge_aliases", "answer_aliases", "short_cut_prompt",
    # With three hops:
    "lost_first", "lost_first_in_lens",
    "second_bridge", "second_bridge_aliases", "second_bridge_rank",
    "third_hop_correct", "third_hop_prompt", "third_hop_output",
    "second_bridge_correct", "second_bridge_prompt", "second_bridge_output",
    # With four:
    "third_bridge", "third_bridge_aliases", "third_bridge_rank",
    "fourth_hop_correct", "fourth_hop_prompt", "fourth_hop_output",
    "third_bridge_correct", "third_bridge_prompt", "third_bridge_output",
    # With any number:
    "reader", "bridge_seen",
    "success_type", "shortcut_from", "no_subject_prompt", "no_subject_output",
    "no_first_hop_prompt", "no_first_hop_output",  # These two need three hops.
]
# fmt: on


@usual_modes()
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
    demonstrations: Demonstrations = "auto",
    kind: Kinds = DEFAULT_LENSES,
) -> Diagnosis:
    """Find which chains a model fails to compose, how it fails, and where a patch helps.

    `chains` is [a file](formats.md#chains), a DataFrame with a file's columns, any iterable of
    `Chain`s or of dicts with those keys, or None for the built-in ones. `limit` takes a random
    sample of them. `hops` is the [length of the chains](formats.md#longer-chains) to take, or
    several, as `[2, 3, 4]`. [`demonstrations`](methods.md#demonstrations) is "auto", "rows",
    "built-in", "none", a text file, or a list of lines. `kind` names the
    [lenses](methods.md#lenses) that look for the bridge: one or more of `logit`, `jacobian`,
    `names` and `patchscopes`.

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
    prompter = call.prompter
    settings = call.settings
    study = Study(
        prompter.model,
        call.sample,
        style=style,
        scale=settings,
        seed=seed,
        hops={chain.hops for chain in call.sample},
        demonstrations=prompter.demonstrations,
    )
    order = [chain.id for chain in call.sample]
    items = study.errors(kinds).set_index("chain").loc[order].reset_index()
    readings = study.readings(kinds, controls=False).drop(columns="validation")
    failures = [case for case in study.known if case.outcome == "failure"]
    pictures = in_parts(20, lens.pictures, prompter, failures[:MAX_PICTURES])
    patched = placed_first(prompter, failures)[: settings.patched]
    patches = located(prompter, patched, settings.layer_step)

    not_run = skipped.in_diagnosis(call.sample, study.known)
    not_run += skipped.in_error_types(items, readings)
    about = call.about | {
        "left_out": [each.sentence for each in not_run],
        "readers": kinds,
        "patch_window": WINDOW,
    }
    if "base" in about:
        about["fitted"] = adapters.fitted(prompter.model, items)
    return Diagnosis(
        items=items.filter(COLUMNS),
        lens=study.lens(),
        patches=patches,
        about=about,
        readings=readings,
        _pictures=pictures,
        _inputs=call.inputs,
    )
