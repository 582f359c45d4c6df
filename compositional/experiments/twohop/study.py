"""One model on one set of chains: every analysis of Part I, each cached."""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from compositional.core import arguments
from compositional.core.hardware import Device, Dtype, Hardware
from compositional.core.modes import usual_modes
from compositional.data.chains.chain import Chain
from compositional.data.chains.demonstrations import Demonstrations, candidates
from compositional.data.chains.model_written import PROSE
from compositional.data.chains.reading import Hops
from compositional.data.chains.sources import Chains, chains_from
from compositional.errors import InputError
from compositional.experiments.twohop import accuracy, heads, lens_accuracy
from compositional.experiments.twohop.caching import identity, in_parts
from compositional.experiments.twohop.cases import Case, cases, is_validation
from compositional.experiments.twohop.demonstrations import with_the_best
from compositional.experiments.twohop.edit_comparison import (
    compare_joint_edits,
    compare_single_edits,
)
from compositional.experiments.twohop.editors import editors_for
from compositional.experiments.twohop.error_types import with_error_types
from compositional.experiments.twohop.interchange import interchanges
from compositional.experiments.twohop.lens import rank_table
from compositional.experiments.twohop.names import DEFAULT_LENSES, LENSES, Kinds, kinds_from
from compositional.experiments.twohop.patching import back_patching, located
from compositional.experiments.twohop.settings import Settings, or_default, settings_for
from compositional.experiments.twohop.steering import intervene_as_released, steering
from compositional.models.pretrained.loading import model_from
from compositional.models.pretrained.prompts import STYLES, Prompter

OUTCOMES = ("success", "failure")


