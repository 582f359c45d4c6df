"""A control for an eraser: as many directions, and as much variance, with nothing of the concept.

An eraser for shuffled labels has the rank of the true one, but removes far less variance, since its
directions are as narrow as any. So they are turned towards the states' widest axes, until they
remove as much. They are kept at right angles to the true concept, which therefore stays readable:

    U = orthonormal(Λ^t U₀), with t such that trace(Uᵀ Λ U) = the variance to remove

Λ has the variance along each axis, and U₀ the shuffled labels' directions, after whitening.

>>> generator = torch.Generator().manual_seed(0)
>>> x = torch.randn(500, 6, generator=generator).double() * torch.arange(1, 7)
>>> x = x - x.mean(0)
>>> left, right = matched(x, x[:, :1].flip(0), x[:, :1], rank=1, variance=20.0)
>>> round((x @ right.T @ left.T).square().sum(1).mean().item(), 2)
20.0
"""

import torch
from scipy.optimize import brentq
from torch import Tensor

from compositional.methods.leace import FLOOR

TURNS = (-1.0, 8.0)  # From the narrowest axes to the widest.


def matched(
    x: Tensor, shuffled: Tensor, true: Tensor, rank: int, variance: float
) -> tuple[Tensor, Tensor]:
    """A projection's `left` and `right`. The states `x` are centred, and labels have their rows."""
    variances, axes = torch.linalg.eigh(x.T @ x / len(x))
    variances = variances.clamp_min(0) + FLOOR * variances.mean()
    whiten = axes / variances.sqrt()
    start = torch.linalg.svd(whiten.T @ (x.T @ shuffled))[0][:, :rank]
    spared, sizes, _ = torch.linalg.svd(whiten.T @ (x.T @ true), full_matrices=False)
    spared = spared[:, sizes > 1e-6 * sizes[0]][:, : x.shape[1] - rank]

    def turned(power: float) -> Tensor:
        directions = start * (variances / variances.max())[:, None] ** power
        return torch.linalg.qr(torch.cat([spared, directions], 1))[0][:, spared.shape[1] :]

    def excess(power: float) -> float:
        return float(variances @ turned(power).square().sum(1)) - variance

    least, most = TURNS
    power = least if excess(least) > 0 else most if excess(most) < 0 else brentq(excess, *TURNS)
    return axes * variances.sqrt() @ turned(power), (whiten @ turned(power)).T
