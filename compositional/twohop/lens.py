"""The logit lens: read each layer's residual stream through the unembedding."""

from collections.abc import Iterator, Sequence

import pandas as pd
from torch import Tensor

from compositional.progress import progress
from compositional.twohop.cases import Case
from compositional.twohop.forest import Forest
from compositional.twohop.matching import without_article
from compositional.twohop.model import Model
from compositional.twohop.prompts import Prompt, Prompter

BATCH_SIZE = 40
COLUMNS = ["chain", "bridge_id", "outcome", "shared_token", "position", "layer"]
TARGETS = ["bridge", "answer", "rival_bridge", "rival_answer"]


def read(
    model: Model, prompts: Sequence[tuple[Prompt, int]], norm: bool = True
) -> Iterator[Tensor]:
    """For each (prompt, position), the lens's logits from there on: [layers, tokens, vocabulary].

    `norm=False` gives the raw lens of Li et al.'s release, which skips the final norm.
    """
    for start in progress(range(0, len(prompts), BATCH_SIZE), "lens"):
        forest = Forest(model)
        paths = [forest.add(prompt.ids)[at:] for prompt, at in prompts[start : start + BATCH_SIZE]]
        forest.run()
        for nodes in paths:
            states = forest.read("resid_post", nodes)
            yield model.logits(states.flatten(0, 1), norm).unflatten(0, states.shape[:2])


def first_token(prompter: Prompter, prompt: Prompt, name: str) -> int:
    return prompter.words(prompt, without_article(name))[0]


def ranks(logits: Tensor, token: int) -> Tensor:
    """1 for the top token. A tie counts against it, so that a flat row ranks nothing high."""
    return (logits >= logits[..., token, None]).sum(-1)


def lens(prompter: Prompter, cases: Sequence[Case], norm: bool = True) -> pd.DataFrame:
    """A row for each case, position and layer, with the rank of each target's first token.

    The position is the subject's last token, the prompt's last, or the best of all from the
    subject on ("any"). A rival is the distractor: an entity of the same type, from another chain.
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


def picture(prompter: Prompter, case: Case) -> pd.DataFrame:
    """A row for each token of one prompt and each layer: its top token, and the targets' ranks."""
    prompt, decode = prompter.composed(case.chain), prompter.model.tokenizer.decode
    [logits] = read(prompter.model, [(prompt, prompt.start)])
    found = {
        name: ranks(logits, first_token(prompter, prompt, text)).tolist()
        for name, text in {"bridge": case.bridge, "answer": case.answer}.items()
    }
    return pd.DataFrame(
        {"position": at, "token": decode([token]), "layer": layer, "top": decode([tops[at]])}
        | {name: rank[layer][at] for name, rank in found.items()}
        for layer, tops in enumerate(logits.argmax(-1).tolist())
        for at, token in enumerate(prompt.ids[prompt.start :])
    )
