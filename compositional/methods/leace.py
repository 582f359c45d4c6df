"""LEACE (Belrose et al. 2023): the least change to states that hides labels from a linear probe.

No linear classifier can read labels z from states x better than a constant does, exactly when their
cross-covariance Σxz is zero. LEACE is the affine map that makes it zero and moves x the least:

    r(x) = x − W⁺ P W (x − μ)

W = Σxx^(−1/2) whitens the states, and P projects onto the columns of W Σxz.

>>> x = torch.randn(200, 5, generator=torch.Generator().manual_seed(0)).double()
>>> z = (x[:, :1] > 0).double()
>>> ((z - z.mean()).T @ leace(x, z)(x)).abs().max().item() < 1e-6
True
"""

from dataclasses import dataclass

import torch
from concept_erasure import LeaceEraser, LeaceFitter
from torch import Tensor

from compositional.core import arguments
from compositional.errors import InputError

_EXACT_ENOUGH = (torch.float32, torch.float64)
FLOOR = 1e-7  # Added to each variance, as a share of their mean.


@dataclass(frozen=True, eq=False, repr=False)
class Projection:
    """r(x) = x − left · right · (x − centre), for the tokens of some words."""

    left: Tensor  # [width, rank]
    right: Tensor  # [rank, width]
    centres: Tensor  # A row for each position. The last serves any later one.
    words: Tensor | None = None  # A flag for each id of the vocabulary. None is for all.

    def change(self, x: Tensor, tokens: Tensor, positions: Tensor) -> Tensor:
        """x − r(x)."""
        rests = self.centres @ self.right.T
        amounts = x @ self.right.T - rests[positions.clamp_max(len(rests) - 1)]
        if self.words is not None:
            amounts = amounts * self.words[tokens, None]
        return amounts @ self.left.T

    @property
    def rank(self) -> int:
        return int(self.left.any(0).sum())


def leace(x: Tensor, z: Tensor) -> LeaceEraser:
    """The eraser that takes from states `x` all that a linear probe could read of labels `z`.

        r(x) = x − W⁺ P W (x − μ)

    W whitens the states, and P projects onto the columns of W Σxz (Belrose et al. 2023). Both
    arguments have a row for each token, and `x` should be in float64. The erasure is exact, where
    the defaults of `concept-erasure` leave a rare or faint concept untouched.

    >>> import torch
    >>> z = (torch.arange(200) % 2).double()[:, None]
    >>> x = torch.randn(200, 5).double() + 3 * z  # The label shifts every feature.
    >>> erased = leace(x, z)(x)
    >>> torch.allclose(erased[0::2].mean(0), erased[1::2].mean(0))  # The classes now coincide.
    True
    """
    if not isinstance(x, Tensor) or x.dim() != 2 or x.dtype not in _EXACT_ENOUGH or len(x) < 2:
        raise arguments.refusal("x", "a float32 or float64 tensor, with a row for each token", x)
    if not isinstance(z, Tensor) or z.shape[:1] != x.shape[:1]:
        raise InputError(f"z must be a tensor with a row for each of x's {len(x)}.")
    if not (x.sum() + z.sum()).isfinite():
        raise InputError("x and z must hold only finite numbers.")
    fitter = LeaceFitter.fit(x, z, svd_tol=1e-8, shrinkage=False, constrain_cov_trace=False)
    # A norm's output has one direction that holds only rounding error, which whitening would
    # blow up into a feature. This floor prevents that, and the erasure stays exact.
    variances = fitter.sigma_xx_.diagonal()
    variances += FLOOR * variances.mean()
    return fitter.eraser