class Study:
    """The analyses of chapters 1 to 5, for one model on many chains.

    `model`, `tokenizer`, `device` and `dtype` are as for `load`, and `chains`, `hops` and
    `demonstrations` as for `diagnose`.

    The [scale](methods.md#scales) decides how many chains are asked and analysed. Each method gives
    a DataFrame with a row for each chain and condition, from the cache if it is there. They measure
    the model as it is at the call, so inside `applied` they measure the edited one.

    >>> from compositional import Chain
    >>> author, city = "the author of {}", "the city of birth of {}"
    >>> chain = Chain("The Trial", author, "Franz Kafka", city, "Prague")
    >>> study = Study("HuggingFaceTB/SmolLM2-360M", [chain])
    >>> study.hops()[["first_hop_output", "second_hop_output"]].values.tolist()
    [['Franz Kafka', 'Prague']]
    """

    @usual_modes()
    def __init__(
        self,
        model: Any = None,
        chains: Chains = None,
        *,
        style: str = "cloze",
        scale: str | Settings | None = None,
        seed: int = 0,
        device: Device = "auto",
        tokenizer: Any = None,
        dtype: Dtype = "auto",
        hops: Hops = 2,
        demonstrations: Demonstrations = "auto",
    ) -> None:
        self.settings = settings_for(scale)
        self.seed = arguments.whole_number("seed", seed)
        style = arguments.choice("style", style, STYLES)
        all_chains = chains_from(chains, hops=hops)
        allowed = candidates(demonstrations, all_chains)
        self.model = model_from(
            or_default(model, self.settings), tokenizer=tokenizer, device=device, dtype=dtype
        )
        self.prompter = with_the_best(Prompter(self.model, style), allowed, all_chains)
        shuffled = random.Random(self.seed).sample(all_chains, len(all_chains))
        self.chains = shuffled[: self.settings.chains or None]
        self._known: dict[str, list[Case]] = {}

    @usual_modes()
    def hops(self) -> pd.DataFrame:
        """Each chain's prompts, their outputs, its `outcome` and its `success_type`."""
        return accuracy.hops(self.prompter, self.chains)

    @usual_modes()
    def styles(self) -> pd.DataFrame:
        """The hops of the first few chains, asked both as cloze prompts and as questions."""
        chains = self.chains[: self.settings.questions]
        tables = []
        for style in STYLES:
            if style == self.prompter.style:
                table = self.hops().head(len(chains))
            else:
                table = accuracy.hops(replace(self.prompter, style=style), chains)
            tables.append(table.assign(style=style))
        return pd.concat(tables)

    @usual_modes()
    def askings(self) -> pd.DataFrame:
        """Each known chain's `output` for five prompt variants, or as many as it has.

        They differ in their `demonstrations`, and in the paraphrase of the hops, or `wording`.
        """
        return accuracy.prompt_variants(self.prompter, self.known, self.hops())

    @usual_modes()
    def errors(self, kind: Kinds = DEFAULT_LENSES) -> pd.DataFrame:
        """The hops, with each failure's `error_type`, as in `items.csv`. See `diagnose`."""
        readings = self.readings(kind, controls=False)
        return with_error_types(
            self.hops(), chains=self.chains, ranks=self.lens(), readings=readings
        )

    @usual_modes()
    def readings(
        self, kind: Kinds = tuple(LENSES), controls: bool = True, position: str = "description"
    ) -> pd.DataFrame:
        """How often each lens puts the bridge `first`, at each layer, in each kind of `prompt`.

        The lenses read the last token of the bridge's "description", or with `position="last"`,
        that of the prompt. A bridge's distractors are the other bridges of its first relation, or
        for verbatim prompts of its `relations`, and it needs at least three.

        - `reader` is the kind of lens.
        - `prompt` is `written`, which names the bridge; `shuffled`, the same scored for a name
          drawn at random; or `composed`. With `controls`, `short-cut` leaves out the first
          relation, and `other relation` replaces it.
        - `first` is the chance that the bridge beats eleven distractors, or all if there are fewer,
          once each name's mean score is taken out. `chance` is what guessing would get.
        - `strength` is the bridge's score, in standard deviations above its distractors' mean.
        - `same_answer` is the share that it beats of the distractors that have its answer.
        """
        kinds = kinds_from(kind)
        controls = arguments.flag("controls", controls)
        position = arguments.choice("position", position, ("description", "last"))
        table = lens_accuracy.readings(
            self.prompter,
            self.known,
            kinds=kinds,
            controls=controls,
            seed=self.seed,
            position=position,
        )
        return self._with_validation(table)

    @usual_modes()
    def lens(self, norm: bool = True) -> pd.DataFrame:
        """The logit lens's rank of the bridge, the answer and a distractor's, at each layer.

        It reads every failure, and the analysed successes. `norm=False` is the authors' raw lens.
        """
        norm = arguments.flag("norm", norm)
        chosen = self._all("failure") + self.cases("success")
        chosen.sort(key=lambda case: case.chain.kind)  # Neighbours share a prefix.
        return in_parts(80, rank_table, self.prompter, chosen, norm=norm)

    @usual_modes()
    def intervention(self) -> pd.DataFrame:
        """Steering along each lens's `direction`, on successes that hold however they are asked.

        Each is also steered with its bridge written out, which is the positive control.
        """
        usable = [case for case in self.steady("success") if len(case.distractors) == 2]
        layers = self.settings.five_layers(len(self.model.layers))
        strength = self.settings.steering_strength
        table = in_parts(
            10, steering, self.prompter, self._sample(usable), layers=layers, strength=strength
        )
        return self._with_validation(table)

    @usual_modes()
    def interchange(self) -> pd.DataFrame:
        """Whether a success's answer `follows` when its bridge's state is swapped with a donor's.

        It takes composed successes, and half as many shortcuts as a contrast. Report on the rows
        whose `donors` have "no short-cut", and that lack the `same_first_relation`. Otherwise a
        model that answers from the subject [can pass too](../world.ipynb). The other `donors` are
        "any", and "written", the positive control, in which both prompts name their bridge.
        `by_chance` is the negative control: whether the answer becomes a third chain's.
        """
        layers = self.settings.spaced_layers(len(self.model.layers))
        successes = self._all("success")
        composed = self._sample([case for case in successes if case.needs_both_hops])
        others = [case for case in successes if not case.needs_both_hops]
        contrast = [case for case in others if not is_validation(case.chain)]
        chosen = composed + contrast[: self.settings.items // 2]
        if not composed:  # Then the others must choose the layer too.
            chosen = self._sample(others)
        table = interchanges(self.prompter, chosen, known=self.known, layers=layers, seed=self.seed)
        return self._with_validation(table)

    @usual_modes()
    def intervention_as_released(self) -> pd.DataFrame:
        """The authors' form of the intervention, which lowers the bridge's logits."""
        successes = self.cases("success")
        layers = self.settings.spaced_layers(len(self.model.layers))
        return in_parts(
            20, intervene_as_released, self.prompter, successes, layers=layers, seed=self.seed
        )

    @usual_modes()
    def locating(self) -> pd.DataFrame:
        """The `gain` from patching every second layer, on `steady` failures and some others."""
        consistent, others = self._failures_to_patch()
        table = located(self.prompter, consistent + others, step=max(self.settings.layer_step, 2))
        return self._with_consistency(table, consistent)

    @usual_modes()
    def head_scores(self) -> pd.DataFrame:
        """How far each `head` of each `layer` carries the bridge to the last token.

        `estimate` is from attribution patching, on composed successes of validation bridges. The
        best heads also have their `exact` effect, and the best of those are `chosen`.
        """
        successes = [case for case in self._all("success") if case.needs_both_hops]
        validation = [case for case in successes if is_validation(case.chain)]
        return heads.scores(
            self.prompter,
            validation,
            known=self.known,
            most=self.settings.items // 2,
            seed=self.seed,
        )

    @usual_modes()
    def heads(self) -> pd.DataFrame:
        """What is lost when the chosen `heads`, random ones or all cannot read the description.

        It takes successes and failures that no shortcut answers, on bridges that chose no head.
        """
        scores = self.head_scores()
        chosen = scores.loc[scores["chosen"], ["layer", "head"]].to_numpy().tolist()
        tested: list[Case] = []
        for outcome in OUTCOMES if chosen else ():
            usable = [case for case in self._all(outcome) if case.needs_both_hops]
            held_out = [case for case in usable if not is_validation(case.chain)]
            tested += held_out[: self.settings.items]
        return in_parts(20, heads.knocking_out, self.prompter, tested, chosen, seed=self.seed)

    @usual_modes()
    def back_patches(self) -> pd.DataFrame:
        """Whether a later layer's state, copied into an earlier, fixes a failure, and controls."""
        consistent, others = self._failures_to_patch()
        layers = self.settings.five_layers(len(self.model.layers))
        table = in_parts(
            5, back_patching, self.prompter, consistent + others, layers=layers, seed=self.seed
        )
        return self._with_consistency(table, consistent)

    @usual_modes()
    def repairs(self) -> pd.DataFrame:
        """The four tests, with each failure edited alone by CREME, its baselines and controls."""
        return compare_single_edits(
            self.prompter,
            chains=self.chains,
            failures=self.cases("failure"),
            successes=self._all("success"),
            settings=self.settings,
            seed=self.seed,
        )

    @usual_modes()
    def editors(
        self, entries: Sequence[tuple[str, int]] = (), prose: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Every test with many failures in one adapter, on bridges that chose no setting.

        An entry is a [method](repair.md#comparing-methods) and the failures in one of its adapters,
        as `("distill", 10)`. By default CREME, distillation and a planted answer each get all.
        Perplexity is measured on the passages of `prose`, or on our own.
        """
        entries = [_entry(each) for each in arguments.listed("entries", entries, _ENTRIES)]
        passages = arguments.listed("prose", PROSE["check"] if prose is None else prose, "passages")
        if not passages:
            raise InputError("prose is empty. Give at least one passage.")
        passages = [self.prompter.typed(text, "prose").text for text in passages]
        return compare_joint_edits(
            self.prompter,
            chains=self.chains,
            cases=self.known,
            entries=entries,
            prose=passages,
            settings=self.settings,
            seed=self.seed,
        )

    def cases(self, outcome: str) -> list[Case]:
        """The "success" or "failure" cases that are analysed, over as many bridges as can be.

        Each has its `chain`, and its `bridge` and `answer` as the model spells them. Those that no
        shortcut answers come first. A longer chain is folded into two hops, at its last bridge.
        """
        outcome = arguments.choice("outcome", outcome, OUTCOMES)
        return self._all(outcome)[: self.settings.items]

    def steady(self, outcome: str) -> list[Case]:
        """All the consistent cases: a "success", or a "failure", in every one of the `askings`."""
        outcome = arguments.choice("outcome", outcome, OUTCOMES)
        share_right = accuracy.share_right(self.askings())
        wanted = 1 if outcome == "success" else 0
        return [case for case in self._all(outcome) if share_right[case.chain.id] == wanted]

    def prompts(self, chain: Chain) -> dict[str, str]:
        """All that the model reads for a chain's `first_hop`, `guide` and `composed` prompts.

        Each has the demonstrations before it, and can be given to a model's `lens` or `patch`. The
        guide is the last hop. `first_hop` is absent if the chain has none to ask.
        """
        if not isinstance(chain, Chain):
            raise arguments.refusal("chain", "a Chain", chain)
        prompts = {}
        if chain.steps[0].can_be_asked:
            prompts["first_hop"] = self.prompter.first_hop(chain)
        prompts["guide"] = self.prompter.guide(chain)
        prompts["composed"] = self.prompter.composed(chain)
        # A chat template may spell out the start token, which a typed text is given anyway.
        start = self.prompter.start_token
        return {name: prompt.context.removeprefix(start) for name, prompt in prompts.items()}

    @property
    def hardware(self) -> Hardware:
        return self.model.hardware

    @property
    @usual_modes()
    def known(self) -> list[Case]:
        # An edit that is applied changes what the model knows.
        model_key = identity(self.prompter)
        if model_key not in self._known:
            self._known = {model_key: cases(self.chains, self.hops(), self.seed)}
        return self._known[model_key]

    def _all(self, outcome: str) -> list[Case]:
        """Those that need both hops come first, so that a sample takes them."""
        found = [case for case in self.known if case.outcome == outcome]
        return sorted(found, key=lambda case: not case.needs_both_hops)

    def _sample(self, cases: Sequence[Case]) -> list[Case]:
        """Some on validation bridges, which choose the settings, and more to report on."""
        validation = [case for case in cases if is_validation(case.chain)]
        held_out = [case for case in cases if not is_validation(case.chain)]
        return validation[: self.settings.items // 3] + held_out[: self.settings.items]

    def _failures_to_patch(self) -> tuple[list[Case], list[Case]]:
        """A sample of the consistent failures, and half as many others, on held-out bridges."""
        consistent = self.steady("failure")
        ids = {case.chain.id for case in consistent}
        others = [
            case
            for case in self._all("failure")
            if case.chain.id not in ids and not is_validation(case.chain)
        ]
        return self._sample(consistent), others[: self.settings.items // 2]

    def _with_validation(self, table: pd.DataFrame) -> pd.DataFrame:
        ids = [case.chain.id for case in self.known if is_validation(case.chain)]
        return table.assign(validation=table["chain"].isin(ids))

    def _with_consistency(self, table: pd.DataFrame, consistent: Sequence[Case]) -> pd.DataFrame:
        ids = [case.chain.id for case in consistent]
        return self._with_validation(table).assign(steady=table["chain"].isin(ids))


_ENTRIES = "(method, edits) pairs"


def _entry(given: Any) -> tuple[str, int]:
    parts = arguments.listed("entries", given, _ENTRIES)
    if len(parts) != 2:
        raise arguments.refusal("entries", f"a list of {_ENTRIES}", given)
    method, edits = parts
    return (
        arguments.choice("method", method, editors_for("joint")),
        arguments.whole_number("The edits in entries", edits, 1),
    )
