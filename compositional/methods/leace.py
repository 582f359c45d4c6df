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

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from concept_erasure import LeaceEraser
from torch import Tensor
from torch.nn import functional as F

from compositional.core import arguments
from compositional.errors import InputError
from compositional.methods.common.moments import Moments

# Added to each variance, as a share of their mean. A norm's output has one direction that holds
# only rounding error, which whitening would otherwise blow up into a feature.
VARIANCE_FLOOR = 1e-7
SMALLEST_SINGULAR_VALUE = 1e-8  # Of W Σxz. Any less is rounding error, and not the concept.
MAX_CLASSES = 1_000


@torch.no_grad()
def leace(x: Tensor, z: Tensor | Sequence[str]) -> LeaceEraser:
    """The eraser that takes from states `x` all that a linear probe could read of labels `z`.

        r(x) = x − W⁺ P W (x − μ)

    W whitens the states, and P projects onto the columns of W Σxz (Belrose et al. 2023). The shapes
    are `x: [token, width]` and `z: [token]` or `[token, label]`. It is fitted in float64. The
    erasure is exact, where the defaults of `concept-erasure` leave a rare or faint concept
    untouched.

    Floats are quantities. Integers and Booleans are classes, in each column on its own, and so is a
    list of strings. To erase a count as a quantity, pass `z.float()`.

    >>> import torch
    >>> z = torch.arange(300) % 3
    >>> x = torch.randn(300, 5).double() + 3 * torch.eye(5)[z]  # Each class shifts one feature.
    >>> erased = leace(x, z)(x)
    >>> torch.allclose(erased[0::3].mean(0), erased[1::3].mean(0))  # The classes now coincide.
    True
    """
    z = _numbered(z)
    _check(x, z)
    # In float32, rounding error would pass for one more direction of the concept.
    states = float64(x)
    quantities = _quantities(z.reshape(len(x), -1).to(states.device))
    found = leace_projection(Moments.of(states, quantities))
    return LeaceEraser(proj_left=found.left.to(x), proj_right=found.right.to(x), bias=x.mean(0))


def leace_projection(moments: Moments) -> "Projection":
    """The same, from the moments of the states and their labels."""
    whiten, unwhiten = whitening(moments.sigma_xx)  # W and W⁺
    basis = span(whiten @ moments.sigma_xz)  # P = basis · basisᵀ
    return Projection(left=unwhiten @ basis, right=basis.T @ whiten, centres=moments.x_mean[None])


def span(columns: Tensor) -> Tensor:
    """An orthonormal basis, [width, rank], of whitened directions, [width, column]."""
    basis, singular_values, _ = torch.linalg.svd(columns, full_matrices=False)
    return basis[:, singular_values > SMALLEST_SINGULAR_VALUE]


def float64(x: Tensor) -> Tensor:
    """Exact erasure needs it, and Apple's GPU lacks it."""
    return (x.cpu() if x.device.type == "mps" else x).double()


def whitening(sigma_xx: Tensor) -> tuple[Tensor, Tensor]:
    """W = Σxx^(−1/2), and its pseudo-inverse W⁺ = Σxx^(1/2). Both are [width, width]."""
    variances, axes = torch.linalg.eigh(sigma_xx)
    variances = variances + VARIANCE_FLOOR * variances.mean()
    nonzero = variances > variances.max() * len(variances) * torch.finfo(variances.dtype).eps
    whiten = (axes * torch.where(nonzero, variances.rsqrt(), 0.0)) @ axes.T
    unwhiten = (axes * torch.where(nonzero, variances.sqrt(), 0.0)) @ axes.T
    return whiten, unwhiten


@dataclass(frozen=True, eq=False, repr=False)
class Projection:
    """r(x) = x − left · right · (x − centre): the form that every eraser here has.

    In LEACE, left · right is W⁺ P W, and the one centre is μ.
    """

    left: Tensor  # [width, rank]
    right: Tensor  # [rank, width]
    centres: Tensor  # [position, width]. The last serves any later position.
    words: Tensor | None = None  # [vocabulary]: whether it changes that word. None is for all.

    def change(self, x: Tensor, tokens: Tensor, positions: Tensor) -> Tensor:
        """x − r(x), for `x: [token, width]`. `tokens` has each token's id."""
        return self.amounts(x, tokens, positions) @ self.left.T

    def amounts(self, x: Tensor, tokens: Tensor, positions: Tensor) -> Tensor:
        """How much of each of `left`'s directions it takes from each token: [token, rank]."""
        centres = self.centres @ self.right.T  # [position, rank]
        amounts = x @ self.right.T - centres[positions.clamp_max(len(centres) - 1)]
        return amounts if self.words is None else amounts * self.words[tokens, None]

    @property
    def rank(self) -> int:
        return int(self.left.any(0).sum())


def _numbered(z: Tensor | Sequence[str]) -> Tensor:
    """A number for each name of a class."""
    if isinstance(z, Tensor):
        return z
    names = arguments.listed("z", z, "names of classes, or a tensor")
    if not all(isinstance(name, str) for name in names):
        raise arguments.refusal("z", "a tensor, or a list of strings", z)
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    return torch.tensor([numbers[name] for name in names])


def _quantities(z: Tensor) -> Tensor:
    """z: [token, label] in float64, with an indicator for each class of a column of classes."""
    if z.is_floating_point():
        return z.double()
    indicators = []
    for column in z.long().T:
        classes, index = column.unique(return_inverse=True)
        if len(classes) > MAX_CLASSES:
            raise InputError(
                f"z has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. If its integers"
                " are a quantity, pass z.float()."
            )
        indicators.append(F.one_hot(index)[:, 1:])  # The others decide the first.
    return torch.cat(indicators, dim=1).double()


def _check(x: object, z: object) -> None:
    precise = (torch.float32, torch.float64)
    if not isinstance(x, Tensor) or x.dtype not in precise or x.dim() != 2 or len(x) < 2:
        raise arguments.refusal("x", "a float32 or float64 tensor, with a row for each token", x)
    if not isinstance(z, Tensor) or z.shape[:1] != x.shape[:1]:
        raise InputError(f"z must be a tensor with a row for each of x's {len(x)}.")
    if not (x.sum() + z.sum()).isfinite():
        raise InputError("x and z must hold only finite numbers.")
