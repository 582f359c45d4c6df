"""CREME+: edit where the bridge should stand, for many failures at once, sparing other prompts.

CREME changes the last token, where the answer is already forming. CREME+ changes the MLPs at the
last token of the bridge's description, so that the residual stream there moves toward the guide's
at the bridge's name. Any second hop can then read it. What is still wrong gets a second edit, at
the last token.

At each layer, with the failures' keys K and the changes D that they need as rows, the update is the
ridge solution of MEMIT (Meng et al. 2023). C is the second moment of other keys, from `whitening`.

    ΔW = Dᵀ (K C⁻¹ Kᵀ + λI)⁻¹ K C⁻¹

The description ends in the subject, so that alone would fire wherever the subject is named. C
therefore also has the subject's keys from *held* prompts, which say something else of it. The edit
is left with what the relation and the subject give together.

>>> from compositional import Chain, load
>>> from compositional.models.pretrained.prompts import Prompter
>>> model = load("HuggingFaceTB/SmolLM2-360M")
>>> author, city = "the author of {}", "the city of birth of {}"
>>> chain = Chain("The Trial", author, "Franz Kafka", city, "Prague")
>>> failure = [Target(Prompter(model).composed(chain), Prompter(model).guide(chain), weight=1.0)]
>>> recipe = Recipe(positions=("description",))
>>> layers = Layers(description=tuple(range(4, 12)), attn_out=(), mlp_out=())
>>> edit = creme_plus(model, [failure], layers, Whitening(), recipe)
>>> len(still_wrong(model, [failure], Edit())), len(still_wrong(model, [failure], edit))
(1, 0)
"""

import functools
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from compositional.core.checkpoints import Checkpoint
from compositional.data.chains.matching import naming
from compositional.methods.common.layers import Cell, Layers
from compositional.methods.common.ridge import Ridge
from compositional.methods.common.stages import in_stages
from compositional.methods.common.whitening import Weights, Whitening, groups, keys
from compositional.models.pretrained.edit import Edit, Term
from compositional.models.pretrained.encoding import Prompt
from compositional.models.pretrained.model import SITES, Model
from compositional.models.pretrained.prefix_tree import Change, PrefixTree, Rows
from compositional.models.pretrained.scoring import Query, ask


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The defaults are CREME+. `line_ups` has variants that switch each part off."""

    positions: tuple[str, ...] = ("description", "last")  # Later ones are for what is still wrong.
    site: str = "mlp_out"
    stream: bool = True  # Aim at the guide's residual stream, and not at this site's output alone.
    whitened: bool = True
    joint: bool = True
    ridge: float = 0.5  # λ at the description.
    last_ridge: float = 0.1  # At the last token, which has few failures left to fit.
    weights: Weights = field(default_factory=Weights)
    together: int = 20  # Failures in one solve, which bounds its memory.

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


def creme_plus(
    model: Model,
    failures: Sequence[Failure],
    layers: Layers,
    whitening: Whitening,
    recipe: Recipe,
    held: Sequence[Prompt] = (),
    checkpoint: Checkpoint | None = None,
) -> Edit:
    """One edit for all the failures. A stage is as many of a position's layers as fit in memory."""

    def stage(cells: list[Cell], edit: Edit) -> Edit:
        position = cells[0][1]
        own = layers.at(recipe.site, position)
        left = failures
        if edit.terms and position != recipe.positions[0]:
            left = still_wrong(model, failures, edit)
        left = [
            [t for t in failure if t.has(position)] for failure in left if failure[0].has(position)
        ]
        if not left:
            return edit
        spared = keys(model, held, cells)
        ridges = {
            cell[2]: Ridge(moment.inverse(recipe.weights, spared.get(cell)))
            for cell, moment in whitening.moments(model, cells).items()
        }
        for start in range(0, len(left), recipe.together):
            some = left[start : start + recipe.together]
            edit += _solve(model, edit, some, position, ridges, max(own), recipe)
        return edit

    stages = [
        functools.partial(stage, cells)
        for position in recipe.positions
        for cells in groups(model, [cell for cell in recipe.cells(layers) if cell[1] == position])
    ]
    return in_stages(model, stages, checkpoint)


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
    ridges: dict[int, Ridge],
    top: int,
    recipe: Recipe,
) -> Edit:
    """Edit each layer as the pass reaches it, so that the next makes up for what it missed."""
    targets = [target for failure in failures for target in failure]
    depth = max(ridges) + 1
    wanted = _guide_states(model, targets, position, list(ridges))
    ridge = recipe.ridge if position == "description" else recipe.last_ridge
    lambdas = torch.tensor([ridge / target.weight for target in targets])
    same_failure = torch.block_diag(*(torch.ones(len(f), len(f)) for f in failures))
    planted = [target.along for target in targets if target.along is not None]
    written = getattr(model.config, "residual_multiplier", 1)  # Granite scales what a site adds.
    terms: list[Term] = []

    def lag(site: str, layer: int) -> Tensor:
        return wanted[site, layer] - running.states(site, layer, nodes)

    def fit(layer: int, rows: Rows) -> Tensor:
        own = torch.searchsorted(rows.nodes, rows.nodes.new_tensor(nodes))
        needed = wanted[recipe.site, layer] - rows.output[own]  # D
        if recipe.stream:  # The layers that are left take equal shares of the whole difference.
            below = lag("resid_post", layer - 1) / written if layer else 0
            needed += lag("attn_out", layer) + below
            needed /= top + 1 - layer
        if planted:
            needed = needed.norm(dim=1, keepdim=True) * torch.stack(planted)
        k = rows.input[own].cpu()  # K
        solver = ridges[layer]
        if not recipe.whitened:
            solver = Ridge(torch.eye(k.shape[1]) / k.square().sum(1).mean())
        a = solver.solve(k, lambdas, 1.0 if recipe.joint else same_failure)
        terms.append(Term(recipe.site, layer, a.to(needed.device), needed.T))
        return terms[-1](rows)

    forest = PrefixTree(model, record=["attn_out"])
    running = weakref.proxy(forest)  # It holds `fit`, and a cycle would keep its states in memory.
    changes = before.changes + tuple(
        Change(recipe.site, layer, functools.partial(fit, layer)) for layer in ridges
    )
    nodes = [forest.add(_up_to(t.prompt, position), changes, depth)[-1] for t in targets]
    forest.run()
    return Edit(tuple(terms))


def _guide_states(
    model: Model, targets: Sequence[Target], position: str, layers: list[int]
) -> dict[tuple[str, int], Tensor]:
    forest, depth = PrefixTree(model, record=SITES[1:]), max(layers) + 1
    nodes = [forest.add(_up_to(t.guide, position), depth=depth)[-1] for t in targets]
    forest.run()
    read = range(max(min(layers) - 1, 0), depth)
    return {(s, at): forest.states(s, at, nodes).float() for s in SITES for at in read}


def _up_to(prompt: Prompt, position: str) -> tuple[int, ...]:
    return prompt.ids[: prompt.at(position) + 1]
