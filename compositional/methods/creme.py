"""CREME (Li et al. 2024): a rank-one edit that gives a composed prompt its guide's activations.

Let W be one layer's attention output projection. The key k is its input at the composed prompt's
last token, and the value v is its output at the guide's. The smallest change that maps k to v is

    W' = W + (v − W k) kᵀ / (kᵀ k)

Both are averaged over the prompts after some short prefixes. Several layers are edited, each on the
partly edited model:

    for each layer, in ascending order:
        k, v ← read from the composed prompt and the guide      `_edit_layer`
        W ← W + (v − W k) kᵀ / (kᵀ k)                           `creme_update`

The answer is never used, but the guide already yields it, so an edit may inject the answer and fix
no reasoning. Other questions about the same bridge tell.

>>> from compositional import load
>>> from compositional.models.pretrained.encoding import Encoder
>>> from compositional.models.pretrained.generation import continuation
>>> model = load("HuggingFaceTB/SmolLM2-360M")
>>> encoder = Encoder(model)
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
    "", "Next:", "Here is a fact.", "Also:", "One more.", "Note:", "It is well known.",
    "Another one.", "In short:", "Try this.", "Fact:", "Now this.", "As follows.", "Indeed:",
    "Moving on.", "Consider this.", "Then:", "For the record:", "Trivia:", "Remember:",
    "Recall:", "Last:",
)  # fmt: skip


def creme_update(*, k: Tensor, v: Tensor, wk: Tensor) -> tuple[Tensor, Tensor]:
    """W' − W = (v − W k) kᵀ / (kᵀ k), as its two factors: W' = W + B A.

    k: [inputs]. v, and wk = W k: [outputs]. B: [outputs, 1]. A: [1, inputs].
    """
    b = (v - wk)[:, None]
    a = k[None, :] / (k @ k)
    return b, a


@dataclass(frozen=True, eq=False)
class Request:
    """What one edit should do. It has a composed prompt and a guide for each prefix."""

    composed: Sequence[Prompt]
    guides: Sequence[Prompt]
    layers: Sequence[int]
    site: str = "attn_out"  # W's output.
    # For a control: move as far, but along this unit vector, [outputs].
    direction: Tensor | None = None
    after: Edit = UNEDITED  # The edits that the model has had already.


def creme(model: Model, requests: Sequence[Request]) -> list[Edit]:
    """Fit an edit for each request. They share their forward passes, and are independent."""
    fits: dict[Request, _Fit] = {}

    def add(tree: PrefixTree, request: Request) -> None:
        fits[request] = _Fit(tree, request)

    def read(_: PrefixTree, batch: list[Request]) -> list[Edit]:
        return [Edit(tuple(fits[request].terms)) for request in batch]

    return [edit for batch in in_batches(model, requests, add, read) for edit in batch]


class _Fit:
    """One request's prompts in a tree. Running the tree finds its `terms`, one for each layer.

    A layer is edited as the forward pass reaches it, so one pass serves for the whole loop.
    """

    def __init__(self, tree: PrefixTree, request: Request) -> None:
        self.request = request
        self.terms: list[Term] = []
        changes = request.after.changes + tuple(
            Change(request.site, layer, functools.partial(self._edit_layer, layer))
            for layer in request.layers
        )
        depth = max(request.layers) + 1
        self.composed_ends = [tree.add(each.ids, changes, depth)[-1] for each in request.composed]
        self.guide_ends = [tree.add(each.ids, changes, depth)[-1] for each in request.guides]

    def _edit_layer(self, layer: int, rows: Rows) -> Tensor:
        """Fit this layer's term, and give W' x for its rows, which the later layers then read."""
        composed = _rows_at(rows, self.composed_ends)
        guides = _rows_at(rows, self.guide_ends)
        k = composed.input.mean(0)  # From [prefix, inputs].
        wk = composed.output.mean(0)  # From [prefix, outputs].
        v = guides.output.mean(0)
        if not k @ k > 1e-12:
            raise ArithmeticError(f"The key at layer {layer} is zero, so no edit can map it.")
        b, a = creme_update(k=k, v=v, wk=wk)
        if self.request.direction is not None:
            b = b.norm() * self.request.direction[:, None]
        term = Term(self.request.site, layer, a=a, b=b)
        self.terms.append(term)
        return term(rows)


def _rows_at(rows: Rows, nodes: Sequence[int]) -> Rows:
    """A projection's inputs and outputs at these nodes of a prefix tree, in their order."""
    index = torch.searchsorted(rows.nodes, rows.nodes.new_tensor(nodes))
    return Rows(rows.nodes[index], rows.input[index], rows.output[index])
