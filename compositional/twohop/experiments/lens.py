"""The logit lens on many chains: where the bridge, the answer and a rival's rank."""

from collections.abc import Sequence

import pandas as pd

from compositional.twohop.experiments.cases import Case
from compositional.twohop.experiments.columns import TARGETS
from compositional.twohop.methods.logit_lens import ranks, read
from compositional.twohop.model.encoding import Prompt
from compositional.twohop.model.prompts import Prompter

PICTURED = 30  # A picture has at most this many of a prompt's last tokens.
COLUMNS = ["chain", "bridge_id", "outcome", "shared_token", "position", "layer"]


def first_token(prompter: Prompter, prompt: Prompt, name: str) -> int:
    return prompter.words(prompt, name)[0]


def lens(prompter: Prompter, cases: Sequence[Case], norm: bool = True) -> pd.DataFrame:
    """A row for each case, position and layer, with the rank of each target's first token.

    The position is the subject's last token, the prompt's last, or the best of all from the
    subject on ("any"). A rival is an entity of the same type, from another chain.
    """
    prompts = [prompter.composed(case.chain) for case in cases]
    readings = read(prompter.model, [(prompt, prompt.subject) for prompt in prompts], norm)
    rows = []
    for case, prompt, logits in zip(cases, prompts, readings, strict=True):
        names = [
            name for known in (case, *case.rivals[:1]) for name in (known.bridge, known.answer)
        ]
        tokens = [first_token(prompter, prompt, name) for name in names]
        found = [ranks(logits, token) for token in tokens]
        views = {
            "subject": [rank[:, 0] for rank in found],
            "last": [rank[:, -1] for rank in found],
            "any": [rank.amin(1) for rank in found],
        }
        about = case.columns | {"outcome": case.outcome, "shared_token": tokens[0] == tokens[1]}
        for position, columns in views.items():
            for layer, values in enumerate(zip(*(c.tolist() for c in columns), strict=True)):
                place = {"position": position, "layer": layer}
                rows.append(about | place | dict(zip(TARGETS, values, strict=False)))
    return pd.DataFrame(rows, columns=COLUMNS + TARGETS)


def pictures(prompter: Prompter, cases: Sequence[Case]) -> pd.DataFrame:
    """A row for each case and token, with lists by layer: its top token, and the targets' ranks."""
    prompts = [prompter.composed(case.chain) for case in cases]
    readings = read(prompter.model, [(p, max(p.start, p.last + 1 - PICTURED)) for p in prompts])
    rows = []
    for case, prompt, logits in zip(cases, prompts, readings, strict=True):
        bridge, answer = (
            ranks(logits, first_token(prompter, prompt, name)).T.tolist()
            for name in (case.bridge, case.answer)
        )
        tokens = prompter.labels(prompt)[-len(bridge) :]
        for at, tops in enumerate(logits.argmax(-1).T.tolist()):
            top = list(map(prompter.label, tops))
            rows.append((case.chain.id, at, tokens[at], top, bridge[at], answer[at]))
    return pd.DataFrame(rows, columns=["chain", "position", "token", "top", "bridge", "answer"])
