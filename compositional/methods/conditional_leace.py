"""Conditional erasure: LEACE for what labels say beyond a token's position and word class.

Syntactic labels go with both, and so plain LEACE takes both. This differs from it in three ways.

1. Each word class has its own eraser. A class whose labels never vary is left alone.
2. States and labels are both measured from the mean of their position: x̃ = x − x̄ and z̃ = z − z̄.
   So the eraser reads nothing of where a token is.
3. A state moves to where it would be *with no label*, and not to the mean:

       r(x) = x − A (x − x̄ + B z̄)

   A is LEACE's projection for x̃ and z̃, and B regresses x̃ on z̃. So a sentence that lacks the
   structure hardly moves.

Afterwards, among the tokens of one class, the states have no covariance with z̃.

>>> generator = torch.Generator().manual_seed(0)
>>> positions = torch.arange(900) % 3
>>> z = (torch.rand(900, generator=generator) < 0.1 + 0.3 * positions).double()[:, None]
>>> x = torch.cat([z, positions[:, None]], 1) + 0.01 * torch.randn(900, 2, generator=generator)
>>> erased = x - conditional(x, z, positions).change(x, positions, positions)
>>> erased[:, 0].abs().max().item() < 0.1  # Every token now looks unlabelled,
True
>>> (erased - x)[:, 1].abs().max().item() < 0.1  # and is still in its place.
True
"""

import torch
from torch import Tensor

from compositional.methods.leace import Projection, leace


def conditional(x: Tensor, z: Tensor, positions: Tensor) -> Projection:
    """The eraser for the tokens of one word class. Each argument has a row for each."""
    x_means, z_means = by_position(x, positions), by_position(z, positions)
    x, z = x - x_means[positions], z - z_means[positions]
    eraser = leace(x, z[:, z.any(0)])
    effects = torch.linalg.pinv(z.T @ z, hermitian=True, rtol=1e-9) @ (z.T @ x)
    return Projection(eraser.proj_left, eraser.proj_right, x_means - z_means @ effects)


def by_position(values: Tensor, positions: Tensor) -> Tensor:
    """The mean at each position, and at one more. Where there is no token, that of all of them."""
    counts = positions.bincount(minlength=int(positions.max()) + 2)[:, None]
    sums = values.new_zeros(len(counts), values.shape[1]).index_add_(0, positions, values)
    return torch.where(counts > 0, sums / counts, values.mean(0))
