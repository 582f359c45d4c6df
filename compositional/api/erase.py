"""`erase`, and the eraser that it gives: a value to apply, look at and save."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from compositional.api import saved
from compositional.api.figures import Figure
from compositional.api.model_arguments import CheckedModel, held_out_share
from compositional.core import arguments
from compositional.core.modes import usual_modes
from compositional.core.progress import say
from compositional.data.labelled_texts import classes_of, shuffled_groups
from compositional.errors import InputError
from compositional.experiments.pretrained import erasure, tokens
from compositional.methods.common.site_erasers import SiteEraser
from compositional.methods.layer_scrubbing import LayerErasers
from compositional.methods.leace import Projection
from compositional.models.pretrained.encoding import Encoder, checked_text

_PARTS = ("left", "right", "centres")
_MEASURES = ("mean_squared_changes", "residual", "variance_removed")
_MEANINGS = {
    erasure.ERASED: "The concept was erased",
    erasure.FAILED: "The erasure failed",
    erasure.NOT_TESTED: "No probe reads the concept, even when intact",
}


class EraseCalls(CheckedModel):
    @usual_modes()
    def erase(
        self,
        texts: Sequence[str],
        labels: Sequence[Any],
        *,
        layers: int | Sequence[int] | None = None,
        given: Sequence[Any] | None = None,
        test: Sequence[Sequence[str]] | None = None,
        groups: Sequence[Any] | None = None,
        held_out: float = 0.2,
        seed: int = 0,
    ) -> "Eraser":
        """Erase a concept from the residual stream, and test that against controls.

        LEACE is fitted at each of the `layers`, by default all, with the earlier erasers in place.
        `labels` has a class for each text, or a list with one for each word. A class is a string
        or an integer, and None leaves its text or word out of the fit. A text's first token is
        neither fitted on nor changed. `given` has other labels, in either form, to hold fixed:
        only what `labels` say beyond them is erased, and the probe and `majority` are told the
        given class. Words are what whitespace separates, and a word's tokens share its label.

        A share of the texts is `held_out`, up to 10,000 tokens. Texts with the same name in
        `groups` stay together. `test` has (prompt, answer) pairs to score in each condition, or
        (prompt, answer, wrong answer). The result is a value: this model does not change.

        [The walk-through](own.md#erase-a-concept) shows how to read it. There are three limits:

        - The erasure is linear, so a later layer may read what is left in another way.
        - Unless the tokenizer adds a start token, the first token is part of your first word. So
          begin each text with a word that does not carry the label.
        - It needs many tokens. Fewer than twice the model's width are refused, and with not many
          more the eraser fits noise, and fails on new texts.

        >>> from compositional import load
        >>> model = load("HuggingFaceTB/SmolLM2-135M")
        >>> years = range(1700, 2000)
        >>> texts = [f"In {year}" for year in years]
        >>> eraser = model.erase(texts, [year % 2 for year in years], layers=0)
        >>> eraser.table["condition"].tolist()
        ['intact', 'erased', 'shuffled labels', 'random subspace']
        """
        layers = sorted(set(self._layers(layers)))
        share = held_out_share(held_out)
        seed = arguments.whole_number("seed", seed, 0, 2**32 - 1)
        texts = arguments.listed("texts", texts, "strings")
        texts = [checked_text(f"Text {index} of texts", text) for index, text in enumerate(texts)]
        classes = classes_of("labels", texts, labels)
        if len(classes.names) < 2:
            raise InputError("labels has fewer than two classes, so nothing can be erased.")
        fixed = None if given is None else classes_of("given", texts, given)
        grouped = shuffled_groups(groups, texts, seed)
        encoder = Encoder(self)
        pairs = [] if test is None else tokens.examples(encoder, "test", test)
        split = erasure.split(
            self, tokens.tokenized(encoder, texts, classes, fixed), grouped, share
        )
        found = erasure.erase(
            self, split, layers, for_each_text=classes.for_each_text, test=pairs, seed=seed
        )
        eraser = Eraser(found.table, found.probes, found.erasers, saved.Owner.of(self))
        if eraser.verdict != erasure.ERASED:
            say(eraser._summary)
        return eraser

    @usual_modes()
    def load_eraser(self, folder: str | Path) -> "Eraser":
        """The eraser that `save` wrote there. It must have been fitted on this model."""
        width = self.config.hidden_size
        with saved.opened(folder, "eraser", self) as found:
            erasers = {}
            for condition, sites in found.record["sites"].items():
                by_layer = {}
                for layer, measures in sites.items():
                    left, right, centres = (
                        found.tensors[f"{condition}.{layer}.{part}"].double() for part in _PARTS
                    )
                    # Each of these raises if its size is not the model's.
                    projection = Projection(
                        left.view(right.T.shape),
                        right.view(len(right), width),
                        centres.view(1, width),
                    )
                    by_layer[self.checked_layer(int(layer))] = SiteEraser([projection], **measures)
                erasers[condition] = LayerErasers(by_layer)
            return Eraser(found.table("table"), found.table("probes"), erasers, found.owner)


@dataclass(frozen=True, eq=False, repr=False)
class Eraser:
    """What `erase` gives. It changes a model only inside `applied`, and draws itself.

    `table` has a row for each `condition`: `intact`, `erased`, and two controls of the same `rank`,
    `shuffled labels` and `random subspace`. It is measured on the held-out texts.

    - `loss`: in nats for each of the `tokens`, with its 95% interval from `low` to `high`.
    - `increase`: the loss less the intact model's, from `increase_low` to `increase_high`.
    - `probe`: the accuracy of a fresh linear probe at the last erased layer, and `majority`: that
      of always naming the commonest class.
    - `highest_probe`: the best at up to six of the erased layers. `probes` has each of those.
    - `variance_removed`: the share of the states' variance, as a mean over the layers.
    - `accuracy`, with `test`: on those `pairs`, from `accuracy_low` to `accuracy_high`.
    - `verdict`, in the row `erased`: the same as the property.
    """

    table: pd.DataFrame
    probes: pd.DataFrame
    _erasers: dict[str, LayerErasers]  # By condition.
    _owner: saved.Owner

    @property
    def layers(self) -> list[int]:
        """Those whose output it changes."""
        return list(self._erasers[erasure.ERASED].by_layer)

    @property
    def verdict(self) -> str:
        """`erased`, or `erasure failed` if a probe still beats the majority by over 3 points.

        It is `not tested` if no probe does so in the intact model either.
        """
        return self.table.set_index("condition").at[erasure.ERASED, "verdict"]

    @property
    def figure(self) -> Figure:
        """The probes by layer, and the harm in each condition. Its `save` writes the picture."""
        from compositional.display.charts import erasure as charts

        chart = charts.picture(self.table, self.probes, title=self._meaning)
        return Figure(chart, self.table)

    def applied(self, model: Any, condition: str = "erased") -> AbstractContextManager[None]:
        """A context in which the concept is erased, or another `condition` of the table holds.

        `model` is from `load`, or is its `network`, or another copy of the same model. Its weights
        are not touched.
        """
        erasers = self._erasers[arguments.choice("condition", condition, self._erasers)]
        return erasers.applied(self._owner.checked(model, "this eraser"))

    def save(self, folder: str | Path) -> None:
        """Write [its files](formats.md#erasers-and-subnetworks), which `load_eraser` reads."""
        tensors = {}
        sites: dict[str, dict] = {condition: {} for condition in self._erasers}
        for condition, erasers in self._erasers.items():
            for layer, eraser in erasers.by_layer.items():
                [projection] = eraser.projections
                for part in _PARTS:
                    tensors[f"{condition}.{layer}.{part}"] = getattr(projection, part)
                sites[condition][layer] = {name: getattr(eraser, name) for name in _MEASURES}
        tables = {"table": self.table, "probes": self.probes}
        saved.save(
            folder, "eraser", self._owner, tensors=tensors, record={"sites": sites}, tables=tables
        )

    @property
    def _meaning(self) -> str:
        erased = self.table.set_index("condition").loc[erasure.ERASED]
        leaks = erased["highest_probe"] > erased["majority"] + erasure.PROBE_MARGIN
        if self.verdict == erasure.ERASED and leaks:
            return f"The concept was erased at layer {self.layers[-1]}, but not at every layer"
        return _MEANINGS[self.verdict]

    @property
    def _summary(self) -> str:
        rows = self.table.set_index("condition")
        before, after = rows.loc[[erasure.INTACT, erasure.ERASED], "probe"]
        majority = rows.at[erasure.ERASED, "majority"]
        summary = (
            f"{self._meaning}. On held-out texts a probe at layer {self.layers[-1]}"
            f" scores {before:.1%} before and {after:.1%} after, and the majority class"
            f" {majority:.1%}."
        )
        erased = self.probes[self.probes["condition"] == erasure.ERASED]
        layer, highest = erased.loc[erased["probe"].idxmax(), ["layer", "probe"]]
        if self.verdict == erasure.FAILED:
            summary += " More texts, and more varied ones, may help."
        elif highest > majority + erasure.PROBE_MARGIN:
            summary += f" At layer {layer:.0f}, a probe still scores {highest:.1%}."
        return summary

    def __repr__(self) -> str:
        shown = self.table.filter(["condition", "loss", "low", "high", "probe", "accuracy"])
        return f"{shown.round(3).to_string(index=False)}\n\n{self._summary}"

    def _repr_mimebundle_(self, **_: Any) -> Any:
        return self.figure._repr_mimebundle_()
