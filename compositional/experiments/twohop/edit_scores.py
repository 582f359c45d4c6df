"""Score a model under edits: its answers, its surprisal on prose, and its drift on open text.

Nothing here knows how an edit was made, so a change to an editor leaves these in the cache.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from compositional.data.chains.matching import naming
from compositional.methods.common.losses import divergence
from compositional.methods.memory_injection import Injection
from compositional.models.pretrained.edit import Edit
from compositional.models.pretrained.encoding import Prompt
from compositional.models.pretrained.generation import greedy
from compositional.models.pretrained.prefix_tree import PrefixTree
from compositional.models.pretrained.prompts import Prompter
from compositional.models.pretrained.scoring import Query, ask

SCORES = ["output", "correct", "probability", "leakage", "release_measure"]
DRIFT = ["prompt", "output_before", "output_after", "divergence"]
OPEN_TOKENS = 8

Treatment = Edit | Injection


class Question(NamedTuple):
    prompt: Prompt
    answers: list[str]  # Whose probabilities are scored: none, its own, or that and a leaked one.
    treatment: Treatment


def scoring_edits(prompter: Prompter, questions: Sequence[Question], decode: bool) -> pd.DataFrame:
    queries = [
        Query(
            prompt.ids,
            [prompter.answer(prompt, text) for text in answers],
            treatment.changes_for(prompt),
            generate=decode,
            expected=prompt.expected,
        )
        for prompt, answers, treatment in questions
    ]
    ask(prompter.model, queries)
    rows = []
    for query in queries:
        own, leakage, *_ = *map(math.exp, query.log_probabilities), math.nan, math.nan
        *_, released = math.nan, *query.release_measures
        correct = bool(naming(query.output, query.expected))
        rows.append((query.output, correct, own, leakage, released))
    return pd.DataFrame(rows, columns=SCORES)


def surprisals(prompter: Prompter, texts: Sequence[tuple[str, Edit]]) -> pd.DataFrame:
    """For each text under its edit: its `tokens` after the first, and their surprisal in `nats`."""
    encoded = [(prompter.model.tokenizer(text)["input_ids"], edit) for text, edit in texts]
    queries = [Query(ids[:1], [ids[1:]], edit.changes) for ids, edit in encoded]
    ask(prompter.model, queries)
    rows = [(-query.log_probabilities[0], len(query.answers[0])) for query in queries]
    return pd.DataFrame(rows, columns=["nats", "tokens"])


def drifts(prompter: Prompter, openings: Sequence[str], edit: Edit) -> pd.DataFrame:
    """How each opening goes on, without the edit and with it.

    `divergence` is KL(unedited ‖ edited) in nats a token, along the unedited model's own text.
    """
    model, forest = prompter.model, PrefixTree(prompter.model)
    prompts = [tuple(model.tokenizer(text)["input_ids"]) for text in openings]
    before, after = (greedy(model, prompts, OPEN_TOKENS, c) for c in ((), edit.changes))
    paths = [
        [forest.add(ids + said[:-1], changes)[len(ids) - 1 :] for changes in ((), edit.changes)]
        for ids, said in zip(prompts, before, strict=True)
    ]
    forest.run()
    moved = [float(divergence(*map(forest.logits, pair)).mean()) for pair in paths]
    texts = ([model.tokenizer.decode(ids).strip() for ids in some] for some in (before, after))
    return pd.DataFrame(zip(openings, *texts, moved, strict=True), columns=DRIFT)
