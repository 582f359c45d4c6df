"""The questions that chapters 1 to 4 show one at a time, and each method's result on them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from compositional.api.load import LanguageModel
from compositional.data.chains.chain import Chain, built_in
from compositional.display.charts.patching import SITES
from compositional.experiments.twohop import accuracy
from compositional.experiments.twohop.study import Study
from compositional.papers.names import POSITIONS

SUBJECT, LAST = -2, -1  # Each prompt ends with its subject or its bridge, and then "is".


class Example(NamedTuple):
    """Each text is all that the model reads, demonstrations included."""

    chain: Chain
    text: str  # The two-hop question.
    positions: list[int]  # Of its tokens after the demonstrations, counted from the end.
    # These two ask something else about the same bridge, so their runs do not hold the answer.
    as_donor: str  # It describes the bridge.
    guide: str  # It names the bridge.

    @property
    def bridge(self) -> str:
        return self.chain.bridge.name

    @property
    def answer(self) -> str:
        return self.chain.answer.name

    @property
    def label(self) -> str:
        return f"{self.chain.subject} → {self.bridge} → {self.answer}"


def find(study: Study, subject: str, second_hop: str = "capital") -> Example:
    """The built-in chain with that subject and second relation."""
    chains = built_in()
    chain = next(c for c in chains if (c.subject, c.second_hop.name) == (subject, second_hop))
    other = next(c for c in chains if c.bridge == chain.bridge and c.second_hop != chain.second_hop)
    sibling = study.prompts(replace(chain, second_hop=other.second_hop, answer=other.answer))
    composed = study.prompter.composed(chain)
    return Example(
        chain,
        text=study.prompts(chain)["composed"],
        positions=list(range(composed.start - len(composed.ids), 0)),
        as_donor=sibling["composed"],
        guide=sibling["guide"],
    )


def asked(study: Study, example: Example) -> pd.Series:
    """Its row of `Study.hops`, whether or not the study's sample has it."""
    return accuracy.hops(study.prompter, [example.chain]).iloc[0]


def lens_scores(model: LanguageModel, pairs: Sequence[tuple[Example, str]]) -> pd.DataFrame:
    """By matching names, each example's `lead` over another name, at each token and layer."""
    parts = []
    for example, other in pairs:
        names = [example.bridge, other]
        table = model.lens(example.text, names, kind="names", positions=example.positions).table
        scores = table.pivot(index=["position", "token", "layer"], columns="target", values="score")
        lead = (scores[example.bridge] - scores[other]).rename("lead").reset_index()
        label = f"{example.chain.subject}: {example.bridge} against {other}"
        parts.append(lead.assign(example=label))
    return pd.concat(parts, ignore_index=True)


def interchanges(model: LanguageModel, pairs: Sequence[tuple[Example, Example]]) -> pd.DataFrame:
    """For each (example, donor), both answers' probabilities `after` the swap at each layer."""
    parts = []
    for example, donor in pairs:
        label = f"{donor.chain.subject} into {example.chain.subject}"
        for whose, answer in {"donor": donor.answer, "own": example.answer}.items():
            patched = model.patch(
                example.text, donor.as_donor, answer, sites="resid_post", positions=SUBJECT
            )
            parts.append(patched.table.assign(example=label, whose=whose, answer=answer))
    return pd.concat(parts, ignore_index=True)


def patches(model: LanguageModel, examples: Sequence[Example]) -> pd.DataFrame:
    """Each answer's probability `before` and `after` each patch from its guide."""
    parts = []
    for example in examples:
        for position, at in zip(POSITIONS, (SUBJECT, LAST), strict=True):
            patched = model.patch(
                example.text, example.guide, example.answer, sites=[*SITES], positions=at, window=6
            )
            parts.append(patched.table.assign(example=example.label, position=position))
    return pd.concat(parts, ignore_index=True)
