"""Whitening, as in ROME and MEMIT: the second moment of the keys that an edit should leave alone.

The keys that a projection reads have much in common, so an edit along one key k fires on most
prompts. With C the mean of k kᵀ over other text, an edit along C⁻¹k fires on what is special to k.

    C = mean of k kᵀ, over the tokens of other prompts and of prose

A key that counts many times in C is all but out of the edit's reach. That is a soft form of
AlphaEdit's projection onto the null space of the keys to keep (Fang et al. 2025).

>>> from compositional import load
>>> from compositional.models.pretrained.encoding import Encoder
>>> model = load("HuggingFaceTB/SmolLM2-360M")
>>> encoder = Encoder(model)
>>> others = [encoder.typed("The capital of Peru is"), encoder.typed("The author of Emma is")]
>>> [moment] = moments(model, others, [("attn_out", "last", 1)]).values()
>>> moment.inverse(Weights()).shape
torch.Size([960, 960])
"""

import functools
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from compositional.core.memory import free_bytes
from compositional.core.progress import progress
from compositional.data.chains.prose import PROSE
from compositional.errors import InputError
from compositional.methods.common.layers import Cell
from compositional.models.pretrained.encoding import Prompt
from compositional.models.pretrained.model import Model
from compositional.models.pretrained.prefix_tree import Change, PrefixTree, Rows

BATCH_SIZE = 80
BUDGET = 1e9  # Bytes of moments at a time. Fixed, so that an edit is the same on every machine.


@dataclass(frozen=True, kw_only=True)
class Weights:
    """What counts in C beside the tokens themselves."""

    focus: float = 10.0  # The edited position of another prompt counts as this many more tokens.
    held: float = 10.0  # And that of a held prompt as this many.
    shrinkage: float = 0.1  # Of the median variance, for directions that so few tokens do not show.


@dataclass(frozen=True, eq=False, repr=False)
class Moment:
    """One cell's keys. They stay on the CPU, since `total` is as large as a layer of the model."""

    total: Tensor  # The sum of k kᵀ over all the tokens.
    tokens: int
    focus: Tensor  # The other prompts' keys at the edited position, as rows.

    def inverse(self, weights: Weights, held: Tensor | None = None) -> Tensor:
        """C⁻¹, scaled so that kᵀC⁻¹k is about 1. `held` has more keys to spare, as rows."""
        c = torch.addmm(self.total, self.focus.T, self.focus, alpha=weights.focus)
        if held is not None:
            c.addmm_(held.T, held, alpha=weights.held)
        variances = c.diagonal()
        # The second term keeps the matrix invertible in fp32 beside a few enormous features.
        variances += weights.shrinkage * variances.median() + 1e-5 * variances + 1e-9
        c = torch.linalg.cholesky(c)
        return torch.cholesky_inverse(c).mul_(self.tokens / len(c))


@dataclass(frozen=True, eq=False, repr=False)
class Whitening:
    """The prompts that edits should spare, and the cells that they will ask for, in order.

    It holds as many moments as fit the budget. So a small model's are computed in one pass, and
    are shared by its edits, and a large model's are computed a few layers at a time.
    """

    prompts: Sequence[Prompt] = ()
    cells: Sequence[Cell] = ()

    def moments(self, model: Model, cells: Sequence[Cell]) -> dict[Cell, Moment]:
        """`cells` is one of `groups`. Those that come next are computed with it, if they fit."""
        if not self._kept.keys() >= set(cells):
            self._kept.clear()
            later = self.cells[self.cells.index(cells[-1]) :] if cells[-1] in self.cells else ()
            [due, *_] = groups(model, list(dict.fromkeys([*cells, *later])))
            start = time.process_time()
            self._kept.update(moments(model, self.prompts, due))
            self.seconds.append(time.process_time() - start)
        return {cell: self._kept[cell] for cell in cells}

    @functools.cached_property
    def seconds(self) -> list[float]:
        """The processor time of each pass so far."""
        return []

    @functools.cached_property
    def _kept(self) -> dict[Cell, Moment]:
        return {}


