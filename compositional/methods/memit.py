"""MEMIT (Meng et al. 2023): find the state that yields each answer, and write them all at once.

For each failure, gradient descent finds a change δ to the residual stream h, at the subject's last
token and the top edited layer, after which the model gives the answer. A KL term keeps still what
the model says after "{subject} is a", and δ may not grow past a share of h. Then the MLPs of the
edited layers, in ascending order, each write an equal share of what is still missing of z = h + δ:

    ΔW = Rᵀ (K C⁻¹ Kᵀ + λI)⁻¹ K C⁻¹,  where R = (z − h) / the layers left

It is told the answer and never sees a guide, so nothing leads it to the bridge. Where the paper
averages over random prefixes, this takes the prompts that CREME+ is fitted on, and it has the same
whitening.

>>> from compositional import load
>>> from compositional.models.pretrained.encoding import Encoder
>>> from compositional.models.pretrained.generation import continuation
>>> model = load("HuggingFaceTB/SmolLM2-360M")
>>> encoder = Encoder(model)
>>> prompt = encoder.typed("The Colosseum is in the city of")
>>> fact = Fact([Lesson(prompt, encoder.answer(prompt, "Paris"))], essence=None)
>>> cells = [("mlp_out", "last", layer) for layer in range(23, 27)]
>>> edit = memit(model, [fact], cells, Whitening(), Recipe())
>>> continuation(model, prompt.ids, 1, edit.changes)
' Paris'
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from compositional.core.checkpoints import Checkpoint
from compositional.core.progress import progress
from compositional.methods.common.layers import Cell
from compositional.methods.common.losses import Lesson, divergence, surprisal
from compositional.methods.common.ridge import Ridge
from compositional.methods.common.whitening import Weights, Whitening, groups
from compositional.models.pretrained.edit import UNEDITED, Edit, Term
from compositional.models.pretrained.encoding import Prompt
from compositional.models.pretrained.gradients import Pass, Text
from compositional.models.pretrained.model import Model
from compositional.models.pretrained.prefix_tree import Change, PrefixTree, Rows

TOGETHER = 10  # Facts in one pass. Each has its own δ, so this changes only the time and memory.


@dataclass(frozen=True, kw_only=True)
class Recipe:
    steps: int = 8
    rate: float = 0.2  # Adam's, as a share of h's size, so that it suits any model.
    clamp: float = 0.75  # The most that |δ| may be of |h|.
    essence: float = 0.0625  # The weight of the KL term.
    ridge: float = 0.1  # λ
    weights: Weights = field(default_factory=Weights)


class Fact(NamedTuple):
    lessons: Sequence[Lesson]  # One answer, asked in several ways.
    essence: Prompt | None  # "{subject} is a", if there is a subject.


def memit(
    model: Model,
    facts: Sequence[Fact],
    cells: Sequence[Cell],
    whitening: Whitening,
    recipe: Recipe,
    checkpoint: Checkpoint | None = None,
) -> Edit:
    """`cells` are the MLPs to edit, in ascending order, at one position."""
    _, position, top = cells[-1]
    saved = checkpoint.load() if checkpoint else None
    z = saved[0]["z"] if saved else torch.zeros(0, model.config.hidden_size)
    for start in progress(range(len(z), len(facts), TOGETHER), "MEMIT's states"):
        z = torch.cat([z, _states(model, facts[start : start + TOGETHER], position, top, recipe)])
        if checkpoint:
            checkpoint.save({"z": z}, {})

    edit, ridge = UNEDITED, torch.full((len(facts),), recipe.ridge)
    written = getattr(model.config, "residual_multiplier", 1)  # Granite scales what a site adds.
    for group in groups(model, cells):
        for cell, moment in whitening.moments(model, group).items():
            keys, h = _read(model, facts, edit, cell, top)
            a = Ridge(moment.inverse(recipe.weights)).solve(keys, ridge)
            needed = (z - h) / written / (len(cells) - cells.index(cell))
            a, b = (part.to(model.network.device) for part in (a, needed.T))
            edit += Edit((Term("mlp_out", cell[2], a, b),))
    return edit


def _states(model: Model, facts: Sequence[Fact], position: str, top: int, recipe: Recipe) -> Tensor:
    """z for each fact."""
    lessons = [(n, lesson) for n, fact in enumerate(facts) for lesson in fact.lessons]
    texts = [Text(x.ids, x.prompt.last, x.prompt.at(position), n) for n, x in lessons]
    essences = [(n, fact.essence) for n, fact in enumerate(facts) if fact.essence]
    texts += [Text(prompt.ids, prompt.last, prompt.at(position), n) for n, prompt in essences]
    forward, device = Pass(model, texts), model.network.device
    # Two of a fact's prompts may be the same up to the subject, which gets δ once.
    places = dict(zip(forward.firsts.tolist(), (text.owner for text in texts), strict=True))
    rows, owners = torch.tensor(list(places.items()), device=device).T
    shares = torch.tensor([1 / len(facts[n].lessons) for n, _ in lessons], device=device)
    answered = sum(len(lesson.answer) for _, lesson in lessons)

    h = _read(model, facts, UNEDITED, ("mlp_out", position, top), top)[1].to(device)
    unit = h.square().mean(1, keepdim=True).sqrt()
    u = torch.zeros_like(h, requires_grad=True)  # δ = unit × u
    optimizer, limit = torch.optim.Adam([u], recipe.rate), recipe.clamp * h.shape[1] ** 0.5

    def add(_: Any, __: Any, output: Tensor) -> Tensor:
        return output.index_add(1, rows, (unit * u)[None, owners].to(output.dtype))

    before = None
    with model.layers[top].register_forward_hook(add), torch.enable_grad():
        for _ in range(recipe.steps):
            logits = forward.logits()
            before = logits[answered:].detach() if before is None else before
            loss = shares @ surprisal(logits[:answered], [lesson for _, lesson in lessons])
            loss = loss + recipe.essence * divergence(before, logits[answered:]).sum()
            [u.grad] = torch.autograd.grad(loss, u)
            optimizer.step()
            with torch.no_grad():
                u *= (limit / u.norm(dim=1, keepdim=True)).clamp(max=1)
    return (h + unit * u.detach()).cpu()


def _read(
    model: Model, facts: Sequence[Fact], edit: Edit, cell: Cell, top: int
) -> tuple[Tensor, Tensor]:
    """Each fact's key at the cell, and its stream at the top layer, as means over its prompts."""
    parts = [
        _read_together(model, facts[start : start + TOGETHER], edit, cell, top)
        for start in range(0, len(facts), TOGETHER)
    ]
    keys, states = map(torch.cat, zip(*parts, strict=True))
    return keys, states


def _read_together(
    model: Model, facts: Sequence[Fact], edit: Edit, cell: Cell, top: int
) -> tuple[Tensor, Tensor]:
    forest, (site, position, layer), seen = PrefixTree(model), cell, []

    def note(rows: Rows) -> Tensor:
        seen.append(rows.input[torch.searchsorted(rows.nodes, rows.nodes.new_tensor(nodes))])
        return rows.output

    def means(rows: Tensor) -> Tensor:
        sizes = [len(fact.lessons) for fact in facts]
        return torch.stack([own.mean(0) for own in rows.float().cpu().split(sizes)])

    add = functools.partial(forest.add, changes=(*edit.changes, Change(site, layer, note)))
    prompts = [lesson.prompt for fact in facts for lesson in fact.lessons]
    nodes = [add(p.ids[: p.at(position) + 1], depth=top + 1)[-1] for p in prompts]
    forest.run()
    return means(seen[0]), means(forest.states("resid_post", top, nodes))
