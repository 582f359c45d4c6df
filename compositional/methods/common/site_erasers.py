"""The loop of concept scrubbing, for any model whose states can be taken a site at a time.

    for each site s in turn:
        x ← the model's layers, up to s
        r_s ← an eraser for x and the labels z
        x ← r_s(x)

A model supplies `States`. The loop sees them one batch at a time, and keeps only their moments.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from compositional.methods.common.moments import Moments
from compositional.methods.leace import Projection, float64


class Batch(NamedTuple):
    """Some tokens at one site."""

    number: int  # Its place among the batches, which is the same at every site.
    x: Tensor  # [token, width]
    tokens: Tensor  # [token]: their ids.
    positions: Tensor  # [token]


class States(Protocol):
    """Texts on their way through a model."""

    def advance(self, site: int) -> Iterable[Batch]:
        """Run the model on, as far as this site, and give the states there."""

    def rewrite(self, new_states: Callable[[Batch], Tensor]) -> None:
        """Replace each batch's states, at the site that was last reached."""


class Labels(NamedTuple):
    """Those of the tokens that a batch has in one group."""

    rows: Tensor | slice
    z: Tensor  # [row, label], in float64.
    cells: Tensor  # [row]: the cell from whose mean each is measured.


class Group(NamedTuple):
    """The tokens that share a projection: all that have a label, or those of one word class."""

    labels: Callable[[int], Labels]  # By the batch's number.
    cells: int = 1
    words: Tensor | None = None  # [vocabulary]: whether it changes that word. None is for all.


# From the site's place in the order, the group's, and the group's moments there.
Fit = Callable[[int, int, Moments], Projection]


@dataclass(frozen=True, eq=False, repr=False)
class SiteEraser:
    """r_s, and what it did to the states that it was fitted on."""

    projections: list[Projection]  # One for each group.
    mean_squared_changes: list[float]  # How far each projection moved its tokens.
    residual: float  # The share of the cross-covariance that is left.
    variance_removed: float  # As a share.

    def __call__(self, x: Tensor, tokens: Tensor, positions: Tensor) -> Tensor:
        """r_s(x), for x: [token, width]."""
        return erased(self.projections, x, tokens, positions)

    @property
    def rank(self) -> int:
        return sum(projection.rank for projection in self.projections)


def erased(projections: Sequence[Projection], x: Tensor, tokens: Tensor, at: Tensor) -> Tensor:
    """The states, [token, width], after the projections. `at` has each token's position."""
    before = float64(x)
    tokens, at = tokens.to(before.device), at.to(before.device)
    amounts = torch.cat([each.amounts(before, tokens, at) for each in projections], dim=1)
    left = torch.cat([each.left for each in projections], dim=1)
    return torch.addmm(before, amounts, left.T, alpha=-1).to(x.dtype).to(x.device)


def scrub(
    states: States, sites: Iterable[int], groups: Sequence[Group], fit: Fit
) -> Iterator[SiteEraser]:
    """Fit each site's eraser on what the sites before it, already scrubbed, send on."""
    for order, site in enumerate(sites):
        moments = [Moments(group.cells) for group in groups]
        for batch in states.advance(site):
            x = float64(batch.x)
            for group, own in zip(groups, moments, strict=True):
                rows, z, cells = group.labels(batch.number)
                own.add(x[rows], z, cells)
        projections = [
            replace(fit(order, number, own), words=group.words)
            for number, (group, own) in enumerate(zip(groups, moments, strict=True))
        ]
        erasing = _Erasing(projections, groups, moments)
        states.rewrite(erasing)
        yield erasing.eraser()


class _Erasing:
    """Erases batches, and measures what that did. It sees what the model gets, after rounding."""

    def __init__(
        self, projections: list[Projection], groups: Sequence[Group], moments: list[Moments]
    ) -> None:
        self.projections, self.groups, self.moments = projections, groups, moments
        self.z_means = [own.z_means for own in moments]
        self.scatter_before = torch.stack([(own.count - 1) * own.sigma_xz for own in moments]).sum(
            0
        )
        self.scatter_after = torch.zeros_like(self.scatter_before)  # Σ r(x) z̃ᵀ: [width, label]
        self.squared_changes = self.scatter_before.new_zeros(len(groups))
        self.spread_before, self.spread_after = _Spread(), _Spread()

    def __call__(self, batch: Batch) -> Tensor:
        new_states = erased(self.projections, batch.x, batch.tokens, batch.positions)
        before, after = float64(batch.x), float64(new_states)
        self.spread_before.add(before)
        self.spread_after.add(after)
        squared_changes = (after - before).norm(dim=1).square()  # [token]
        for number, group in enumerate(self.groups):
            rows, z, cells = group.labels(batch.number)
            self.scatter_after += after[rows].T @ (z - self.z_means[number][cells])
            self.squared_changes[number] += squared_changes[rows].sum()
        return new_states

    def eraser(self) -> SiteEraser:
        totals = zip(self.squared_changes.tolist(), self.moments, strict=True)
        return SiteEraser(
            self.projections,
            mean_squared_changes=[total / own.count for total, own in totals],
            residual=float(self.scatter_after.norm() / self.scatter_before.norm()),
            variance_removed=float(1 - self.spread_after.variance / self.spread_before.variance),
        )


class _Spread:
    """The total variance of states, E‖x‖² − ‖Ex‖²."""

    def __init__(self) -> None:
        self.count = 0
        self.sum = self.squares = torch.zeros(())

    def add(self, x: Tensor) -> None:
        self.count += len(x)
        self.sum = x.sum(0) + self.sum
        self.squares = x.flatten().dot(x.flatten()) + self.squares

    @property
    def variance(self) -> Tensor:
        return self.squares / self.count - (self.sum / self.count).square().sum()
