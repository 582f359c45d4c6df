"""Where an edit is made."""

from dataclasses import dataclass

Cell = tuple[str, str, int]  # A site, a position and a layer.


@dataclass(frozen=True)
class Layers:
    """Where to edit: at the description's last token, and at the prompt's for each site."""

    description: tuple[int, ...]
    attn_out: tuple[int, ...]
    mlp_out: tuple[int, ...]

    def at(self, site: str, position: str) -> tuple[int, ...]:
        return self.description if position == "description" else getattr(self, site)
