"""Whitening, as in ROME and MEMIT: the second moment of the keys that an edit should leave alone.

The keys that a projection reads have much in common, so an edit along one key k fires on most
prompts. With C the mean of k kᵀ over other text, an edit along C⁻¹k fires on what is special to k.

    C = mean of k kᵀ, over the tokens of other prompts and of prose

>>> from compositional import load
>>> from compositional.twohop.model.encoding import Encoder
>>> model = load("HuggingFaceTB/SmolLM2-360M")
>>> encoder = Encoder(model)
>>> others = [encoder.typed("The capital of Peru is"), encoder.typed("The author of Emma is")]
>>> inverses = inverse_moments(model, others, [("attn_out", "last", 1)])
>>> inverses["attn_out", "last", 1].shape
torch.Size([960, 960])
"""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from compositional.core.memory import free_bytes
from compositional.core.progress import progress
from compositional.errors import InputError
from compositional.twohop.data.prose import PROSE
from compositional.twohop.editing.layers import Cell
from compositional.twohop.model.encoding import Prompt
from compositional.twohop.model.forest import Change, Forest, Rows
from compositional.twohop.model.pretrained import Model

FOCUS = 10.0  # The edited position of another prompt counts as this many more tokens.
SHRINKAGE = 0.1  # Of the median variance, for the directions that so few tokens do not show.
BATCH_SIZE = 80


def inverse_moments(
    model: Model, prompts: Sequence[Prompt], cells: Sequence[Cell]
) -> dict[Cell, Tensor]:
    """C⁻¹ for each cell, from the prompts and from prose, scaled so that kᵀC⁻¹k is about 1.

    They are kept on the CPU, since each is as large as a layer of the model.
    """
    needed = sum(4 * max(model.projection(s, at).weight.shape) ** 2 for s, _, at in cells)
    if needed > (free := free_bytes(torch.device("cpu"))):
        raise InputError(
            f"Editing {model.name} needs {needed / 1e9:.1f} GB more of the CPU's memory, and"
            f" {free / 1e9:.1f} GB is free."
        )
    moments: dict[Cell, Tensor] = {}
    tokens = 0
    depth = max(layer for *_, layer in cells) + 1
    prose = [model.tokenizer(text)["input_ids"] for text in PROSE["fit"]]

    def gather(cell: Cell, rows: Rows) -> Tensor:
        nodes = [path[prompt.at(cell[1])] for prompt, path in placed]
        focus = torch.isin(rows.nodes, rows.nodes.new_tensor(nodes))
        keys = rows.input * (1 + FOCUS * focus[:, None]).sqrt()
        moments[cell] = (keys.T @ keys).cpu().add_(moments.get(cell, 0))
        return rows.output

    changes = tuple(Change(c[0], c[2], functools.partial(gather, c)) for c in cells)
    ordered = sorted(set(prompts), key=lambda prompt: prompt.ids)
    batches: list[tuple[list[Prompt], list]] = [
        (ordered[at : at + BATCH_SIZE], []) for at in range(0, len(ordered), BATCH_SIZE)
    ]
    for some, texts in progress([*batches, ([], prose[::2]), ([], prose[1::2])], "whitening"):
        forest = Forest(model)
        placed = [(prompt, forest.add(prompt.ids, changes, depth)) for prompt in some]
        paths = [path for _, path in placed] + [forest.add(ids, changes, depth) for ids in texts]
        tokens += len({node for path in paths for node in path})
        forest.run()
    for cell, moment in moments.items():
        variances = moment.diagonal()
        # The second term keeps the matrix invertible in fp32 beside a few enormous features.
        variances += SHRINKAGE * variances.median() + 1e-5 * variances + 1e-9
        moments[cell] = torch.cholesky_inverse(torch.linalg.cholesky(moment)) * tokens / len(moment)
    return moments
