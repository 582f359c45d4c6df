"""A low-rank change to a model's weights, as a value."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from compositional.models.pretrained.encoding import Prompt
from compositional.models.pretrained.model import Model
from compositional.models.pretrained.prefix_tree import Change, Changes, Rows


@dataclass(frozen=True, eq=False, repr=False)
class Term:
    """The layer's projection at `site` becomes W + BA, in LoRA's notation."""

    site: str
    layer: int
    a: Tensor  # [rank, inputs]: reads the key.
    b: Tensor  # [outputs, rank]: writes the value.

    def __call__(self, rows: Rows) -> Tensor:
        return torch.addmm(rows.output, rows.input @ self.a.T, self.b.T)


@dataclass(frozen=True, eq=False, repr=False)
class Edit:
    """At most one term for each projection. Edits add up."""

    terms: tuple[Term, ...] = ()

    def __add__(self, other: "Edit") -> "Edit":
        places = defaultdict(list)
        for term in self.terms + other.terms:
            places[term.site, term.layer].append(term)
        terms = []
        for place, parts in places.items():
            a, b = torch.cat([t.a for t in parts]), torch.cat([t.b for t in parts], 1)
            if len(a) > len(b):  # The rank cannot pass the width, however many edits there are.
                a, b = b @ a, torch.eye(len(b), device=b.device)
            terms.append(Term(*place, a, b))
        return Edit(tuple(terms))

    @functools.cached_property
    def changes(self) -> Changes:
        """The edit as terms added to the outputs, so that many can be scored in one pass."""
        return tuple(Change(term.site, term.layer, term) for term in self.terms)

    def changes_for(self, _: Prompt) -> Changes:
        """An edit is the same for every prompt."""
        return self.changes

    def tensors(self, prefix: str = "") -> dict[str, Tensor]:
        """For a file. `from_tensors` reads them back."""
        return {
            f"{prefix}{at}.{term.site}.{term.layer}.{name}": getattr(term, name).clone()
            for at, term in enumerate(self.terms)
            for name in "ab"
        }

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor], model: Model, prefix: str = "") -> "Edit":
        terms = {}
        for name in tensors:
            if name.startswith(prefix) and name.endswith(".a"):
                at, site, layer, _ = name.removeprefix(prefix).split(".")
                a, b = (tensors[name[:-1] + part].to(model.network.device) for part in "ab")
                terms[int(at)] = Term(site, int(layer), a, b)
        return cls(tuple(terms[at] for at in sorted(terms)))

    @contextmanager
    def applied(self, model: Model) -> Iterator[None]:
        """Inside this context, the model's own weights are edited."""
        modules = [model.projection(term.site, term.layer) for term in self.terms]
        originals = [module.weight.data for module in modules]
        try:
            for term, module, original in zip(self.terms, modules, originals, strict=True):
                update = (term.b @ term.a).to(original.device)
                update = update.T if isinstance(module, Conv1D) else update  # GPT-2 stores Wᵀ.
                module.weight.data = (original + update).to(original.dtype)
            yield
        finally:
            for module, original in zip(modules, originals, strict=True):
                module.weight.data = original


UNEDITED = Edit()
