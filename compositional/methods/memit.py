"""MEMIT (Meng et al. 2023): find the state that yields each answer, and write them all at once.

For each failure, gradient descent finds a change δ to the residual stream h, at the subject's last
token and the top edited layer, after which the model gives the answer. A KL term preserves what
the model says after "{subject} is a", and δ may not grow past a share of h. Then the MLPs of the
edited layers, in ascending order, each write an equal share of what is still missing of z = h + δ:

    ΔW = Rᵀ (K C⁻¹ Kᵀ + λI)⁻¹ K C⁻¹,  where R = (z − h) / the layers left

K has a row for each failure's key, and C is the second moment of other keys, from `whitening`.
`target_states` finds z, and `memit_update` is the formula.

It is told the answer and never sees a guide, so nothing leads it to the bridge. Where the paper
averages over random prefixes, this takes the prompts that CREME+ is fitted on.

>>> from compositional import load
>>> from compositional.models.pretrained.encoding import Encoder
>>> from compositional.models.pretrained.generation import continuation
>>> model = load("HuggingFaceTB/SmolLM2-360M")
>>> encoder = Encoder(model)
>>> prompt = encoder.typed("The Colosseum is in the city of")
>>> fact = Fact([Example(prompt, encoder.answer(prompt, "Paris"))], essence=None)
>>> cells = [Cell("mlp_out", "last", layer) for layer in range(23, 27)]
>>> edit = memit(model, [fact], cells=cells, whitening=Whitening(), recipe=Recipe())
>>> continuation(model, prompt.ids, 1, edit.changes)
' Paris'
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from compositional.core.checkpoints import Checkpoint
from compositional.core.progress import progress
from compositional.methods.common.layers import Cell, rows_at
from compositional.methods.common.losses import Example, answer_loss, kl_divergence
from compositional.methods.common.whitening import Whitening, memory_groups
from compositional.models.pretrained.edit import UNEDITED, Edit, Term
from compositional.models.pretrained.encoding import Prompt
from compositional.models.pretrained.gradients import Pass, Text
from compositional.models.pretrained.model import Model
from compositional.models.pretrained.prefix_tree import Change, PrefixTree, Rows

BATCH_SIZE = 10  # Facts in one pass. Each has its own δ, so this changes only the time and memory.


def memit_update(*, keys: Tensor, whitened_keys: Tensor, ridge: Tensor) -> Tensor:
    """A = (K C⁻¹ Kᵀ + λI)⁻¹ K C⁻¹, so that ΔW = Rᵀ A.

    That ΔW best gives each key its row of R, and moves the keys of C least. With one key, C = I
    and λ = 0, it is CREME's.

    keys K, whitened_keys K C⁻¹, and A: [key, inputs]. ridge: [key], with each key's λ.

    >>> keys = torch.tensor([[1.0, 1.0, 0.0], [1.0, 0.0, 1.0]])
    >>> a = memit_update(keys=keys, whitened_keys=keys, ridge=torch.zeros(2))
    >>> torch.allclose(a @ keys.T, torch.eye(2), atol=1e-6)  # Each key gets its own change alone.
    True
    """
    return torch.linalg.solve(whitened_keys @ keys.T + ridge.diag(), whitened_keys)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    steps: int = 8
    learning_rate: float = 0.2  # Adam's, as a share of h's size, so that it suits any model.
    clamp: float = 0.75  # The most that |δ| may be of |h|.
    kl_weight: float = 0.0625
    ridge: float = 0.1  # λ


class Fact(NamedTuple):
    examples: Sequence[Example]  # One answer, asked in several ways.
    essence: Prompt | None  # ROME's name for "{subject} is a". None if there is no subject.


def memit(
    model: Model,
    facts: Sequence[Fact],
    *,
    cells: Sequence[Cell],
    whitening: Whitening,
    recipe: Recipe,
    checkpoint: Checkpoint | None = None,
) -> Edit:
    """`cells` are the MLPs to edit, in ascending order, at one position."""
    top = cells[-1]
    saved = checkpoint.load() if checkpoint else None
    z = saved[0]["z"] if saved else torch.zeros(0, model.config.hidden_size)  # [fact, width]
    for start in progress(range(len(z), len(facts), BATCH_SIZE), "MEMIT's states"):
        z = torch.cat([z, target_states(model, facts[start : start + BATCH_SIZE], top, recipe)])
        if checkpoint:
            checkpoint.save({"z": z}, {})

    device = model.network.device
    multiplier = getattr(model.config, "residual_multiplier", 1)  # Granite scales what a site adds.
    ridge = torch.full((len(facts),), recipe.ridge)
    edit = UNEDITED
    for group in memory_groups(model, cells):
        for cell, moment in whitening.moments(model, group).items():
            keys, h = _keys_and_states(model, facts, edit, cell, top.layer)
            layers_left = len(cells) - cells.index(cell)
            residuals = (z - h) / multiplier / layers_left  # R
            a = memit_update(keys=keys, whitened_keys=keys @ moment.inverse(), ridge=ridge)
            edit += Edit((Term("mlp_out", cell.layer, a=a.to(device), b=residuals.T.to(device)),))
    return edit


def target_states(model: Model, facts: Sequence[Fact], top: Cell, recipe: Recipe) -> Tensor:
    """z = h + δ at the top edited layer, after which the model gives each answer: [fact, width]."""
    device = model.network.device
    examples = [example for fact in facts for example in fact.examples]
    answer_tokens = sum(len(example.answer) for example in examples)
    # Each fact counts once, however many examples it has.
    shares = [1 / len(fact.examples) for fact in facts for _ in fact.examples]
    weights = torch.tensor(shares, device=device)

    texts = _texts(facts, top.position)
    forward = Pass(model, texts)
    # Two of a fact's prompts may be the same up to the subject, which gets δ once.
    fact_of_row = dict(zip(forward.firsts.tolist(), [text.owner for text in texts], strict=True))
    subject_rows = torch.tensor(list(fact_of_row), device=device)
    subject_facts = torch.tensor(list(fact_of_row.values()), device=device)

    _, h = _keys_and_states(model, facts, UNEDITED, top, top.layer)
    h = h.to(device)
    rms = h.square().mean(1, keepdim=True).sqrt()
    u = torch.zeros_like(h, requires_grad=True)  # δ = rms × u
    largest_norm = recipe.clamp * h.shape[1] ** 0.5  # Of u, since |h| = rms × √width.
    optimizer = torch.optim.Adam([u], recipe.learning_rate)

    def add_delta(_: Any, __: Any, stream: Tensor) -> Tensor:
        delta = rms * u
        return stream.index_add(1, subject_rows, delta[None, subject_facts].to(stream.dtype))

    with model.layers[top.layer].register_forward_hook(add_delta), torch.enable_grad():
        for step in range(recipe.steps):
            logits = forward.logits()
            answer_logits, essence_logits = logits[:answer_tokens], logits[answer_tokens:]
            if step == 0:  # δ is still zero.
                unedited_logits = essence_logits.detach()
            drift = kl_divergence(before=unedited_logits, after=essence_logits).sum()
            loss = weights @ answer_loss(answer_logits, examples) + recipe.kl_weight * drift
            [u.grad] = torch.autograd.grad(loss, u)
            optimizer.step()
            with torch.no_grad():
                u *= (largest_norm / u.norm(dim=1, keepdim=True)).clamp(max=1)
    return (h + rms * u.detach()).cpu()


def _texts(facts: Sequence[Fact], position: str) -> list[Text]:
    """Every fact's examples, and then every essence prompt. Each is owned by its fact."""

    def text(ids: Sequence[int], prompt: Prompt, owner: int) -> Text:
        return Text(ids, read=prompt.last, first=prompt.at(position), owner=owner)

    examples, essences = [], []
    for number, fact in enumerate(facts):
        examples += [text(example.ids, example.prompt, number) for example in fact.examples]
        if fact.essence:
            essences.append(text(fact.essence.ids, fact.essence, number))
    return examples + essences


