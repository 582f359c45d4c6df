"""A control for an eraser: as many directions, and as much variance, with nothing of the concept.

An eraser for shuffled labels has the rank of the true one, but removes far less variance, since its
directions are as narrow as any. So they are turned towards the states' widest axes, until they
remove as much. They are kept at right angles to the true concept, which therefore stays readable:

    U = orthonormal(Λ^t U₀), with t such that trace(Uᵀ Λ U) = the variance to remove

Λ has the variance along each axis, and U₀ the shuffled labels' directions, after whitening.

>>> generator = torch.Generator().manual_seed(0)
>>> x = torch.randn(500, 6, generator=generator).double() * torch.arange(1, 7)
>>> z = x[:, :1]
>>> control = matched_control(Moments.of(x, torch.cat([z.flip(0), z], 1)), rank=1, variance=20.0)
>>> places = torch.zeros(500, dtype=torch.long)
>>> round(control.change(x, places, places).square().sum(1).mean().item(), 2)
20.0
"""

import torch
from scipy.optimize import brentq
from torch import Tensor

from compositional.methods.common.moments import Moments
from compositional.methods.leace import VARIANCE_FLOOR, Projection

NARROWEST, WIDEST = -1.0, 8.0  # The range of t.


def matched_control(moments: Moments, *, rank: int, variance: float) -> Projection:
    """The moments' labels are the shuffled ones, and then as many true ones."""
    shuffled, true = moments.sigma_xz.chunk(2, dim=1)
    # `variance` is a mean over the tokens, and so these are too.
    variances, axes = torch.linalg.eigh(moments.sigma_xx * (1 - 1 / moments.count))
    variances = variances.clamp_min(0) + VARIANCE_FLOOR * variances.mean()  # Λ
    whiten = axes / variances.sqrt()
    unwhiten = axes * variances.sqrt()
    start = torch.linalg.svd(whiten.T @ shuffled).U[:, :rank]  # U₀
    concept, sizes, _ = torch.linalg.svd(whiten.T @ true, full_matrices=False)
    concept = concept[:, sizes > 1e-6 * sizes[0]]
    concept = concept[:, : len(axes) - rank]  # It must leave room for the control.

    def directions(t: float) -> Tensor:
        """U. The concept comes first in the QR decomposition, so U is at right angles to it."""
        turned = start * (variances / variances.max())[:, None] ** t
        orthonormal = torch.linalg.qr(torch.cat([concept, turned], 1)).Q
        return orthonormal[:, concept.shape[1] :]

    def excess(t: float) -> float:
        removed = variances @ directions(t).square().sum(1)  # trace(Uᵀ Λ U)
        return float(removed) - variance

    if excess(NARROWEST) > 0:
        t = NARROWEST
    elif excess(WIDEST) < 0:
        t = WIDEST
    else:
        t = brentq(excess, NARROWEST, WIDEST)
    basis = directions(t)
    return Projection(left=unwhiten @ basis, right=(whiten @ basis).T, centres=moments.x_means)
