"""Fitting the Jacobian lens for every built-in bridge, with an empty run cache."""

import statistics

from benchmarks.measure import cold, seconds
from compositional.core.hardware import Hardware
from compositional.twohop.data.chains import built_in
from compositional.twohop.experiments.readers import reader
from compositional.twohop.experiments.settings import settings_for
from compositional.twohop.model.loading import load


def run(hardware: Hardware, brief: bool) -> None:
    model = load(settings_for("standard").model, hardware.device, hardware.dtype)
    names = sorted({chain.bridge.name for chain in built_in()})
    times = [
        seconds(lambda: cold(reader, "jacobian", model, names), hardware)
        for _ in range(1 if brief else 3)
    ]
    spread = f"{min(times):.0f}–{max(times):.0f}"
    print(f"{len(names)} bridges {statistics.median(times):6.0f} s ({spread})")
