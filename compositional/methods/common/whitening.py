"""Whitening, as in ROME and MEMIT: the second moment of the keys that an edit should preserve.

The keys that a projection reads have much in common, so an edit along one key k fires on most
prompts. With C the mean of k kᵀ over other text, an edit along C⁻¹k fires on what is special to k.

    C = mean of k kᵀ, over the tokens of other prompts and of prose

A key that counts many times in C is all but out of the edit's reach. That is a soft form of
AlphaEdit's projection onto the null space of the keys to preserve (Fang et al. 2025).

>>> from compositional import load
>>> from compositional.models.pretrained.encoding import Encoder
>>> model = load("HuggingFaceTB/SmolLM2-360M")
>>> encoder = Encoder(model)
>>> others = [encoder.typed("The capital of Peru is"), encoder.typed("The author of Emma is")]
>>> cell = Cell("attn_out", "last", layer=1)
>>> second_moments(model, others, [cell])[cell].inverse().shape
torch.Size([960, 960])
"""

import functools
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from compositional.core.hardware import free_bytes
from compositional.core.progress import progress
from compositional.data.chains.model_written import PROSE
from compositional.errors import InputError
from compositional.methods.common.layers import Cell, rows_at
from compositional.models.pretrained.encoding import Prompt
from compositional.models.pretrained.model import Model
from compositional.models.pretrained.prefix_tree import Change, PrefixTree, Rows

POSITION_WEIGHT = 10.0  # In C, another prompt's key at the edited position counts this much more.
PRESERVED_WEIGHT = 10.0  # And a key that is given to be preserved counts this much.
SHRINKAGE = 0.1  # Of the median variance, for the directions that so few tokens do not show.

BATCH_SIZE = 80
BUDGET = 1e9  # Bytes of moments at a time. Fixed, so that an edit is the same on every machine.


@dataclass(frozen=True, eq=False, repr=False)
class SecondMoment:
    """Of one cell's keys. It stays on the CPU, since it is as large as a layer of the model."""

    total: Tensor  # [inputs, inputs]: the sum of k kᵀ over all the tokens.
    tokens: int
    at_position: Tensor  # [prompt, inputs]: the keys at the edited position.

    def inverse(self, preserved: Tensor | None = None) -> Tensor:
        """C⁻¹, scaled so that kᵀC⁻¹k is about 1. `preserved` has more keys: [key, inputs]."""
        c = torch.addmm(self.total, self.at_position.T, self.at_position, alpha=POSITION_WEIGHT)
        if preserved is not None:
            c.addmm_(preserved.T, preserved, alpha=PRESERVED_WEIGHT)
        variances = c.diagonal()  # A view, so this changes C.
        # The second term keeps the matrix invertible in fp32 beside a few enormous features.
        variances += SHRINKAGE * variances.median() + 1e-5 * variances + 1e-9
        factor = torch.linalg.cholesky(c)
        del c, variances  # Each such matrix may take gigabytes.
        return torch.cholesky_inverse(factor).mul_(self.tokens / len(factor))


class Whitening:
    """The prompts that edits should preserve, and the cells that they will ask for, in order.

    It holds as many moments as fit the budget. So a small model's are computed in one pass, and
    are shared by its edits, and a large model's are computed a few layers at a time.
    """

    def __init__(self, prompts: Sequence[Prompt] = (), cells: Sequence[Cell] = ()) -> None:
        self.prompts = prompts
        self.cells = cells
        self.seconds = 0.0  # Of processor time, so far.
        self._moments: dict[Cell, SecondMoment] = {}

    def moments(self, model: Model, cells: Sequence[Cell]) -> dict[Cell, SecondMoment]:
        """`cells` is one of `memory_groups`. Later cells are computed with it, if they fit."""
        if any(cell not in self._moments for cell in cells):
            self._moments.clear()
            later = self.cells[self.cells.index(cells[-1]) :] if cells[-1] in self.cells else ()
            wanted = list(dict.fromkeys([*cells, *later]))
            start = time.process_time()
            self._moments = second_moments(model, self.prompts, memory_groups(model, wanted)[0])
            self.seconds += time.process_time() - start
        return {cell: self._moments[cell] for cell in cells}


