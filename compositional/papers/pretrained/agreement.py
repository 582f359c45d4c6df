"""Does a verb agree by the head noun's number, or the nearest noun's? Both tests, by the cache.

They do what `model.erase` and `model.subnetwork` do. But a cache key covers all that this file
imports, and those calls draw charts, so it imports only the code that computes.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import pandas as pd

from compositional.core.arguments import scale_name
from compositional.core.cache import Result, cached
from compositional.core.checkpoints import Checkpoint
from compositional.core.modes import usual_modes
from compositional.data.labelled_texts import classes_of, shuffled_groups
from compositional.experiments.pretrained import erasure, tokens
from compositional.experiments.pretrained import subnetwork as search
from compositional.methods.unit_masks import masked
from compositional.models.pretrained.encoding import Encoder
from compositional.models.pretrained.examples import Example, correct
from compositional.models.pretrained.fingerprint import fingerprint
from compositional.models.pretrained.model import Model
from compositional.papers.pretrained.sentences import Sentence, sentences

MODEL = "HuggingFaceTB/SmolLM2-135M"  # At every scale, since the settings were chosen for it.
NOUNS = ("head", "nearest")
SEED = 0
PENALTY = 1.0  # On the share of a mask's gates that are open.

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


def erasures(model: Model, settings: Settings, split: str = "test") -> Tables:
    """Erase each `noun`'s number in turn, with the other's held fixed.

    `checks` has each eraser's own table, and `items` a row for each sentence and condition.
    """
    fitted, tested = _sentences(settings, split)

    def run() -> Tables:
        checks, items = [], []
        for noun in NOUNS:
            found = _erase(model, fitted, noun, settings)
            checks.append(found.table.assign(noun=noun))
            conditions = {name: erasers.applied(model) for name, erasers in found.erasers.items()}
            items.append(_items(model, conditions, tested).assign(noun=noun))
        return {"checks": pd.concat(checks), "items": pd.concat(items)}

    return _through_the_cache(
        "agreement_erasures", [fingerprint(model), settings, fitted, tested], run
    )


def subnetwork(model: Model, settings: Settings, split: str = "test") -> Tables:
    """Raise the sentences with a distractor, and keep the others: `items`, and what is `kept`."""
    fitted, tested = _sentences(settings, split)

    def divided(some: list[Sentence], names: list[int] | None) -> search.Split:
        examples = _examples(model, some)
        groups = shuffled_groups(names, [each.prompt for each in examples], SEED)
        return search.split("sentences", examples, groups, settings.held_out)

    def run() -> Tables:
        raised = [each for each in fitted if each.has_distractor]
        preserved = [each for each in fitted if not each.has_distractor]
        found = search.subnetwork(
            model,
            divided(raised, names=[each.group for each in raised]),
            divided(preserved, names=None),
            steps=settings.steps,
            penalty=PENALTY,
            seed=SEED,
        )
        conditions = {name: masked(model, mask) for name, mask in found.masks.items()}
        kept = found.table.loc[found.table["condition"] == search.SUBNETWORK, ["heads", "neurons"]]
        return {"items": _items(model, conditions, tested), "kept": kept}

    return _through_the_cache(
        "agreement_subnetwork", [fingerprint(model), settings, fitted, tested], run
    )


def _sentences(settings: Settings, split: str) -> tuple[list[Sentence], list[Sentence]]:
    return sentences("fit", settings.fitted_groups), sentences(split, settings.tested_groups)


def _erase(model: Model, fitted: list[Sentence], noun: str, settings: Settings) -> erasure.Erasure:
    texts = [each.prompt for each in fitted]
    labels = classes_of("labels", texts, [each.labels(noun) for each in fitted])
    given = classes_of("given", texts, [each.given(noun) for each in fitted])
    names = [each.group for each in fitted] if settings.probes_new_nouns else None
    tokenized = tokens.tokenized(Encoder(model), texts, labels, given)
    split = erasure.split(model, tokenized, shuffled_groups(names, texts, SEED), settings.held_out)
    return erasure.erase(model, split, settings.layers, for_each_text=False, test=[], seed=SEED)


def _examples(model: Model, some: Sequence[Sentence]) -> list[Example]:
    return tokens.examples(Encoder(model), "sentences", [each.choice for each in some])


def _items(
    model: Model, conditions: Mapping[str, AbstractContextManager[None]], tested: Sequence[Sentence]
) -> pd.DataFrame:
    """Whether the right verb is the likelier, in each of an eraser's or a mask's conditions."""
    choices = _examples(model, tested)
    about = pd.DataFrame(
        {
            "group": [each.group for each in tested],
            "distractor": [each.has_distractor for each in tested],
        }
    )
    tables = []
    for condition, applied in conditions.items():
        with applied:
            tables.append(about.assign(condition=condition, right=correct(model, choices).tolist()))
    return pd.concat(tables)


@usual_modes()
def _through_the_cache(kind: str, inputs: list[Any], run: Callable[[], Tables]) -> Tables:
    def compute(_: Checkpoint) -> Result:
        return {}, {name: table.to_dict("split", index=False) for name, table in run().items()}

    _, record = cached(kind, inputs, compute)
    return {name: pd.DataFrame(own["data"], columns=own["columns"]) for name, own in record.items()}
