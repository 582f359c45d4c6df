"""Fitting the Jacobian lens for every built-in bridge, with an empty run cache."""

import statistics

from benchmarks.measure import cold, seconds
from compositional.core.hardware import Hardware
from compositional.data.chains.chain import built_in
from compositional.experiments.twohop.lens import make_lens
from compositional.experiments.twohop.settings import settings_for
from compositional.models.pretrained.loading import load


def run(hardware: Hardware, brief: bool) -> None:
    model = load(settings_for("standard").model, hardware.device, hardware.dtype)
    names = sorted({chain.bridge.name for chain in built_in()})
    times = [
        seconds(lambda: cold(make_lens, "jacobian", model, names), hardware)
        for _ in range(1 if brief else 3)
    ]
    spread = f"{min(times):.0f}–{max(times):.0f}"
    print(f"{len(names)} bridges {statistics.median(times):6.0f} s ({spread})")
