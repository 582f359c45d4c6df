"""Which analyses were skipped, for how many chains, and what those chains lack."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd

from compositional.data.chains import spans
from compositional.data.chains.chain import Chain
from compositional.experiments.twohop.cases import Case
from compositional.experiments.twohop.error_types import UNDETERMINED
from compositional.experiments.twohop.lens import PICTURED
from compositional.experiments.twohop.lens_accuracy import FEWEST
from compositional.experiments.twohop.statistics import MIN_BRIDGES

_NEEDS_DESCRIPTION = (
    "it needs the description's place in composed_prompt, which the column description gives, and"
    " the bridge's name in the last hop's prompt."
)


@dataclass(frozen=True)
class Skipped:
    analysis: str
    reason: str
    count: int  # The chains that it was skipped for,
    total: int  # of this many.

    @property
    def sentence(self) -> str:
        """As a summary shows it, and as the key `left_out` saves it."""
        some = f"{self.count:,} of {self.total:,} chains"
        chains = "every chain" if self.count == self.total else some
        return f"{self.analysis} was skipped for {chains}: {self.reason}"


def in_diagnosis(chains: Sequence[Chain], cases: Sequence[Case]) -> list[Skipped]:
    no_distractors = bool(cases) and not any(case.distractors for case in cases)
    found = [
        _first_hop(chains),
        _skipped(
            "The test for a short-cut",
            "it needs a subject to put in the last hop, in place of the bridge's name. Such an"
            " error is undetermined, unless it names the bridge, and such a success is untested.",
            chains,
            where=_lacks_short_cut,
        ),
        _skipped(
            "The test with no subject",
            "it needs a subject that stands in composed_prompt. Such a success is untested, unless"
            " its short-cut prompt is right.",
            chains,
            where=_lacks_subject,
        ),
        _skipped(
            "The test with no first relation",
            "a longer chain needs its later hops as noun phrases. Such a success is untested,"
            " unless another test finds a shortcut.",
            chains,
            where=_lacks_later_phrases,
        ),
        _skipped(
            "The lens at the subject",
            "it needs a subject that stands in composed_prompt. A bridge is looked for from the"
            f" description's end on, or else in the prompt's last {PICTURED} tokens.",
            chains,
            where=_lacks_subject,
        ),
        _skipped(
            "Patching at the description", _NEEDS_DESCRIPTION, chains, where=_lacks_description
        ),
        _skipped(
            "Asking for each bridge from the subject",
            "it needs the subject, and the hops as noun phrases. The lens alone says which bridge"
            " was lost first.",
            chains,
            where=lambda chain: chain.hops > 2 and not chain.nested(chain.hops - 1).wordings,
        ),
        _skipped(
            "The lens's control",
            "it needs another chain that the model knows, with the same last hop, and another"
            " bridge and answer.",
            chains,
            where=lambda _: no_distractors,
        ),
    ]
    return [each for each in found if each.count]


def in_error_types(items: pd.DataFrame, readings: pd.DataFrame) -> list[Skipped]:
    """Why some failures' kind of error is undetermined."""
    for_want_of_a_lens = (items["error_type"] == UNDETERMINED) & items["bridge_seen"].isna()
    undetermined = items.loc[for_want_of_a_lens, "chain"]
    was_read = undetermined.isin(readings["chain"])
    found = [
        Skipped(
            "The test for distortion",
            "the lens reads the words that describe the bridge, and must pick the bridge from"
            f" others like it. That needs {FEWEST} different bridges with the same first relation,"
            " in chains whose hops the model knows.",
            count=int((~was_read).sum()),
            total=len(items),
        ),
        Skipped(
            "The test for distortion",
            "no lens passed its positive and negative controls in a middle layer. That needs"
            f" {MIN_BRIDGES} bridges, and the logit lens alone seldom does.",
            count=int(was_read.sum()),
            total=len(items),
        ),
    ]
    return [each for each in found if each.count]


def in_repair(chains: Sequence[Chain], *, asked: int, label_free: bool) -> list[Skipped]:
    """With `label_free`, the chains are those of the `asked` that the model could label."""
    found = [
        _first_hop(chains),
        _skipped(
            "The loss on the description",
            f"{_NEEDS_DESCRIPTION} A failure among those is only taught its answer.",
            chains,
            where=_lacks_description,
        ),
        _skipped(
            "The paraphrase test",
            "it needs the subject, the hops as noun phrases, and a paraphrase of one of them. Give"
            ' one after "|", since one is derived only where it is sure to mean the same.',
            chains,
            where=lambda chain: len(chain.nested(chain.hops).wordings) < 2,
        ),
        _skipped(
            "Putting the model's own bridge in the guide",
            "it needs a first hop to ask, and the later hops as noun phrases. The verbatim prompt,"
            " which names the bridge, was asked as it is.",
            chains,
            where=lambda chain: label_free and bool(chain.steps[-1].prompt),
        ),
        Skipped(
            "The repair",
            "the model could not label them. It said nothing to a hop, or not the bridge that the"
            " next verbatim prompt names.",
            count=asked - len(chains),
            total=asked,
        ),
    ]
    return [each for each in found if each.count]


def _skipped(
    analysis: str, reason: str, chains: Sequence[Chain], *, where: Callable[[Chain], bool]
) -> Skipped:
    return Skipped(analysis, reason, count=sum(map(where, chains)), total=len(chains))


def _first_hop(chains: Sequence[Chain]) -> Skipped:
    return _skipped(
        "The first hop",
        "it needs first_hop_prompt, or subject and first_hop. There the outcome rests on the later"
        " hops, so a failure may be a first hop that the model does not know.",
        chains,
        where=lambda chain: not chain.steps[0].can_be_asked,
    )


def _lacks_short_cut(chain: Chain) -> bool:
    slot = chain.steps[-1].relation.wordings or spans.around_bridge(chain)
    return not (chain.subject and slot)


def _lacks_subject(chain: Chain) -> bool:
    return bool(chain.composed_prompt) and not spans.find(chain.composed_prompt, [chain.subject])


def _lacks_later_phrases(chain: Chain) -> bool:
    return chain.hops > 2 and not all(step.relation.wordings for step in chain.steps[1:])


def _lacks_description(chain: Chain) -> bool:
    in_composed = not chain.composed_prompt or spans.description(chain)
    in_guide = not chain.steps[-1].prompt or spans.around_bridge(chain)
    return not (in_composed and in_guide)