def groups(model: Model, cells: Sequence[Cell]) -> list[list[Cell]]:
    """The cells in order, in runs whose moments fit the budget. One alone may pass it."""
    found: list[list[Cell]] = []
    for cell in cells:
        if found and _bytes(model, [*found[-1], cell]) <= BUDGET:
            found[-1].append(cell)
        else:
            found.append([cell])
    return found


def moments(model: Model, prompts: Sequence[Prompt], cells: Sequence[Cell]) -> dict[Cell, Moment]:
    """Each cell's moment, from the prompts and from prose."""
    # Each moment will have an inverse beside it, and one at a time a factor.
    needed = 2 * _bytes(model, cells) + _bytes(model, cells[:1])
    if needed > (free := free_bytes(torch.device("cpu"))):
        raise InputError(
            f"Editing {model.name} needs {needed / 1e9:.1f} GB more of the CPU's memory, and"
            f" {free / 1e9:.1f} GB is free."
        )
    totals: dict[Cell, Tensor] = {}
    focus: dict[Cell, list[Tensor]] = defaultdict(list)
    tokens = 0
    depth = max(layer for *_, layer in cells) + 1
    prose = [model.tokenizer(text)["input_ids"] for text in PROSE["fit"]]

    def gather(cell: Cell, rows: Rows) -> Tensor:
        nodes = [path[prompt.at(cell[1])] for prompt, path in placed]
        focus[cell].append(rows.input[torch.isin(rows.nodes, rows.nodes.new_tensor(nodes))].cpu())
        totals[cell] = (rows.input.T @ rows.input).cpu().add_(totals.get(cell, 0))
        return rows.output

    changes = tuple(Change(c[0], c[2], functools.partial(gather, c)) for c in cells)
    ordered = sorted(set(prompts), key=lambda prompt: prompt.ids)
    batches: list[tuple[list[Prompt], list]] = [
        (ordered[at : at + BATCH_SIZE], []) for at in range(0, len(ordered), BATCH_SIZE)
    ]
    for some, texts in progress([*batches, ([], prose[::2]), ([], prose[1::2])], "whitening"):
        forest = PrefixTree(model)
        placed = [(prompt, forest.add(prompt.ids, changes, depth)) for prompt in some]
        paths = [path for _, path in placed] + [forest.add(ids, changes, depth) for ids in texts]
        tokens += len({node for path in paths for node in path})
        forest.run()
    return {cell: Moment(totals[cell], tokens, torch.cat(focus[cell])) for cell in cells}


def keys(model: Model, prompts: Sequence[Prompt], cells: Sequence[Cell]) -> dict[Cell, Tensor]:
    """The unedited model's keys for the prompts, as rows. The cells share one position."""
    found: dict[Cell, list[Tensor]] = defaultdict(list)
    depth = max(layer for *_, layer in cells) + 1

    def gather(cell: Cell, rows: Rows) -> Tensor:
        found[cell].append(rows.input[torch.isin(rows.nodes, rows.nodes.new_tensor(ends))].cpu())
        return rows.output

    changes = tuple(Change(c[0], c[2], functools.partial(gather, c)) for c in cells)
    texts = sorted({prompt.ids[: prompt.at(cells[0][1]) + 1] for prompt in prompts})
    for start in range(0, len(texts), BATCH_SIZE):
        forest = PrefixTree(model)
        ends = [forest.add(ids, changes, depth)[-1] for ids in texts[start : start + BATCH_SIZE]]
        forest.run()
    return {cell: torch.cat(parts) for cell, parts in found.items()}


def _bytes(model: Model, cells: Sequence[Cell]) -> int:
    return sum(4 * model.shape(site, layer)[1] ** 2 for site, _, layer in cells)
