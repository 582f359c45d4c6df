"""`subnetwork`, and the mask that it gives: a value to apply, look at and save."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from torch import Tensor

from compositional.api import saved
from compositional.api.figures import Figure
from compositional.api.model_arguments import CheckedModel, held_out_share
from compositional.core import arguments
from compositional.core.modes import usual_modes
from compositional.core.progress import say
from compositional.data.labelled_texts import shuffled_groups
from compositional.experiments.pretrained import subnetwork, tokens
from compositional.experiments.pretrained.subnetwork import RANDOM, SUBNETWORK, WHOLE
from compositional.methods.masks import Mask
from compositional.methods.unit_masks import Gated, masked
from compositional.models.pretrained.encoding import Encoder


class SubnetworkCalls(CheckedModel):
    @usual_modes()
    def subnetwork(
        self,
        pairs: Sequence[Sequence[str]],
        keep: Sequence[Sequence[str]] | None = None,
        *,
        groups: Sequence[Any] | None = None,
        held_out: float = 0.2,
        steps: int = 120,
        penalty: float = 1.0,
        seed: int = 0,
    ) -> "Subnetwork":
        """Find heads and MLP neurons that suffice for some answers.

        A hard concrete mask learns to raise the answers of `pairs`, and to preserve those of
        `keep`. Each has (prompt, answer) pairs. One is right if greedy decoding gives its answer,
        or, with a wrong answer as its third part, if the answer is the likelier. A larger
        `penalty`, or more `steps`, prunes more.

        A share of each is `held_out`, and as many again choose the step whose mask is taken. Those
        of `pairs` with the same name in `groups` stay together. The result is a value: this model
        does not change.

        The mask preserves only what you ask for, and may lose 3 points on `keep`, which `groups`
        does not divide. It is trained on the answers, so it may learn a task as well as find it.
        That a head is dropped does not show that the whole model has no use for it.

        >>> from compositional import load
        >>> model = load("HuggingFaceTB/SmolLM2-135M")
        >>> pairs = [(f"{n}, {n + 1},", str(n + 2)) for n in range(10)]
        >>> model.subnetwork(pairs, steps=1).table["condition"].tolist()
        ['whole model', 'subnetwork', 'random mask']
        """
        share = held_out_share(held_out)
        steps = arguments.whole_number("steps", steps, 1)
        if arguments.real_number("penalty", penalty) < 0:
            raise arguments.refusal("penalty", "0 or more", penalty)
        seed = arguments.whole_number("seed", seed, 0, 2**32 - 1)
        encoder = Encoder(self)

        def split(argument: str, given: Any, names: Any) -> subnetwork.Split:
            examples = tokens.examples(encoder, argument, given)
            grouped = shuffled_groups(names, [each.prompt for each in examples], seed)
            return subnetwork.split(argument, examples, grouped, share)

        raised = split("pairs", pairs, groups)
        preserved = None if keep is None else split("keep", keep, None)
        found = subnetwork.subnetwork(
            self, raised, preserved, steps=steps, penalty=float(penalty), seed=seed
        )
        result = Subnetwork(found.table, found.masks, saved.Owner.of(self))
        if not result._beats_its_control:
            say(result._summary)
        return result

    @usual_modes()
    def load_subnetwork(self, folder: str | Path) -> "Subnetwork":
        """The subnetwork that `save` wrote there. It must have been found in this model."""
        shapes = {kind: ones.shape for kind, ones in Gated(self).matrices().items()}
        with saved.opened(folder, "subnetwork", self) as found:
            masks = {}
            for condition in (WHOLE, SUBNETWORK, RANDOM):
                keep = {
                    kind: found.tensors[f"{condition}.{kind}"].bool().view(shape)
                    for kind, shape in shapes.items()
                }
                masks[condition] = Mask(keep)
            return Subnetwork(found.table("table"), masks, found.owner)


@dataclass(frozen=True, eq=False, repr=False)
class Subnetwork:
    """What `subnetwork` gives. It changes a model only inside `applied`, and draws itself.

    `table` has a row for each `condition`: `whole model`, `subnetwork`, and `random mask`, which
    keeps as many heads and neurons in each layer.

    - `accuracy`: on the held-out `pairs`, with its 95% interval from `low` to `high`.
    - `keep_accuracy`, `keep_low`, `keep_high` and `keep_pairs`: the same for `keep`.
    - `heads` and `neurons`: the shares that are kept.
    """

    table: pd.DataFrame
    _masks: dict[str, Mask]  # By condition.
    _owner: saved.Owner

    @property
    def heads(self) -> Tensor:
        """Whether each is kept: [layer, head]."""
        return self._masks[SUBNETWORK].keep["heads"].clone()

    @property
    def neurons(self) -> Tensor:
        """Whether each is kept: [layer, neuron]."""
        return self._masks[SUBNETWORK].keep["neurons"].clone()

    @property
    def kept(self) -> pd.DataFrame:
        """A row for each `layer`, with the shares of its `heads` and `neurons` that are kept."""
        keep = self._masks[SUBNETWORK].keep
        shares = pd.DataFrame({kind: own.double().mean(1).tolist() for kind, own in keep.items()})
        return shares.rename_axis("layer").reset_index()

    @property
    def figure(self) -> Figure:
        """What is kept in each layer, and the accuracies. Its `save` writes the picture."""
        from compositional.display.charts import subnetwork as charts

        return Figure(charts.picture(self.table, self.kept), self.kept)

    def applied(self, model: Any, condition: str = "subnetwork") -> AbstractContextManager[None]:
        """A context in which the model is the subnetwork, or another `condition` of the table.

        `model` is from `load`, or is its `network`, or another copy of the same model. Its weights
        are not touched.
        """
        mask = self._masks[arguments.choice("condition", condition, self._masks)]
        return masked(self._owner.checked(model, "this subnetwork"), mask)

    def save(self, folder: str | Path) -> None:
        """Write [its files](formats.md#erasers-and-subnetworks), which `load_subnetwork` reads."""
        tensors = {
            f"{condition}.{kind}": keep
            for condition, mask in self._masks.items()
            for kind, keep in mask.keep.items()
        }
        tables = {"table": self.table, "kept": self.kept}
        saved.save(folder, "subnetwork", self._owner, tensors=tensors, record={}, tables=tables)

    @property
    def _beats_its_control(self) -> bool:
        accuracy = self.table.set_index("condition")["accuracy"]
        return accuracy[SUBNETWORK] > accuracy[RANDOM]

    @property
    def _summary(self) -> str:
        if self._masks[SUBNETWORK].kept == 1:
            return (
                "The subnetwork is the whole model: no smaller one was found that did as well on"
                " the validation pairs. Try more pairs, more steps or another penalty."
            )
        heads, neurons = self.heads, self.neurons
        summary = (
            f"The subnetwork keeps {heads.sum():,} of {heads.numel():,} heads, and"
            f" {neurons.sum():,} of {neurons.numel():,} neurons."
        )
        if not self._beats_its_control:
            summary += " It does no better than a random mask, so its choice of them shows nothing."
        return summary

    def __repr__(self) -> str:
        shown = self.table.filter(["condition", "accuracy", "low", "high", "keep_accuracy"])
        return f"{shown.round(3).to_string(index=False)}\n\n{self._summary}"

    def _repr_mimebundle_(self, **_: Any) -> Any:
        return self.figure._repr_mimebundle_()
