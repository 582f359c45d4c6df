"""The update that MEMIT and CREME+ make to one projection (Meng et al. 2023).

With the keys K and the changes D that they need as rows, and C from `whitening`, it is the ΔW that
best gives each key its change and moves the keys of C least:

    ΔW = Dᵀ (K C⁻¹ Kᵀ + λI)⁻¹ K C⁻¹

With one key, C = I and λ = 0, this is CREME's formula.

>>> keys = torch.tensor([[1.0, 1.0, 0.0], [1.0, 0.0, 1.0]])
>>> a = Ridge(torch.eye(3)).solve(keys, ridge=torch.zeros(2))
>>> torch.allclose(a @ keys.T, torch.eye(2), atol=1e-6)  # Each key gets its own change alone.
True
"""

from dataclasses import dataclass, field

import torch
from torch import Tensor


@dataclass(eq=False)
class Ridge:
    """Solves for one batch of keys after another. Each spares the keys of those before it."""

    inverse: Tensor  # C⁻¹, which is never changed.
    _solves: list[tuple[Tensor, Tensor]] = field(default_factory=list)

    def solve(self, keys: Tensor, ridge: Tensor, sees: Tensor | float = 1.0) -> Tensor:
        """The A of ΔW = Dᵀ A. `ridge` has each key's λ.

        For an ablation, `sees` has a 0 for each two keys that are solved as if apart.
        """
        white = keys @ self.inverse  # K C⁻¹
        for earlier, a in self._solves:  # Woodbury's identity adds their keys to C.
            white -= keys @ earlier.T @ a
        a = torch.linalg.solve(white @ keys.T * sees + ridge.diag(), white)
        self._solves.append((white, a))
        return a
