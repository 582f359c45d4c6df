"""One model on one set of chains: every analysis of Part I, each cached."""

import functools
import os
import random
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd
import transformers

from compositional.cache import Checkpoint, Result, cached
from compositional.hardware import choose
from compositional.twohop import intervention, locating, repairs, taxonomy
from compositional.twohop.cases import Case, cases
from compositional.twohop.chains import Chain, built_in
from compositional.twohop.hops import hops
from compositional.twohop.lens import lens
from compositional.twohop.model import load
from compositional.twohop.prompts import Prompter
from compositional.twohop.repairs import Plan
from compositional.twohop.settings import Settings, settings_for
from compositional.twohop.statistics import cross_validated


class Study:
    """Each method gives a table with a row for each chain and condition.

    `model` is a name on the Hugging Face Hub, or a folder. Without it, COMPOSITIONAL_MODEL
    decides, and then the scale. Without `chains`, the built-in ones are used.
    """

    def __init__(
        self,
        model: str | None = None,
        chains: Sequence[Chain] | None = None,
        *,
        style: str = "cloze",
        scale: str | Settings | None = None,
        seed: int = 0,
        device: str = "auto",
    ) -> None:
        self.settings, self.hardware, self.seed = settings_for(scale), choose(device), seed
        name = model or os.environ.get("COMPOSITIONAL_MODEL") or self.settings.model
        self.model = load(name, self.hardware)
        self.prompter = Prompter(self.model, style)
        everything = built_in() if chains is None else list(chains)
        self.chains = random.Random(seed).sample(everything, len(everything))
        del self.chains[self.settings.chains or len(everything) :]

    def hops(self) -> pd.DataFrame:
        return self._table(hops, self.chains)

    def styles(self) -> pd.DataFrame:
        """The hops of the first few chains, asked both as cloze prompts and as questions."""
        some = self.chains[: self.settings.questions]
        other = "question" if self.prompter.style == "cloze" else "cloze"
        tables = {
            self.prompter.style: self.hops().head(len(some)),
            other: self._table(hops, some, prompter=Prompter(self.model, other)),
        }
        return pd.concat([table.assign(style=style) for style, table in sorted(tables.items())])

    def cases(self, outcome: str) -> list[Case]:
        """The successes or failures that are analysed, spread over as many bridges as can be."""
        return [case for case in self._cases if case.outcome == outcome][: self.settings.items]

    def errors(self) -> pd.DataFrame:
        return taxonomy.evidence(self.chains, self.hops(), self.lens())

    def lens(self, norm: bool = True) -> pd.DataFrame:
        """On the analysed successes, and on every failure, which the taxonomy needs."""
        failures = [case for case in self._cases if case.outcome == "failure"]
        chosen = sorted(failures + self.cases("success"), key=lambda case: case.chain.second.name)
        return self._table(lens, chosen, norm)

    def intervention(self) -> pd.DataFrame:
        arguments = (self.cases("success"), self._pushed_layers, self.settings.doses)
        return self._table(intervention.intervene, *arguments)

    def intervention_as_released(self) -> pd.DataFrame:
        arguments = (self.cases("success"), self._pushed_layers, self.seed)
        return self._table(intervention.intervene_as_released, *arguments)

    def locating(self) -> pd.DataFrame:
        layers = list(range(0, len(self.model.layers), self.settings.layer_step))
        return self._table(locating.locate, self.cases("failure"), layers)

    def repairs(self) -> pd.DataFrame:
        plans = self.plans()
        planned = [case for case in self.cases("failure") if case.chain.id in plans]
        in_order = [plans[case.chain.id] for case in planned]
        return self._table(repairs.repair, planned, in_order, self.settings.prefixes)

    def plans(self) -> dict[int, Plan]:
        """By chain: where to edit and to inject, as found on the failures of other bridges."""
        located = self.locating().query("guide == 'own' and position == 'last'")

        def windows(site: str) -> dict[int, tuple[int, ...]]:
            best = cross_validated(located[located["site"] == site], ["layer"], "gain")
            depth = len(self.model.layers)
            return {
                r.chain: tuple(locating.window(site, r.layer, depth)) for r in best.itertuples()
            }

        attention, mlp = windows("attn_out"), windows("mlp_out")
        grid = (self._pushed_layers, self.settings.injection_scales)
        tried = self._table(repairs.injections, self.cases("failure"), *grid)
        return {
            row.chain: Plan(attention[row.chain], mlp[row.chain], (row.layer, row.scale))
            for row in cross_validated(tried, ["layer", "scale"], "probability").itertuples()
        }

    @functools.cached_property
    def _cases(self) -> list[Case]:
        return cases(self.chains, self.hops(), self.seed)

    @property
    def _pushed_layers(self) -> list[int]:
        depth, count = len(self.model.layers), self.settings.pushed_layers
        return sorted({depth * step // count for step in range(count)})

    def _table(
        self, analysis: Callable, *arguments: Any, prompter: Prompter | None = None
    ) -> pd.DataFrame:
        prompter = prompter or self.prompter

        @functools.wraps(analysis)  # The cache's key then follows that analysis's code alone.
        def compute(_: Checkpoint) -> Result:
            return {}, analysis(prompter, *arguments).to_dict("split", index=False)

        model = [self.model.name, self.model.revision, transformers.__version__, self.hardware]
        _, table = cached(analysis.__name__, [model, prompter.style, arguments], compute)
        return pd.DataFrame(**table)
