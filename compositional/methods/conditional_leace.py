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
>>> eraser = conditional_leace(Moments.of(x, z, cells=positions))
>>> erased = x - eraser.change(x, positions, positions)
>>> erased[:, 0].abs().max().item() < 0.1  # Every token now looks unlabelled,
True
>>> (erased - x)[:, 1].abs().max().item() < 0.1  # and is still in its place.
True

That eraser looks up each token's position and word. Where the labels that are held fixed cannot be
looked up in a new text, `leace_given` makes one map that serves all of their classes.
"""

import torch

from compositional.methods.common.moments import Moments
from compositional.methods.leace import Projection, leace_projection, span, whitening


def conditional_leace(moments: Moments) -> Projection:
    """The eraser for one word class. The moments' cells are the positions."""
    eraser = leace_projection(moments)  # A
    inverse = torch.linalg.pinv(moments.sigma_zz, hermitian=True, rtol=1e-9)
    label_effects = inverse @ moments.sigma_xz.T  # B: [label, width]
    unlabelled_means = moments.x_means - moments.z_means @ label_effects
    return Projection(left=eraser.left, right=eraser.right, centres=unlabelled_means)


def leace_given(moments: Moments) -> Projection:
    """The least change that erases z̃, and leaves the mean of each cell where it is.

    The cells are the classes that are held fixed. After whitening, let U span the directions of z̃,
    and V those between the cells' means. LEACE takes out U · Uᵀx. This reads the amounts from the
    part of U that is at right angles to V, and so reads the same in every cell:

        r(x) = x − W⁺ U (U − V Vᵀ U)⁺ W (x − μ)

    With one cell, it is LEACE.
    """
    whiten, unwhiten = whitening(moments.sigma_xx)
    concept = span(whiten @ moments.sigma_xz)  # U
    fixed = span(whiten @ (moments.x_means - moments.x_mean).T)  # V
    reader = torch.linalg.pinv(concept - fixed @ (fixed.T @ concept), atol=1e-6)
    return Projection(left=unwhiten @ concept, right=reader @ whiten, centres=moments.x_mean[None])
