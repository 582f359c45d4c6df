"""The means and covariances of states and labels, summed a batch at a time.

They are all that an eraser needs, so the memory that fitting takes does not grow with the tokens.
Each token is in one *cell*, such as its position, and is measured from the mean of that cell:

    x̃ = x − x̄(cell), and z̃ = z − z̄(cell)

With one cell, these are the usual covariances.
"""

import torch
from torch import Tensor


class Moments:
    """Those of states, [token, width], and their labels, [token, label], both in float64."""

    def __init__(self, cells: int = 1) -> None:
        self.cells = cells
        self.count = 0

    @classmethod
    def of(cls, x: Tensor, z: Tensor, cells: Tensor | None = None) -> "Moments":
        """Those of one batch. They have a cell more than any token is in."""
        moments = cls(1 if cells is None else int(cells.max()) + 2)
        moments.add(x, z, x.new_zeros(len(x), dtype=torch.long) if cells is None else cells)
        return moments

    def add(self, x: Tensor, z: Tensor, cells: Tensor) -> None:
        """Take in more tokens. cells: [token]."""
        if not len(x):
            return
        if not self.count:
            self._start(x, z)
        both = torch.cat([x, z], dim=1).sub_(self._origin)  # [token, width + label]
        self.count += len(x)
        self._counts += cells.bincount(minlength=self.cells)[:, None]
        self._sums.index_add_(0, cells, both)
        self._products.addmm_(both.T, both)

    @property
    def x_mean(self) -> Tensor:
        """Over all tokens: [width]."""
        return (self._origin + self._sums.sum(0) / self.count)[self._x]

    @property
    def x_means(self) -> Tensor:
        """x̄: [cell, width]. A cell that has no token gets the mean of all tokens."""
        return self._means()[:, self._x]

    @property
    def z_means(self) -> Tensor:
        """z̄: [cell, label]."""
        return self._means()[:, self._z]

    @property
    def sigma_xx(self) -> Tensor:
        """The covariance of x̃: [width, width]."""
        sigma = self._covariance(self._x, self._x)
        return (sigma + sigma.T) / 2  # Rounding leaves it not quite symmetric.

    @property
    def sigma_xz(self) -> Tensor:
        """That of x̃ with z̃: [width, label]."""
        return self._covariance(self._x, self._z)

    @property
    def sigma_zz(self) -> Tensor:
        """That of z̃: [label, label]."""
        return self._covariance(self._z, self._z)

    def _start(self, x: Tensor, z: Tensor) -> None:
        width = x.shape[1]
        self._x, self._z = slice(width), slice(width, None)
        # Sums about a point near the mean lose no digits when the mean is taken out of them.
        self._origin = torch.cat([x.mean(0), z.new_zeros(z.shape[1])])
        columns = len(self._origin)
        self._counts = x.new_zeros(self.cells, 1)
        self._sums = x.new_zeros(self.cells, columns)
        self._products = x.new_zeros(columns, columns)

    def _means(self) -> Tensor:
        overall = self._sums.sum(0) / self.count
        return self._origin + torch.where(self._counts > 0, self._sums / self._counts, overall)

    def _covariance(self, rows: slice, columns: slice) -> Tensor:
        means = self._sums[:, columns] / self._counts.clamp_min(1)
        scatter = self._products[rows, columns] - self._sums[:, rows].T @ means
        return scatter / max(self.count - 1, 1)
