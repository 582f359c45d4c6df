"""CREME (Li et al. 2024): a rank-one edit that gives a composed prompt its guide's activations.

Let W be one layer's attention output projection. The key k is its input at the composed prompt's
last token, and the value v is its output at the guide's. The smallest change that maps k to v is

    W' = W + (v − W k) kᵀ / (kᵀ k)

Both are averaged over the prompts after some short prefixes. Several layers are edited in ascending
order, each on the partly edited model. The answer is never used, but the guide already yields it,
so an edit may plant the answer and mend no reasoning. Other questions about the same bridge tell.

>>> from compositional import load
>>> from compositional.models.pretrained.encoding import Encoder
>>> model = load("HuggingFaceTB/SmolLM2-360M")
>>> encoder = Encoder(model)
>>> from compositional.models.pretrained.generation import continuation
>>> prompt = encoder.typed("The Colosseum is in the city of")
>>> guide = encoder.typed("The Eiffel Tower is in the city of")
>>> [edit] = creme(model, [Request([prompt], [guide], layers=range(23, 29))])
>>> continuation(model, prompt.ids, 1), continuation(model, prompt.ids, 1, edit.changes)
(' Rome', ' Paris')
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from compositional.models.pretrained.batching import in_batches
from compositional.models.pretrained.edit import UNEDITED, Edit, Term
from compositional.models.pretrained.encoding import Prompt
from compositional.models.pretrained.model import Model
from compositional.models.pretrained.prefix_tree import Change, PrefixTree, Rows

# Neutral openings. The key and the value are averaged over the prompt after each.
PREFIXES = (
    *("", "Next:", "Here is a fact.", "Also:", "One more.", "Note:", "It is well known."),
    *("Another one.", "In short:", "Try this.", "Fact:", "Now this.", "As follows.", "Indeed:"),
    *("Moving on.", "Consider this.", "Then:", "For the record:", "Trivia:", "Remember:"),
    *("Recall:", "Last:"),
)


@dataclass(frozen=True, eq=False)
class Request:
    """What one edit should do. The prompts are one of each kind, after each prefix."""

    composed: Sequence[Prompt]
    guides: Sequence[Prompt]
    layers: Sequence[int]
    site: str = "attn_out"
    along: Tensor | None = None  # For a control: move as far, but along this unit vector.
    after: Edit = UNEDITED  # What the model has been given already.


def creme(model: Model, requests: Sequence[Request]) -> list[Edit]:
    """Fit an edit for each request, as released: W' = W + (v − Wk)kᵀ / (kᵀk), layer by layer.

    Each layer is edited as the pass reaches it, so the next one's k and v come from the partly
    edited model.
    """
    terms: dict[Request, list[Term]] = {}

    def plant(forest: PrefixTree, request: Request) -> None:
        terms[request] = _plan(forest, request)

    list(in_batches(model, requests, plant, lambda *_: None))
    return [Edit(tuple(terms[request])) for request in requests]


def _plan(forest: PrefixTree, request: Request) -> list[Term]:
    terms: list[Term] = []

    def fit(layer: int, rows: Rows) -> Tensor:
        composed, guides = (torch.searchsorted(rows.nodes, nodes) for nodes in ends)
        k = rows.input[composed].mean(0)
        if not k @ k > 1e-12:
            raise ArithmeticError(f"The key at layer {layer} is zero, so no edit can map it.")
        delta = rows.output[guides].mean(0) - rows.output[composed].mean(0)  # v − Wk
        if request.along is not None:
            delta = delta.norm() * request.along
        terms.append(Term(request.site, layer, k[None] / (k @ k), delta[:, None]))
        return terms[-1](rows)

    changes = request.after.changes + tuple(
        Change(request.site, layer, functools.partial(fit, layer)) for layer in request.layers
    )
    depth = max(request.layers) + 1
    ends = [
        torch.tensor([forest.add(p.ids, changes, depth)[-1] for p in prompts], device=forest.device)
        for prompts in (request.composed, request.guides)
    ]
    return terms
