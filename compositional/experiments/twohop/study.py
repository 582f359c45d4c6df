"""One model on one set of chains: every analysis of Part I, each cached."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from compositional.core import arguments
from compositional.core.hardware import Device, Dtype, Hardware
from compositional.data.chains.chain import Chain
from compositional.data.chains.demonstrations import Demonstrations, lines_from
from compositional.data.chains.prose import PROSE
from compositional.data.chains.reading import Hops
from compositional.data.chains.sources import Chains, chains_from
from compositional.experiments.twohop import error_types as taxonomy
from compositional.experiments.twohop import joint_edits, single_edits
from compositional.experiments.twohop import lens_accuracy as readings
from compositional.experiments.twohop import prompt_variants as askings
from compositional.experiments.twohop import steering as intervention
from compositional.experiments.twohop.accuracy import hops
from compositional.experiments.twohop.back_patching import back_patching
from compositional.experiments.twohop.caching import identity, in_parts
from compositional.experiments.twohop.cases import Case, cases
from compositional.experiments.twohop.joint_edits import validates
from compositional.experiments.twohop.lens_ranks import lens
from compositional.experiments.twohop.names import DEFAULT_LENSES, LENSES, Kinds, kinds_from
from compositional.experiments.twohop.patching import located
from compositional.experiments.twohop.settings import Settings, or_default, settings_for
from compositional.experiments.twohop.steering import pushing
from compositional.models.pretrained.loading import model_from
from compositional.models.pretrained.prompts import STYLES, Prompter


class Study:
    """The analyses of chapters 1 to 5, for one model on many chains.

    `model`, `tokenizer`, `device` and `dtype` are as for `load`, and `chains`, `hops` and
    `demonstrations` as for `diagnose`.

    The [scale](twohop.md#scales) decides how many chains are asked and analysed. Each method gives
    a DataFrame with a row for each chain and condition, from the cache if it is there. They measure
    the model as it is at the call, so inside `applied` they measure the edited one.

    >>> from compositional import Chain
    >>> author, city = "the author of {}", "the city of birth of {}"
    >>> chain = Chain("The Trial", author, "Franz Kafka", city, "Prague")
    >>> study = Study("HuggingFaceTB/SmolLM2-360M", [chain])
    >>> study.hops()[["first_hop_output", "second_hop_output"]].values.tolist()
    [['Franz Kafka', 'Prague']]
    """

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
        demonstrations: Demonstrations = "built-in",
    ) -> None:
        self.settings, self.seed = settings_for(scale), arguments.whole_number("seed", seed)
        style, everything = arguments.choice("style", style, STYLES), chains_from(chains, hops=hops)
        shown = lines_from(demonstrations, everything)
        self.model = model_from(or_default(model, self.settings), tokenizer, device, dtype)
        self.prompter = Prompter(self.model, style, shown)
        self.chains = random.Random(self.seed).sample(everything, len(everything))
        del self.chains[self.settings.chains or len(everything) :]
        self._known: dict[str, list[Case]] = {}

    def hops(self) -> pd.DataFrame:
        """Each chain's prompts, their outputs, and its `outcome`."""
        return hops(self.prompter, self.chains)

    def styles(self) -> pd.DataFrame:
        """The hops of the first few chains, asked both as cloze prompts and as questions."""
        some = self.chains[: self.settings.questions]
        other = "question" if self.prompter.style == "cloze" else "cloze"
        tables = {
            self.prompter.style: self.hops().head(len(some)),
            other: hops(replace(self.prompter, style=other), some),
        }
        return pd.concat([table.assign(style=style) for style, table in sorted(tables.items())])

    def askings(self) -> pd.DataFrame:
        """Each known chain's `output`, under other `demonstrations` and in other `wording`."""
        usual = self.hops().set_index("chain")["composed_output"]
        return askings.askings(self.prompter, self.known, usual)

    def errors(self, kind: Kinds = DEFAULT_LENSES) -> pd.DataFrame:
        """The hops, with each failure's kinds of error, as in `items.csv`. See `diagnose`."""
        found = self.readings(kind, controls=False)
        return taxonomy.with_error_types(
            self.hops(), chains=self.chains, ranks=self.lens(), readings=found
        )

    def readings(self, kind: Kinds = tuple(LENSES), controls: bool = True) -> pd.DataFrame:
        """How often each reader puts the bridge `first`, at each layer, in each kind of `prompt`.

        [The columns](twohop.md#readers) are in the manual. `controls=False` leaves out the
        short-cut prompt, and that with another first relation.
        """
        given = (kinds_from(kind), arguments.flag("controls", controls), self.seed)
        return self._split(readings.readings(self.prompter, self.known, *given))

    def lens(self, norm: bool = True) -> pd.DataFrame:
        """The logit lens's rank of the bridge, the answer and a rival's, at each layer.

        It reads every failure, and the analysed successes. `norm=False` is the authors' raw lens.
        """
        failures = [case for case in self.known if case.outcome == "failure"]
        chosen = failures + self.cases("success")
        chosen.sort(key=lambda case: case.chain.second_hop.name)
        return in_parts(80, lens, self.prompter, chosen, arguments.flag("norm", norm))

    def intervention(self) -> pd.DataFrame:
        """Steering along each lens's `direction`, on successes that hold however they are asked.

        Each is also pushed with its bridge written out, which calibrates the push.
        """
        chosen = self._sample(
            [case for case in self.steady("success") if len(case.distractors) == 2]
        )
        given = (chosen, self.settings.five_layers(len(self.model.layers)), self.settings.dose)
        return self._split(in_parts(10, pushing, self.prompter, *given))

    def back_patches(self) -> pd.DataFrame:
        """Whether a later layer's state, copied into an earlier, mends a failure, and controls."""
        layers = self.settings.five_layers(len(self.model.layers))
        return self._on_failures(
            lambda some: in_parts(5, back_patching, self.prompter, some, layers, self.seed)
        )

    def intervention_as_released(self) -> pd.DataFrame:
        """The same for the authors' form, which lowers the bridge's logits."""
        given = (self.cases("success"), self._pushed_layers, self.seed)
        return in_parts(20, intervention.intervene_as_released, self.prompter, *given)

    def locating(self) -> pd.DataFrame:
        """The `gain` from patching every second layer, on `steady` failures and some others."""
        step = max(self.settings.layer_step, 2)
        return self._on_failures(lambda some: located(self.prompter, some, step))

    def repairs(self) -> pd.DataFrame:
        """The four tests, with each failure edited alone by CREME, its baselines and controls."""
        failures = self.cases("failure")
        jobs = single_edits.jobs(self.prompter, failures, self.settings)
        successes = [case for case in self.known if case.outcome == "success"]
        return single_edits.compare(self.prompter, jobs, self.chains, successes, self.seed)

    def editors(
        self, entries: Sequence[tuple[str, int]] = (), prose: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Every test with many failures in one adapter, on bridges that chose no setting.

        An entry is a [method](repair.md#comparing-methods) and the failures in one of its adapters,
        as `("creme_plus", 10)`. By default, CREME, CREME+ and the planted answer each get them all.
        Perplexity is measured on the passages of `prose`, or on our own.
        """
        entries = [_entry(each) for each in arguments.listed("entries", entries, _ENTRIES)]
        passages = arguments.listed("prose", PROSE["check"] if prose is None else prose, "passages")
        passages = [self.prompter.typed(text, "prose").text for text in passages or [None]]
        given = (entries, passages, self.settings, self.seed)
        return joint_edits.compare(self.prompter, self.chains, self.known, *given)

    def cases(self, outcome: str) -> list[Case]:
        """The "success" or "failure" cases that are analysed, over as many bridges as can be.

        Each has its `chain`, and its `bridge` and `answer` as the model spells them. A longer
        chain is folded into two hops, which meet at its last bridge.
        """
        outcome = arguments.choice("outcome", outcome, ("success", "failure"))
        return [case for case in self.known if case.outcome == outcome][: self.settings.items]

    def steady(self, outcome: str) -> list[Case]:
        """All the cases that are a "success", or a "failure", in every one of the `askings`."""
        outcome = arguments.choice("outcome", outcome, ("success", "failure"))
        right = askings.share_right(self.askings())
        return [case for case in self.known if right[case.chain.id] == (outcome == "success")]

    def prompts(self, chain: Chain) -> dict[str, str]:
        """All that the model reads for a chain's `first_hop`, `guide` and `composed` prompts.

        Each has the demonstrations before it, and can be given to a model's `lens` or `patch`. The
        guide is the last hop. `first_hop` is absent if the chain has none to ask.
        """
        if not isinstance(chain, Chain):
            raise arguments.refusal("chain", "a Chain", chain)
        names = ["first_hop"] * chain.steps[0].can_be_asked + ["guide", "composed"]
        texts = {name: getattr(self.prompter, name)(chain).context for name in names}
        # A chat template may spell out the start token, which a typed text is given anyway.
        tokenizer = self.model.tokenizer
        added = tokenizer("a")["input_ids"][0] == tokenizer.bos_token_id
        start = tokenizer.bos_token if added else ""
        return {name: text.removeprefix(start) for name, text in texts.items()}

    @property
    def hardware(self) -> Hardware:
        return self.model.hardware

    @property
    def known(self) -> list[Case]:
        # An edit that is applied changes what the model knows.
        if (now := identity(self.prompter)) not in self._known:
            self._known = {now: cases(self.chains, self.hops(), self.seed)}
        return self._known[now]

    @property
    def _pushed_layers(self) -> list[int]:
        return self.settings.layers_to_push(len(self.model.layers))

    def _sample(self, cases: Sequence[Case]) -> list[Case]:
        """Some on validation bridges, which choose the settings, and more to report on."""
        choosing = [case for case in cases if validates(case.chain)]
        judged = [case for case in cases if not validates(case.chain)]
        return choosing[: self.settings.items // 3] + judged[: self.settings.items]

    def _on_failures(self, analysis: Callable[[list[Case]], pd.DataFrame]) -> pd.DataFrame:
        steady = self.steady("failure")
        ids = {case.chain.id for case in steady}
        failures = (c for c in self.known if c.outcome == "failure" and not validates(c.chain))
        rest = [case for case in failures if case.chain.id not in ids][: self.settings.items // 2]
        table = self._split(analysis(self._sample(steady) + rest))
        return table.assign(steady=table["chain"].isin(ids))

    def _split(self, table: pd.DataFrame) -> pd.DataFrame:
        choosing = [case.chain.id for case in self.known if validates(case.chain)]
        return table.assign(validation=table["chain"].isin(choosing))


_ENTRIES = "(method, edits) pairs"


def _entry(given: Any) -> tuple[str, int]:
    if len(parts := arguments.listed("entries", given, _ENTRIES)) != 2:
        raise arguments.refusal("entries", f"a list of {_ENTRIES}", given)
    method = arguments.choice("method", parts[0], joint_edits.ENTRIES)
    return method, arguments.whole_number("The edits in entries", parts[1], 1)
