"""CREME+: edit where the bridge should stand, for many failures at once, sparing other prompts.

CREME changes the last token, where the answer is already forming. CREME+ changes the MLPs at the
last token of the bridge's description, so that the residual stream there moves toward the guide's
at the bridge's name. Any second hop can then read it. What is still wrong gets a second edit, at
the last token.

At each layer, with the failures' keys K and the changes D that they need as rows, the update is the
ridge solution of MEMIT (Meng et al. 2023). C is the second moment of other keys, from `whitening`.

    ΔW = Dᵀ (K C⁻¹ Kᵀ + λI)⁻¹ K C⁻¹

With one key, C = I and λ = 0, this is CREME's formula.

>>> from compositional import Chain, load
>>> from compositional.twohop.editing.whitening import inverse_moments
>>> from compositional.twohop.model.prompts import Prompter
>>> model = load("HuggingFaceTB/SmolLM2-360M")
>>> author, city = "the author of {}", "the city of birth of {}"
>>> chain = Chain("The Trial", author, "Franz Kafka", city, "Prague")
>>> failure = [Target(Prompter(model).composed(chain), Prompter(model).guide(chain), weight=1.0)]
>>> recipe = Recipe(positions=("description",))
>>> layers = Layers(description=tuple(range(4, 12)), attn_out=(), mlp_out=())
>>> inverses = inverse_moments(model, [], recipe.cells(layers))
>>> edit = creme_plus(model, [failure], layers, inverses, recipe)
>>> len(still_wrong(model, [failure], Edit())), len(still_wrong(model, [failure], edit))
(1, 0)
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from compositional.core.progress import progress
from compositional.twohop.data.matching import naming
from compositional.twohop.editing.layers import Cell, Layers
from compositional.twohop.model.edit import Edit, Term
from compositional.twohop.model.encoding import Prompt
from compositional.twohop.model.forest import Change, Forest, Rows
from compositional.twohop.model.pretrained import SITES, Model
from compositional.twohop.model.scoring import Query, ask

RIDGE = {"description": 0.5, "last": 0.1}  # λ. The second step has few failures left to fit.
TOGETHER = 50  # Failures in one solve. Each later solve spares the keys of those before it.


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The defaults are CREME+. The ablation in chapter 5 switches each off."""

    positions: tuple[str, ...] = ("description", "last")  # Later ones are for what is still wrong.
    site: str = "mlp_out"
    stream: bool = True  # Aim at the guide's residual stream, and not at this site's output alone.
    whitened: bool = True
    joint: bool = True

    def cells(self, layers: Layers) -> list[Cell]:
        return [
            (self.site, at, layer) for at in self.positions for layer in layers.at(self.site, at)
        ]


@dataclass(frozen=True, eq=False)
class Target:
    """The edited model's state for `prompt` should be the unedited model's for `guide`."""

    prompt: Prompt
    guide: Prompt
    weight: float
    along: Tensor | None = None  # For a control: move as far, but along this unit vector.

    def has(self, position: str) -> bool:
        return position not in self.prompt.lacks + self.guide.lacks


Failure = Sequence[Target]  # The first has the prompt that failed.


@dataclass(eq=False)
class _Inverse:
    """C⁻¹, as C comes to count the keys of each solve too. The given matrix is never changed."""

    matrix: Tensor
    solves: list[tuple[Tensor, Tensor]] = field(default_factory=list)

    def whiten(self, keys: Tensor) -> Tensor:
        """K C⁻¹, by Woodbury's identity."""
        white = keys @ self.matrix
        for earlier, a in self.solves:
            white -= keys @ earlier.T @ a
        return white


def creme_plus(
    model: Model,
    failures: Sequence[Failure],
    layers: Layers,
    inverses: Mapping[Cell, Tensor],
    recipe: Recipe,
) -> Edit:
    """One edit for all the failures. `inverses` is from `whitening.inverse_moments`."""
    edit = Edit()
    for position in recipe.positions:
        chosen = layers.at(recipe.site, position)
        by_layer = {layer: _Inverse(inverses[recipe.site, position, layer]) for layer in chosen}
        left = still_wrong(model, failures, edit) if edit.terms else failures
        left = [[t for t in f if t.has(position)] for f in left if chosen and f[0].has(position)]
        for start in progress(range(0, len(left), TOGETHER), "editing"):
            edit += _solve(model, edit, left[start : start + TOGETHER], position, by_layer, recipe)
    return edit


def still_wrong(model: Model, failures: Sequence[Failure], edit: Edit) -> list[Failure]:
    prompts = [failure[0].prompt for failure in failures]
    queries = [Query(p.ids, (), edit.changes, generate=True, expected=p.expected) for p in prompts]
    ask(model, queries)
    return [f for f, q in zip(failures, queries, strict=True) if not naming(q.output, q.expected)]


def _solve(
    model: Model,
    before: Edit,
    failures: Sequence[Failure],
    position: str,
    inverses: dict[int, _Inverse],
    recipe: Recipe,
) -> Edit:
    """Edit each layer as the pass reaches it, so that the next makes up for what it missed."""
    targets = [target for failure in failures for target in failure]
    depth = max(inverses) + 1
    wanted = _guide_states(model, targets, position, depth)
    ridge = torch.tensor([RIDGE[position] / target.weight for target in targets]).diag()
    same_failure = torch.block_diag(*(torch.ones(len(f), len(f)) for f in failures))
    planted = [target.along for target in targets if target.along is not None]
    written = getattr(model.config, "residual_multiplier", 1)  # Granite scales what a site adds.
    terms: list[Term] = []

    def lag(site: str, layer: int) -> Tensor:
        return wanted[site, layer] - forest.states(site, layer, nodes)

    def fit(layer: int, rows: Rows) -> Tensor:
        own = torch.searchsorted(rows.nodes, rows.nodes.new_tensor(nodes))
        keys = rows.input[own].cpu()  # K
        needed = wanted[recipe.site, layer] - rows.output[own]  # D
        if recipe.stream:  # The layers that are left take equal shares of the whole difference.
            below = lag("resid_post", layer - 1) / written if layer else 0
            needed += lag("attn_out", layer) + below
            needed /= depth - layer
        if planted:
            needed = needed.norm(dim=1, keepdim=True) * torch.stack(planted)
        if recipe.whitened:
            white = inverses[layer].whiten(keys)  # K C⁻¹
        else:
            white = keys / keys.square().sum(1).mean()
        gram = white @ keys.T  # K C⁻¹ Kᵀ
        if not recipe.joint:  # Each failure is solved as if the others were not there.
            gram *= same_failure
        a = torch.linalg.solve(gram + ridge, white)
        inverses[layer].solves.append((white, a))
        terms.append(Term(recipe.site, layer, a.to(needed.device), needed.T))
        return terms[-1](rows)

    forest = Forest(model, record=["attn_out"])
    changes = before.changes + tuple(
        Change(recipe.site, layer, functools.partial(fit, layer)) for layer in inverses
    )
    nodes = [forest.add(t.prompt.ids, changes, depth)[t.prompt.at(position)] for t in targets]
    forest.run()
    return Edit(tuple(terms))


def _guide_states(
    model: Model, targets: Sequence[Target], position: str, depth: int
) -> dict[tuple[str, int], Tensor]:
    forest = Forest(model, record=SITES[1:])
    nodes = [forest.add(t.guide.ids, depth=depth)[t.guide.at(position)] for t in targets]
    forest.run()
    return {(s, at): forest.states(s, at, nodes).float() for s in SITES for at in range(depth)}
