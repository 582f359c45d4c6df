"""Does a verb agree by the head noun's number, or the nearest noun's? Both tests, by the cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from compositional.api.load import LanguageModel
from compositional.core.arguments import scale_name
from compositional.core.cache import Result, cached
from compositional.core.checkpoints import Checkpoint
from compositional.experiments.pretrained.tokens import examples
from compositional.models.pretrained.encoding import Encoder
from compositional.models.pretrained.examples import correct
from compositional.models.pretrained.fingerprint import fingerprint
from compositional.papers.pretrained.sentences import Sentence, sentences

MODEL = "HuggingFaceTB/SmolLM2-135M"  # At every scale, since the settings were chosen for it.
NOUNS = ("head", "nearest")

Tables = dict[str, pd.DataFrame]


@dataclass(frozen=True)
class Settings:
    layers: tuple[int, ...]
    steps: int  # Of the mask.
    held_out: float = 0.2
    probes_new_nouns: bool = True  # Otherwise single sentences are held out, which is quicker.
    fitted_groups: int | None = None  # None is all.
    tested_groups: int | None = None


def settings_for(scale: str | None = None) -> Settings:
    """The layers were chosen on the validation nouns.

    In `quick`'s one step no gate can shut, so its mask is the same on every processor.
    """
    if scale_name(scale) == "quick":
        return Settings(
            layers=(3,),
            steps=1,
            held_out=0.03,
            probes_new_nouns=False,
            fitted_groups=9,
            tested_groups=1,
        )
    return Settings(layers=tuple(range(15, 30)), steps=60)


def erasures(model: LanguageModel, settings: Settings, split: str = "test") -> Tables:
    """Erase each `noun`'s number in turn, with the other's held fixed.

    `checks` has each eraser's own table, and `items` a row for each sentence and condition.
    """
    fitted, tested = _sentences(settings, split)

    def run() -> Tables:
        checks, items = [], []
        for noun in NOUNS:
            eraser = model.erase(
                [each.prompt for each in fitted],
                [each.labels(noun) for each in fitted],
                given=[each.given(noun) for each in fitted],
                layers=settings.layers,
                groups=[each.group for each in fitted] if settings.probes_new_nouns else None,
                held_out=settings.held_out,
            )
            checks.append(eraser.table.assign(noun=noun))
            items.append(_items(model, eraser, tested).assign(noun=noun))
        return {"checks": pd.concat(checks), "items": pd.concat(items)}

    return _through_the_cache(
        "agreement_erasures", [fingerprint(model), settings, fitted, tested], run
    )


def subnetwork(model: LanguageModel, settings: Settings, split: str = "test") -> Tables:
    """Raise the sentences with a distractor, and keep the others: `items`, and what is `kept`."""
    fitted, tested = _sentences(settings, split)

    def run() -> Tables:
        mask = model.subnetwork(
            [each.choice for each in fitted if each.has_distractor],
            keep=[each.choice for each in fitted if not each.has_distractor],
            groups=[each.group for each in fitted if each.has_distractor],
            held_out=settings.held_out,
            steps=settings.steps,
        )
        return {"items": _items(model, mask, tested), "kept": mask.kept}

    return _through_the_cache(
        "agreement_subnetwork", [fingerprint(model), settings, fitted, tested], run
    )


def _sentences(settings: Settings, split: str) -> tuple[list[Sentence], list[Sentence]]:
    return sentences("fit", settings.fitted_groups), sentences(split, settings.tested_groups)


def _items(model: LanguageModel, change: Any, tested: Sequence[Sentence]) -> pd.DataFrame:
    """Whether the right verb is the likelier, in each of an eraser's or a mask's conditions."""
    choices = examples(Encoder(model), "sentences", [each.choice for each in tested])
    about = pd.DataFrame(
        {
            "group": [each.group for each in tested],
            "distractor": [each.has_distractor for each in tested],
        }
    )
    tables = []
    for condition in change.table["condition"]:
        with change.applied(model, condition):
            tables.append(about.assign(condition=condition, right=correct(model, choices).tolist()))
    return pd.concat(tables)


def _through_the_cache(kind: str, inputs: list[Any], run: Callable[[], Tables]) -> Tables:
    def compute(_: Checkpoint) -> Result:
        return {}, {name: table.to_dict("split", index=False) for name, table in run().items()}

    _, record = cached(kind, inputs, compute)
    return {name: pd.DataFrame(own["data"], columns=own["columns"]) for name, own in record.items()}
