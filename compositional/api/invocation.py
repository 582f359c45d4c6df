"""What `diagnose` and `repair` share: their checked arguments, and the record of them."""

import os
import random
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from compositional.api import adapters
from compositional.api.diagnosis import without_paths
from compositional.core import arguments
from compositional.core.files import Record
from compositional.core.hardware import Device, Dtype
from compositional.core.versions import RELEASE, VERSIONS
from compositional.data.chains import matching
from compositional.data.chains.chain import Chain
from compositional.data.chains.demonstrations import (
    Demonstrations,
    candidates,
    source_of,
    without_labels,
)
from compositional.data.chains.reading import Hops, wanted_hops
from compositional.data.chains.sources import Chains, reading_from
from compositional.experiments.twohop.demonstrations import with_the_best
from compositional.experiments.twohop.settings import Settings, or_default, settings_for
from compositional.models.pretrained.loading import model_from
from compositional.models.pretrained.prompts import STYLES, Prompter


@dataclass(frozen=True, eq=False, repr=False)
class Invocation:
    prompter: Prompter
    given: list[Chain]
    sample: list[Chain]  # Those to ask, in the given order.
    settings: Settings
    seed: int
    about: Record
    inputs: tuple[Path, ...]  # The files and folders that were read, which `save` must spare.


def invoke(
    command: str,
    chains: Chains,
    *,
    model: Any,
    tokenizer: Any,
    limit: int | None,
    style: str,
    scale: str | None,
    seed: int,
    device: Device,
    dtype: Dtype,
    hops: Hops,
    demonstrations: Demonstrations,
    labelled: bool = True,
) -> Invocation:
    """Everything is checked before the model is loaded."""
    limit = None if limit is None else arguments.whole_number("limit", limit, 1)
    style = arguments.choice("style", style, STYLES)
    seed = arguments.whole_number("seed", seed)
    settings = settings_for(scale)
    lengths = wanted_hops(hops)
    reading = reading_from(chains, labelled, lengths)
    given = reading.chains
    if not labelled:
        demonstrations = without_labels(demonstrations)
    allowed = candidates(demonstrations, given)

    scale_limit = settings.chains if chains is None else None  # It never caps a user's chains.
    count = min(limit or scale_limit or len(given), len(given))
    drawn = random.Random(seed).sample(range(len(given)), count)
    sample = [given[at] for at in sorted(drawn)]
    settings = replace(settings, chains=None)

    loaded = model_from(or_default(model, settings), tokenizer, device, dtype)
    prompter = with_the_best(Prompter(loaded, style), allowed, given)
    about = {
        "format_version": VERSIONS["tables"],
        "command": command,
        "model": loaded.name,
        "revision": loaded.revision,
        **adapters.described(loaded),
        "chains": _named(chains),
        "limit": limit,
        "style": style,
        "opening": prompter.opening,
        "seed": seed,
        "hardware": str(loaded.hardware),
        "compositional": RELEASE,
        "settings": asdict(settings),
        "hops": list(lengths),
        **reading.about,
        "drawn_from": len(given),
        "demonstrations": list(prompter.shown),
        "demonstrations_from": source_of(demonstrations, prompter.demonstrations),
        "scoring": matching.VERSION,
    }
    named = [each for each in (chains, demonstrations) if isinstance(each, str | os.PathLike)]
    inputs = [arguments.path("An input", each).absolute() for each in named]
    return Invocation(
        prompter,
        given=given,
        sample=sample,
        settings=settings,
        seed=seed,
        about=without_paths(about),
        inputs=(*inputs, *loaded.folders),
    )


def _named(chains: Chains) -> str:
    if isinstance(chains, str | os.PathLike):
        return Path(chains).name
    if isinstance(chains, pd.DataFrame):
        return "a DataFrame"
    return "built-in" if chains is None else "a list"