def memory_groups(model: Model, cells: Sequence[Cell]) -> list[list[Cell]]:
    """The cells in order, in groups whose moments fit the budget. One alone may pass it."""
    groups: list[list[Cell]] = []
    for cell in cells:
        if groups and _bytes(model, [*groups[-1], cell]) <= BUDGET:
            groups[-1].append(cell)
        else:
            groups.append([cell])
    return groups


def second_moments(
    model: Model, prompts: Sequence[Prompt], cells: Sequence[Cell]
) -> dict[Cell, SecondMoment]:
    """Each cell's moment, from the prompts and from prose."""
    _check_memory(model, cells)
    totals: dict[Cell, Tensor] = {}
    at_position: dict[Cell, list[Tensor]] = defaultdict(list)
    depth = max(cell.layer for cell in cells) + 1

    def run(batch: Sequence[Prompt], passages: Sequence[Sequence[int]]) -> int:
        """Add one pass's keys to the sums, and count its tokens."""

        def add_keys(cell: Cell, rows: Rows) -> Tensor:
            nodes = {path[prompt.at(cell.position)] for prompt, path in prompt_paths.items()}
            at_position[cell].append(rows_at(rows, sorted(nodes)).input.cpu())
            keys = rows.input
            totals[cell] = (keys.T @ keys).cpu().add_(totals.get(cell, 0))
            return rows.output

        changes = tuple(Change(c.site, c.layer, functools.partial(add_keys, c)) for c in cells)
        tree = PrefixTree(model)
        prompt_paths = {prompt: tree.add(prompt.ids, changes, depth) for prompt in batch}
        prose_paths = [tree.add(ids, changes, depth) for ids in passages]
        tree.run()
        return len({node for path in [*prompt_paths.values(), *prose_paths] for node in path})

    ordered = sorted(set(prompts), key=lambda prompt: prompt.ids)
    prose = [model.tokenizer(text)["input_ids"] for text in PROSE["fit"]]
    passes: list[tuple[Sequence[Prompt], Sequence[Sequence[int]]]] = [
        (ordered[start : start + BATCH_SIZE], []) for start in range(0, len(ordered), BATCH_SIZE)
    ]
    passes += [([], prose[::2]), ([], prose[1::2])]
    tokens = 0
    for batch, passages in progress(passes, "whitening"):
        tokens += run(batch, passages)
    return {
        cell: SecondMoment(totals[cell], tokens, torch.cat(at_position[cell])) for cell in cells
    }


def keys_at(model: Model, prompts: Sequence[Prompt], cells: Sequence[Cell]) -> dict[Cell, Tensor]:
    """The unedited model's distinct keys for the prompts: [key, inputs].

    The cells share one position. With no prompts, the result is empty.
    """
    keys: dict[Cell, list[Tensor]] = defaultdict(list)
    position = cells[0].position
    depth = max(cell.layer for cell in cells) + 1

    def keep_keys(cell: Cell, rows: Rows) -> Tensor:
        keys[cell].append(rows_at(rows, sorted(ends)).input.cpu())
        return rows.output

    changes = tuple(Change(c.site, c.layer, functools.partial(keep_keys, c)) for c in cells)
    texts = sorted({prompt.ids[: prompt.at(position) + 1] for prompt in prompts})
    for start in range(0, len(texts), BATCH_SIZE):
        tree = PrefixTree(model)
        ends = [tree.add(ids, changes, depth)[-1] for ids in texts[start : start + BATCH_SIZE]]
        tree.run()
    return {cell: torch.cat(parts) for cell, parts in keys.items()}


def _check_memory(model: Model, cells: Sequence[Cell]) -> None:
    # Each moment will have an inverse beside it, and one at a time a Cholesky factor.
    needed = 2 * _bytes(model, cells) + _bytes(model, cells[:1])
    free = free_bytes(torch.device("cpu"))
    if needed > free:
        raise InputError(
            f"Editing {model.name} needs {needed / 1e9:.1f} GB more of the CPU's memory, and"
            f" {free / 1e9:.1f} GB is free."
        )


def _bytes(model: Model, cells: Sequence[Cell]) -> int:
    """Of their moments, in fp32."""
    widths = [model.shape(cell.site, cell.layer)[1] for cell in cells]
    return sum(4 * width**2 for width in widths)
