"""The methods on a prompt that a reader typed, each with a tidy table as its result."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from compositional.core.progress import progress
from compositional.errors import InputError
from compositional.experiments.twohop.lenses import reader
from compositional.methods.common.lenses import TokenLens
from compositional.methods.creme import Request, creme
from compositional.methods.logit_lens import logit_lens, ranks
from compositional.methods.patching import Failing, sweep, window
from compositional.methods.steering import directions, push
from compositional.models.pretrained.edit import UNEDITED, Edit
from compositional.models.pretrained.encoding import Encoder, Prompt
from compositional.models.pretrained.generation import continuation
from compositional.models.pretrained.prefix_tree import PrefixTree
from compositional.models.pretrained.scoring import UNEMBEDDED, Ids, Query, ask


def lens(
    encoder: Encoder, prompt: Prompt, names: Sequence[str], kind: str, norm: bool
) -> pd.DataFrame:
    """A row for each layer, position and name."""
    forest = PrefixTree(encoder.model)
    nodes = forest.add(prompt.ids)
    forest.run()
    one = (
        logit_lens(encoder, prompt, names, norm)
        if kind == "logit"
        else reader(kind, encoder.model, names)
    )
    parts = []
    for layer in progress(range(forest.depth), "reading the layers"):
        # However long the prompt, few rows as long as the vocabulary are held at once.
        for states in forest.states("resid_post", layer, nodes).split(UNEMBEDDED):
            if isinstance(one, TokenLens):
                parts.append(_ranked(encoder, one.logits(states, layer, None), one.tokens))
            else:
                parts.append(pd.DataFrame({"score": one.scores(states, layer).flatten().tolist()}))
    places = product(range(forest.depth), enumerate(encoder.labels(prompt)), names)
    rows = [(layer, position, token, name) for layer, (position, token), name in places]
    table = pd.DataFrame(rows, columns=["layer", "position", "token", "target"])
    return table.join(pd.concat(parts, ignore_index=True))


def _ranked(encoder: Encoder, logits: Tensor, tokens: list[int]) -> pd.DataFrame:
    """A row for each row of logits, and each token."""
    own, tops = logits[:, tokens], map(encoder.label, logits.argmax(-1).tolist())
    columns = {
        "score": (own - logits.logsumexp(-1, keepdim=True)).flatten().tolist(),
        "rank": torch.stack([ranks(logits, token) for token in tokens], -1).flatten().tolist(),
        "logit": own.flatten().tolist(),
        "read_as": [encoder.label(token) for token in tokens] * len(logits),
        "top": [top for top in tops for _ in tokens],
    }
    return pd.DataFrame(columns)


def where_they_differ(prompt: Prompt, guide: Prompt) -> list[int]:
    """The prompt's last position, and the last at which the two texts have different tokens."""
    paired = zip(range(prompt.last, -1, -1), prompt.ids[::-1], guide.ids[::-1], strict=False)
    differing = (position for position, ours, theirs in paired if ours != theirs)
    return sorted({next(differing, prompt.last), prompt.last})


def patch(
    encoder: Encoder,
    prompt: Prompt,
    guide: Prompt,
    answer: Ids,
    sites: Sequence[str],
    positions: Sequence[int],
    width: int,
) -> pd.DataFrame:
    """A row for each site, position and layer. The two texts are paired from their ends."""
    layers, ours, theirs = range(len(encoder.model.layers)), *map(encoder.labels, (prompt, guide))
    from_end = {position - len(prompt.ids): position for position in positions}
    places = list(product(sites, from_end))
    run = Failing(prompt, [guide], answer)
    [(intact, [scores])] = sweep(encoder.model, [run], layers, places, width)
    rows = [
        (site, layer, from_end[at], ours[at], theirs[at], math.exp(scores[site, at, layer]))
        for (site, at), layer in product(places, layers)
    ]
    table = pd.DataFrame(rows, columns=["site", "layer", "position", "token", "source", "after"])
    table.insert(5, "before", math.exp(intact))
    return table.assign(gain=table["after"] - table["before"])


def steer(
    encoder: Encoder,
    prompt: Prompt,
    signs: Sequence[tuple[str, int]],
    layer: int,
    dose: float,
    start: int,
    answers: dict[str, Ids],
    max_tokens: int,
) -> pd.DataFrame:
    """A row before the push and one after it, for each answer. A name's sign is +1 or −1."""
    model = encoder.model
    units = directions(model, [encoder.words(prompt, name) for name, _ in signs])
    along = units.new_tensor([sign for _, sign in signs]) @ units
    if along.norm() < 1e-6:
        raise InputError("toward and away have the same tokens, so there is no direction to push.")
    change = push(replace(prompt, subject=start), layer, dose, F.normalize(along, dim=0))
    rows: list[dict] = []
    for condition, changes in {"before": (), "after": (change,)}.items():
        row = {
            "condition": condition,
            "output": continuation(model, prompt.ids, max_tokens, changes),
        }
        ask(model, [query := Query(prompt.ids, list(answers.values()), changes)])
        scores = zip(answers, map(math.exp, query.log_probabilities), strict=True)
        rows += [row | {"target": name, "probability": p} for name, p in scores] or [row]
    return pd.DataFrame(rows)


def best_layers(encoder: Encoder, pairs: Sequence[tuple[Prompt, Prompt]]) -> list[int]:
    """The window of attention, at the last token, that most raises the guides' own answers."""
    model, depth = encoder.model, len(encoder.model.layers)
    gains = [0.0] * depth
    runs = [
        Failing(p, [guide], encoder.answer(p, own_answer(encoder, guide))) for p, guide in pairs
    ]
    for _, [scores] in sweep(model, runs, range(depth), [("attn_out", "last")]):
        gains = [gain + math.exp(score) for gain, score in zip(gains, scores.values(), strict=True)]
    return list(window("attn_out", gains.index(max(gains)), depth))


def own_answer(encoder: Encoder, guide: Prompt) -> str:
    """What the model says to the guide, up to the end of its clause."""
    ask(encoder.model, [query := Query(guide.ids, generate=True)])
    if not (answer := query.output.partition(", ")[0]):
        raise InputError(f"The model says nothing to the guide {guide.text!r}, so it cannot guide.")
    return answer


def edit(
    encoder: Encoder, pairs: Sequence[tuple[list[Prompt], list[Prompt]]], layers: Sequence[int]
) -> Edit:
    """CREME for each pair in turn. A pair has its prompts and guides after each prefix."""
    total = UNEDITED
    for prompts, guides in pairs:
        total += creme(encoder.model, [Request(prompts, guides, layers, after=total)])[0]
    return total