def _keys_and_states(
    model: Model, facts: Sequence[Fact], edit: Edit, cell: Cell, top_layer: int
) -> tuple[Tensor, Tensor]:
    """K at the cell, [fact, inputs], and h at the top layer, [fact, width], under the edit.

    Each row is a mean over the fact's prompts.
    """
    keys: list[Tensor] = []
    states: list[Tensor] = []

    def keep_keys(rows: Rows) -> Tensor:
        keys.append(rows_at(rows, ends).input.float().cpu())
        return rows.output

    changes = (*edit.changes, Change(cell.site, cell.layer, keep_keys))
    for start in range(0, len(facts), BATCH_SIZE):
        batch = facts[start : start + BATCH_SIZE]
        prompts = [example.prompt for fact in batch for example in fact.examples]
        texts = [prompt.ids[: prompt.at(cell.position) + 1] for prompt in prompts]
        tree = PrefixTree(model)
        ends = [tree.add(ids, changes, top_layer + 1)[-1] for ids in texts]
        tree.run()
        states.append(tree.states("resid_post", top_layer, ends).float().cpu())

    def mean_by_fact(batches: list[Tensor]) -> Tensor:
        sizes = [len(fact.examples) for fact in facts]
        return torch.stack([own.mean(0) for own in torch.cat(batches).split(sizes)])

    return mean_by_fact(keys), mean_by_fact(states)
