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
>>> erased = x - conditional_leace(x, z, positions).change(x, positions, positions)
>>> erased[:, 0].abs().max().item() < 0.1  # Every token now looks unlabelled,
True
>>> (erased - x)[:, 1].abs().max().item() < 0.1  # and is still in its place.
True
"""

import torch
from torch import Tensor

from compositional.methods.leace import Projection, leace


def conditional_leace(x: Tensor, z: Tensor, positions: Tensor) -> Projection:
    """The eraser for one word class. x: [token, width], z: [token, label], positions: [token]."""
    x_means = mean_by_position(x, positions)  # x̄
    z_means = mean_by_position(z, positions)  # z̄
    x_centred = x - x_means[positions]  # x̃
    z_centred = z - z_means[positions]  # z̃
    varying = z_centred.any(0)
    eraser = leace(x_centred, z_centred[:, varying])  # A
    inverse = torch.linalg.pinv(z_centred.T @ z_centred, hermitian=True, rtol=1e-9)
    label_effects = inverse @ (z_centred.T @ x_centred)  # B: [label, width]
    unlabelled_means = x_means - z_means @ label_effects
    return Projection(left=eraser.proj_left, right=eraser.proj_right, centres=unlabelled_means)


def mean_by_position(values: Tensor, positions: Tensor) -> Tensor:
    """From [token, column] to [position, column], with one position more than any token has.

    A position that has no token gets the mean of all tokens.
    """
    counts = positions.bincount(minlength=int(positions.max()) + 2)[:, None]
    sums = values.new_zeros(len(counts), values.shape[1]).index_add_(0, positions, values)
    return torch.where(counts > 0, sums / counts, values.mean(0))
