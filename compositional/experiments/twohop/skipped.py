"""A sentence for each analysis that lacked what it needs, with the chains that it concerns."""

from collections.abc import Callable, Sequence

import pandas as pd

from compositional.core.formatting import counted
from compositional.data.chains import places
from compositional.data.chains.chain import Chain
from compositional.experiments.twohop.cases import Case
from compositional.experiments.twohop.error_types import UNTOLD
from compositional.experiments.twohop.lens_accuracy import FEWEST
from compositional.experiments.twohop.lens_ranks import PICTURED
from compositional.experiments.twohop.statistics import MIN_BRIDGES

Lacks = dict[str, Callable[[Chain], object]]  # A sentence with a slot, and whom it is true of.

_NO_FIRST_HOP: Lacks = {
    "The first hop was left out for {}: it needs first_hop_prompt, or subject and first_hop."
    " There the outcome rests on the later hops, so a failure may be a first hop that the model"
    " does not know.": lambda chain: not chain.steps[0].can_be_asked
}
_PLACE = (
    "it needs the description's place in composed_prompt, which the column description gives, and"
    " the bridge's name in the last hop's prompt."
)


def of_diagnosis(chains: Sequence[Chain], cases: Sequence[Case]) -> list[str]:
    found = _sentences(
        chains,
        _NO_FIRST_HOP
        | {
            "The test for a short-cut was left out for {}: it needs a subject to put in the last"
            " hop, in place of the bridge's name. Such an error gets another kind.": _no_short_cut,
            "The lens at the subject was left out for {}: it needs a subject that stands in"
            " composed_prompt. A bridge is looked for from the description's end on, or else in"
            f" the prompt's last {PICTURED} tokens.": _no_subject,
            f"Patching at the description was left out for {{}}: {_PLACE}": _no_description,
            "Asking for each bridge from the subject was left out for {}: it needs the subject,"
            " and the hops as noun phrases. The lens alone says which bridge was lost first.": (
                lambda chain: chain.hops > 2 and not chain.nested(chain.hops - 1).wordings
            ),
        },
    )
    if cases and not any(case.distractors for case in cases):
        found.append(
            "The lens's control was left out: it needs another chain that the model knows, with"
            " the same last hop, and another bridge and answer."
        )
    return found


def of_readers(items: pd.DataFrame, readings: pd.DataFrame) -> list[str]:
    untold = items.loc[items["calibrated_error_type"] == UNTOLD, "chain"]
    unread = int((~untold.isin(readings["chain"])).sum())
    reasons = {
        f"a bridge is read at its description, among {FEWEST} or more of its first relation whose"
        " hops the model knows.": unread,
        "no reader passed its calibration in a middle layer. That needs"
        f" {MIN_BRIDGES} bridges, and the logit lens alone seldom does.": len(untold) - unread,
    }
    return [
        f"The calibrated kind of error was left out for {counted(count, 'failure')}: {reason}"
        for reason, count in reasons.items()
        if count
    ]


def of_repair(chains: Sequence[Chain], asked: int, label_free: bool) -> list[str]:
    """With `label_free`, the chains are those of the `asked` that the model could label."""
    lacks = _NO_FIRST_HOP | {
        f"The edit at the description was left out for {{}}: {_PLACE} A failure among those is"
        " edited at its last token alone.": _no_description,
        "The paraphrase test was left out for {}: it rewords the hops, and so needs the subject,"
        " and the hops as noun phrases.": lambda chain: not chain.nested(chain.hops).wordings,
        "The model's own bridge was left out of the guide for {}: it needs a first hop to ask, and"
        " the later hops as noun phrases. The finished prompt, which names the bridge, was asked"
        " as it is.": lambda chain: label_free and chain.steps[-1].prompt,
    }
    found = _sentences(chains, lacks)
    if unlabelled := asked - len(chains):
        found.append(
            f"The model could not label {unlabelled:,} of {asked:,} chains, which were left out: it"
            " said nothing to a hop, or not the bridge that the next finished prompt names."
        )
    return found


def _sentences(chains: Sequence[Chain], lacks: Lacks) -> list[str]:
    counts = {sentence: sum(map(bool, map(test, chains))) for sentence, test in lacks.items()}
    return [
        sentence.format("every chain" if n == len(chains) else f"{n:,} of {len(chains):,} chains")
        for sentence, n in counts.items()
        if n
    ]


def _no_short_cut(chain: Chain) -> bool:
    slot = chain.steps[-1].relation.wordings or places.around_bridge(chain)
    return not (chain.subject and slot)


def _no_subject(chain: Chain) -> bool:
    return bool(chain.composed_prompt) and not places.find(chain.composed_prompt, [chain.subject])


def _no_description(chain: Chain) -> bool:
    in_composed = not chain.composed_prompt or places.description(chain)
    in_guide = not chain.steps[-1].prompt or places.around_bridge(chain)
    return not (in_composed and in_guide)
