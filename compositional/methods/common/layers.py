"""Where an edit is made: its layers, and the tokens that it reads there."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from compositional.models.pretrained.prefix_tree import Rows


class Cell(NamedTuple):
    """One projection, at one token of each prompt."""

    site: str  # "attn_out" or "mlp_out"
    position: str  # "description" or "last"
    layer: int


@dataclass(frozen=True)
class Layers:
    """Where to edit: at the description's last token, and at the prompt's for each site."""

    description: tuple[int, ...]
    attn_out: tuple[int, ...]
    mlp_out: tuple[int, ...]

    def at(self, site: str, position: str) -> tuple[int, ...]:
        if position == "description":
            return self.description
        return self.attn_out if site == "attn_out" else self.mlp_out


def rows_at(rows: Rows, nodes: Sequence[int]) -> Rows:
    """A projection's inputs and outputs at these nodes of a prefix tree, in their order."""
    index = torch.searchsorted(rows.nodes, rows.nodes.new_tensor(nodes))
    return Rows(rows.nodes[index], rows.input[index], rows.output[index])
