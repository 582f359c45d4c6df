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
    tried_layers: int  # For the interchange, the released intervention and memory injection.
    prefixes: int  # For CREME's averages, the empty one included.
    patched: int  # Failures that are patched for a report, or to choose the layers of an edit.
    edits: int  # Failures in the adapter that chapter 5 compares methods on.
    locality_prompts: int  # Other chains that an edit is tested on.
    steering_strength: float = 0.5  # It was chosen on the validation bridges.
    injection_scales: tuple[float, ...] = (2.0, 8.0, 32.0, 128.0)

    def spaced_layers(self, depth: int) -> list[int]:
        """`tried_layers` of them, evenly spaced from the first."""
        return sorted({depth * step // self.tried_layers for step in range(self.tried_layers)})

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
        tried_layers=4,
        prefixes=1,
        patched=6,
        edits=8,
        locality_prompts=20,
    ),
    "standard": Settings(
        name="standard",
        model="HuggingFaceTB/SmolLM2-360M",
        chains=None,
        items=60,
        questions=150,
        layer_step=1,
        tried_layers=8,
        prefixes=2,
        patched=20,
        edits=50,
        locality_prompts=120,
    ),
    "paper": Settings(
        name="paper",
        model="Qwen/Qwen2.5-7B",
        chains=None,
        items=200,
        questions=1000,
        layer_step=1,
        tried_layers=14,
        prefixes=22,
        patched=100,
        edits=50,
        locality_prompts=300,
    ),
}


def or_default(model: object, settings: Settings) -> object:
    """The model that was given, or else COMPOSITIONAL_MODEL, or else the scale's."""
    if model is None:
        return os.environ.get("COMPOSITIONAL_MODEL") or settings.model
    return model


def settings_for(scale: "str | Settings | None" = None) -> Settings:
    """A scale's settings. With no name, COMPOSITIONAL_SCALE decides, and then "standard"."""
    return scale if isinstance(scale, Settings) else _SETTINGS[scale_name(scale)]
