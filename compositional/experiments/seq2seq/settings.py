"""What each scale means for the model trained from scratch."""

from dataclasses import dataclass, replace

from compositional.core import arguments
from compositional.data.grammar.corpus import SIZES
from compositional.data.grammar.folders import TARGETS
from compositional.data.pairs.datasets import Amounts
from compositional.errors import InputError
from compositional.methods.masks import Probing
from compositional.models.seq2seq.transformer import Architecture
from compositional.models.training import Training

LIMITS = {"width": 4_096, "depth": 48, "heads": 64, "steps": 10_000_000}


@dataclass(frozen=True, kw_only=True)
class Settings(Amounts):
    """Everything that decides a run but its data and its seed."""

    name: str
    architecture: dict[str, Architecture]  # By task.
    training: dict[str, Training]  # By task.
    probing: Probing
    mask_controls: tuple[str, ...]  # The tasks whose subnetworks get the two controls, on our data.
    scrubbed: dict[str, int]  # Sentences scored after each erasure, at most, by split.
    seeds: int = 1  # How many `grid` runs, unless it is told which.
    decoded: int = 20  # Sentences that the book's experiments decode token by token.

    def describe(self, task: str) -> str:
        size = self.architecture[task]
        training = self.training[task]
        return (
            f"{size.layers}+{size.layers} layers of width {size.width}, trained for"
            f" {training.steps:,} steps of {training.batch_size} sentences"
        )

    def for_data(self, data: object) -> "Settings":
        """A user's own data gets the masks' controls in every task, unless they are all off."""
        if data is None or not self.mask_controls:
            return self
        return replace(self, mask_controls=tuple(TARGETS))

    def resized(
        self,
        width: int | None = None,
        depth: int | None = None,
        heads: int | None = None,
        steps: int | None = None,
    ) -> "Settings":
        """With another size of model, or length of training, in every task."""
        width = _checked("width", width)
        depth = _checked("depth", depth)
        heads = _checked("heads", heads)
        steps = _checked("steps", steps)
        architecture = {
            task: _resized_model(size, width=width, depth=depth, heads=heads)
            for task, size in self.architecture.items()
        }
        training = {}
        for task, schedule in self.training.items():
            widening = architecture[task].width / self.architecture[task].width
            training[task] = _resized_schedule(schedule, steps or schedule.steps, widening)
        return replace(self, architecture=architecture, training=training)


def _checked(name: str, value: int | None) -> int | None:
    return None if value is None else arguments.whole_number(name, value, 1, LIMITS[name])


def _resized_model(
    size: Architecture, *, width: int | None, depth: int | None, heads: int | None
) -> Architecture:
    width = width or size.width
    heads = heads or size.heads
    if width % 2 or width % heads:  # Positions are pairs of a sine and a cosine.
        raise InputError(f"width, {width}, must be even, and a multiple of heads, {heads}.")
    return replace(size, width=width, heads=heads, layers=depth or size.layers)


def _resized_schedule(schedule: Training, steps: int, widening: float) -> Training:
    """The rate falls with the root of the width.

    Rate times decay stays the same, since that decides what a mask can find.
    """
    lengthening = steps / schedule.steps
    return replace(
        schedule,
        steps=steps,
        warm_up=round(schedule.warm_up * lengthening),
        cool_down=round(schedule.cool_down * lengthening),
        rate=schedule.rate / widening**0.5,
        weight_decay=schedule.weight_decay * widening**0.5,
    )


def settings_for(scale: "str | Settings | None" = None) -> Settings:
    """A scale's settings. With no name, COMPOSITIONAL_SCALE decides, and then "standard"."""
    return scale if isinstance(scale, Settings) else _SETTINGS[arguments.scale_name(scale)]


_SMALL = Architecture(width=64, feed_forward=128, dropout=0.0)
_BRIEF = Training(steps=700, batch_size=32, rate=3e-3, warm_up=100, cool_down=400, weight_decay=1.0)
# 500 epochs of 80,000 sentences, 20 of them to warm up.
_PAPER = Training(
    steps=156_250,
    batch_size=256,
    rate=1e-4,
    warm_up=6_250,
    cool_down=0,
    betas=(0.9, 0.999),
    max_gradient_norm=None,
)

_SETTINGS = {
    "quick": Settings(
        name="quick",
        sizes=SIZES["quick"],
        architecture={"mt": _SMALL, "sp": _SMALL},
        training={"mt": _BRIEF, "sp": _BRIEF},
        probing=Probing(steps=20, batch_size=64, rate=0.2, check_every=2, momentum=0.0),
        mask_controls=("mt",),
        validated=100,
        evaluated=200,
        fitted=200,
        probed=200,
        scrubbed={"test": 50, "gen": 100},
    ),
    "standard": Settings(
        name="standard",
        sizes=SIZES["standard"],
        architecture={
            "mt": Architecture(width=256, feed_forward=256, dropout=0.0),
            "sp": Architecture(width=128, feed_forward=256, dropout=0.0),
        },
        # Rate times decay, summed over the steps, is about 1.5, as in the paper. With less, the
        # random initial weights outweigh the learned ones, and pruning finds little.
        training={
            "mt": Training(
                steps=3_000,
                batch_size=32,
                rate=1.2e-3,
                warm_up=300,
                cool_down=1_800,
                weight_decay=0.65,
            ),
            "sp": Training(
                steps=4_500,
                batch_size=32,
                rate=2e-3,
                warm_up=300,
                cool_down=2_700,
                weight_decay=0.25,
            ),
        },
        probing=Probing(steps=48, batch_size=64, rate=0.2, check_every=4, momentum=0.0),
        mask_controls=("mt",),
        validated=600,
        evaluated=2_000,
        fitted=2_000,
        probed=600,
        scrubbed={"test": 200, "gen": 500},
        seeds=3,
        decoded=300,
    ),
    "paper": Settings(
        name="paper",
        sizes=SIZES["paper"],
        architecture={"mt": Architecture(), "sp": Architecture()},
        training={"mt": _PAPER, "sp": _PAPER},
        # 300 epochs of 15,000 sentences, with no early stopping.
        probing=Probing(steps=17_578, batch_size=256, rate=5e-4, check_every=500, patience=None),
        mask_controls=("mt", "sp"),
        validated=3_000,
        evaluated=12_000,
        fitted=8_000,
        probed=1_000,
        scrubbed={"test": 10_000, "gen": 12_000},
        seeds=3,
        decoded=2_000,
    ),
}
