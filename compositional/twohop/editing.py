"""CREME: a rank-one edit that makes a composed prompt's activations those of its guide."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from compositional.twohop.forest import Change, Changes, Forest, Rows
from compositional.twohop.model import Model
from compositional.twohop.prompts import Prompt


@dataclass(frozen=True, eq=False, repr=False)
class Edit:
    """For each layer, (δ, u): that layer's projection at `site` becomes W + δuᵀ."""

    site: str
    terms: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)

    @functools.cached_property
    def changes(self) -> Changes:
        """The edit as a term added to the output, so that many can be scored in one pass."""
        return tuple(
            Change(self.site, layer, functools.partial(_add_term, *term))
            for layer, term in self.terms.items()
        )

    @contextmanager
    def applied(self, model: Model) -> Iterator[None]:
        """Inside this context, the model's own weights are edited."""
        projections = {layer: model.projection(self.site, layer) for layer in self.terms}
        originals = {layer: module.weight.data for layer, module in projections.items()}
        try:
            for layer, module in projections.items():
                update = torch.outer(*self.terms[layer])
                update = update.T if isinstance(module, Conv1D) else update  # GPT-2 stores Wᵀ.
                module.weight.data = (originals[layer] + update).to(module.weight.dtype)
            yield
        finally:
            for layer, module in projections.items():
                module.weight.data = originals[layer]


@dataclass(frozen=True, eq=False)
class Request:
    """What one edit should do. The prompts are one of each kind, after each prefix."""

    composed: Sequence[Prompt]
    guides: Sequence[Prompt]
    layers: Sequence[int]
    site: str = "attn_out"
    along: Tensor | None = None  # For a control: move as far, but along this unit vector.


def creme(model: Model, requests: Sequence[Request]) -> list[Edit]:
    """Fit an edit for each request, as released: W' = W + (v − Wk)kᵀ / (kᵀk), layer by layer.

    Each layer is edited as the pass reaches it, so the next one's k and v come from the partly
    edited model.
    """
    forest = Forest(model)
    edits = [_plan(forest, request) for request in requests]
    forest.run()
    return edits


def _plan(forest: Forest, request: Request) -> Edit:
    edit = Edit(request.site)

    def fit(layer: int, rows: Rows) -> Tensor:
        composed, guides = (torch.searchsorted(rows.nodes, nodes) for nodes in ends)
        k = rows.input[composed].mean(0)
        if not k @ k > 1e-12:
            raise ArithmeticError(f"The key at layer {layer} is zero, so no edit can map it.")
        delta = rows.output[guides].mean(0) - rows.output[composed].mean(0)  # v − Wk
        if request.along is not None:
            delta = delta.norm() * request.along
        edit.terms[layer] = (delta, k / (k @ k))
        return _add_term(*edit.terms[layer], rows)

    changes = tuple(Change(edit.site, at, functools.partial(fit, at)) for at in request.layers)
    ends = [
        torch.tensor([forest.add(p.ids, changes)[-1] for p in prompts], device=forest.device)
        for prompts in (request.composed, request.guides)
    ]
    return edit


def _add_term(delta: Tensor, u: Tensor, rows: Rows) -> Tensor:
    return rows.output + torch.outer(rows.input @ u, delta)
