"""What each scale means for pretrained models."""

import os
from dataclasses import dataclass

from compositional.core.arguments import scale_name


@dataclass(frozen=True, kw_only=True)
class Settings:
    name: str
    model: str  # The default, where COMPOSITIONAL_MODEL names none.
    chains: int | None  # A random sample of this many, or all.
    items: int  # Failures or successes behind each statistic, at most.
    questions: int  # Chains that are also asked as questions.
    layer_step: int  # Between the layers that locating tries.
    pushed_layers: int  # How many layers the released intervention and memory injection try.
    prefixes: int  # For CREME's averages, the empty one included.
    located: int  # Failures that are patched for a report, or to choose the layers of an edit.
    edits: int  # Failures in the adapter that chapter 5 compares methods on.
    bystanders: int  # Locality prompts: other chains that an edit is tested on.
    spared: int  # Other chains to preserve, by way of the whitening.
    dose: float = 0.5  # The strength of steering. It was chosen on the validation bridges.
    injection_scales: tuple[float, ...] = (2.0, 8.0, 32.0, 128.0)

    def spaced_layers(self, depth: int) -> list[int]:
        """`pushed_layers` of them, evenly spaced from the first."""
        return sorted({depth * step // self.pushed_layers for step in range(self.pushed_layers)})

    def five_layers(self, depth: int) -> list[int]:
        """Evenly spaced, for steering and back-patching. Three are in the middle half."""
        return sorted({depth * step // 16 for step in (2, 5, 8, 11, 14)})


_SETTINGS = {
    "quick": Settings(
        name="quick",
        model="HuggingFaceTB/SmolLM2-135M",
        chains=200,
        items=10,
        questions=40,
        layer_step=3,
        pushed_layers=4,
        prefixes=1,
        located=6,
        edits=8,
        bystanders=20,
        spared=60,
    ),
    "standard": Settings(
        name="standard",
        model="HuggingFaceTB/SmolLM2-360M",
        chains=None,
        items=60,
        questions=150,
        layer_step=1,
        pushed_layers=8,
        prefixes=2,
        located=20,
        edits=50,
        bystanders=120,
        spared=300,
    ),
    "paper": Settings(
        name="paper",
        model="Qwen/Qwen2.5-7B",
        chains=None,
        items=200,
        questions=1000,
        layer_step=1,
        pushed_layers=14,
        prefixes=22,
        located=100,
        edits=50,
        bystanders=300,
        spared=2000,
    ),
}


def or_default(model: object, settings: Settings) -> object:
    """The model that was given, or else COMPOSITIONAL_MODEL, or else the scale's."""
    if model is None or (isinstance(model, str) and not model):
        return os.environ.get("COMPOSITIONAL_MODEL") or settings.model
    return model


def settings_for(scale: "str | Settings | None" = None) -> Settings:
    """A scale's settings. With no name, COMPOSITIONAL_SCALE decides, and then "standard"."""
    return scale if isinstance(scale, Settings) else _SETTINGS[scale_name(scale)]
