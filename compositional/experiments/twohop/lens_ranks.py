"""The logit lens on many chains: where the bridge, the answer and a rival's rank."""

from collections.abc import Sequence

import pandas as pd

from compositional.data.chains.cells import BRIDGES
from compositional.experiments.twohop.cases import Case
from compositional.experiments.twohop.names import TARGETS
from compositional.methods.logit_lens import ranks, read
from compositional.models.pretrained.encoding import Prompt
from compositional.models.pretrained.prompts import Prompter

PICTURED = 30  # A picture has at most this many of a prompt's last tokens.
COLUMNS = ["chain", "bridge_id", "outcome", "shared_token", "position", "layer"]


def first_token(prompter: Prompter, prompt: Prompt, name: str) -> int:
    return prompter.words(prompt, name)[0]


def lens(prompter: Prompter, cases: Sequence[Case], norm: bool = True) -> pd.DataFrame:
    """A row for each case, position and layer, with the rank of each target's first token.

    The position is the subject's last token, the prompt's last, or the best of all from the
    subject on ("any"). In a prompt with no known subject, the description's last token stands in.
    A rival is an entity of the same type as the last bridge or the answer, from another chain.
    """
    prompts = [prompter.composed(case.chain) for case in cases]
    readings = read(prompter.model, [(prompt, _first_read(prompt)) for prompt in prompts], norm)
    rows = []
    for case, prompt, logits in zip(cases, prompts, readings, strict=True):
        names = _own_names(case)
        for rival in case.distractors[:1]:
            names |= {"rival_bridge": rival.bridge, "rival_answer": rival.answer}
        tokens = {target: first_token(prompter, prompt, name) for target, name in names.items()}
        found = [ranks(logits, token) for token in tokens.values()]
        views = {"last": [rank[:, -1] for rank in found], "any": [rank.amin(1) for rank in found]}
        if placed := [name for name in ("subject", "description") if name not in prompt.lacks]:
            views = {placed[0]: [rank[:, 0] for rank in found]} | views
        shared = tokens["answer"] in map(tokens.get, BRIDGES)
        about = case.columns | {"outcome": case.outcome, "shared_token": shared}
        about["hops"] = 2 + len(case.earlier)
        for position, columns in views.items():
            for layer, values in enumerate(zip(*(c.tolist() for c in columns), strict=True)):
                place = {"position": position, "layer": layer}
                rows.append(about | place | dict(zip(tokens, values, strict=True)))
    return pd.DataFrame(rows, columns=[*COLUMNS, *TARGETS, "hops", *_later_bridges(cases)])


def pictures(prompter: Prompter, cases: Sequence[Case]) -> pd.DataFrame:
    """A row for each case and token, with lists by layer: its top token, and the targets' ranks.

    A token is `counted` if the lens's position "any" covers it.
    """
    prompts = [prompter.composed(case.chain) for case in cases]
    readings = read(prompter.model, [(prompt, _first_pictured(prompt)) for prompt in prompts])
    rows = []
    for case, prompt, logits in zip(cases, prompts, readings, strict=True):
        found = {
            target: ranks(logits, first_token(prompter, prompt, name)).T.tolist()
            for target, name in _own_names(case).items()
        }
        first, labels = _first_pictured(prompt), prompter.labels(prompt)
        for at, tops in enumerate(logits.argmax(-1).T.tolist()):
            row = {"chain": case.chain.id, "position": at, "token": labels[first + at]}
            row["top"] = list(map(prompter.label, tops))
            row["counted"] = first + at >= _first_read(prompt)
            rows.append(row | {target: by_token[at] for target, by_token in found.items()})
    columns = ["chain", "position", "token", "top", "bridge", "answer", "counted"]
    return pd.DataFrame(rows, columns=[*columns, *_later_bridges(cases)])


def _own_names(case: Case) -> dict[str, str]:
    return dict(zip(BRIDGES, (*case.earlier, case.bridge), strict=False), answer=case.answer)


def _later_bridges(cases: Sequence[Case]) -> tuple[str, ...]:
    return BRIDGES[1 : 1 + max((len(case.earlier) for case in cases), default=0)]


def _first_pictured(prompt: Prompt) -> int:
    return max(prompt.start, prompt.last + 1 - PICTURED)


def _first_read(prompt: Prompt) -> int:
    """With nothing placed, the pictured tokens: each that is read takes a vocabulary a layer."""
    unplaced = {"subject", "description"} <= set(prompt.lacks)
    return _first_pictured(prompt) if unplaced else prompt.subject
