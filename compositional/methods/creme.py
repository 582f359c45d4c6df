"""CREME (Li et al. 2024): a rank-one edit that gives a composed prompt its guide's activations.

Let W be one layer's attention output projection. The key k is its input at the composed prompt's
last token, and the value v is its output at the guide's. The smallest change that maps k to v is

    W' = W + (v − W k) kᵀ / (kᵀ k)

Both are averaged over the prompts after some short prefixes. Several layers are edited in ascending
order, each on the partly edited model. The answer is never used, but the guide already yields it,
so an edit may inject the answer and fix no reasoning. Other questions about the same bridge tell.

`creme_update` is the formula, and `_edit_layer` finds k and v. The rest batches the prompts.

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

from torch import Tensor

from compositional.methods.common.layers import rows_at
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
    direction: Tensor | None = None  # For a control: move as far, but along this unit vector.
    after: Edit = UNEDITED  # The edits that the model has had already.


def creme(model: Model, requests: Sequence[Request]) -> list[Edit]:
    """Fit an edit for each request. They share their forward passes, and are independent."""
    terms: dict[Request, list[Term]] = {}

    def add(tree: PrefixTree, request: Request) -> None:
        terms[request] = _add_request(tree, request)

    def read(_: PrefixTree, batch: list[Request]) -> list[Edit]:
        return [Edit(tuple(terms[request])) for request in batch]

    return [edit for batch in in_batches(model, requests, add, read) for edit in batch]


def _edit_layer(request: Request, layer: int, *, composed: Rows, guides: Rows) -> Term:
    """From W's inputs and outputs at the last token of each prompt: [prefix, width]."""
    k = composed.input.mean(0)
    wk = composed.output.mean(0)
    v = guides.output.mean(0)
    if not k @ k > 1e-12:
        raise ArithmeticError(f"The key at layer {layer} is zero, so no edit can map it.")
    b, a = creme_update(k=k, v=v, wk=wk)
    if request.direction is not None:
        b = b.norm() * request.direction[:, None]
    return Term(request.site, layer, a=a, b=b)


def _add_request(tree: PrefixTree, request: Request) -> list[Term]:
    """Add its prompts to the tree. Running the tree then appends each layer's term to the result.

    A layer is edited as the pass reaches it, so one pass gives every layer its k and v on the
    partly edited model.
    """
    terms: list[Term] = []

    def edit_and_apply(layer: int, rows: Rows) -> Tensor:
        composed = rows_at(rows, composed_ends)
        guides = rows_at(rows, guide_ends)
        term = _edit_layer(request, layer, composed=composed, guides=guides)
        terms.append(term)
        return term(rows)

    changes = request.after.changes + tuple(
        Change(request.site, layer, functools.partial(edit_and_apply, layer))
        for layer in request.layers
    )
    depth = max(request.layers) + 1
    composed_ends = [tree.add(prompt.ids, changes, depth)[-1] for prompt in request.composed]
    guide_ends = [tree.add(guide.ids, changes, depth)[-1] for guide in request.guides]
    return terms
