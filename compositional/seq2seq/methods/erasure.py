"""Concept erasure (Belrose et al. 2023): LEACE at each site of the encoder, in order.

No linear classifier can read labels z from states x better than a constant does, exactly when their
cross-covariance Σxz is zero. LEACE is the affine map that makes it zero and moves x the least:

    r(x) = x − W⁺ P W (x − μ)

W = Σxx^(−1/2) whitens the states, and P projects onto the columns of W Σxz. A later layer could
work the concept out again, so *scrubbing* erases it at every site. Each eraser is fitted on what
the scrubbed sites before it send on.

>>> from compositional.seq2seq.data.labels import labelled
>>> from compositional.seq2seq.methods.training import untrained
>>> from compositional.seq2seq.model.transformer import Architecture
>>> lines = ["a b c", "b a", "c c a", "b c", "a a b c", "c b a b"]
>>> model = untrained([(line, line) for line in lines], Architecture(8, 8, layers=1), seed=0)
>>> is_a = labelled(lines, [[word == "a" for word in line.split()] for line in lines])
>>> erasers = fit_erasers(model, is_a)
>>> [share < 1e-4 for share in erasers.residuals]  # The cross-covariance left, at each site.
[True, True]
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
from concept_erasure import LeaceEraser, LeaceFitter
from torch import Tensor

from compositional.core import arguments
from compositional.errors import InputError
from compositional.seq2seq.data.labels import Labelled
from compositional.seq2seq.model.batches import pack
from compositional.seq2seq.model.transformer import Transformer, visible

BATCH_SIZE = 64
_EXACT_ENOUGH = (torch.float32, torch.float64)
MAX_RESIDUAL = 1e-4  # Past this an eraser has failed. Rounding to fp32 leaves about 1e-7.


@dataclass(frozen=True, eq=False, repr=False)
class Erasers:
    """An eraser for each site, and what each did to the sentences that it was fitted on."""

    sites: list[LeaceEraser]
    residuals: list[float]  # The share of the cross-covariance that is left.
    removed: list[float]  # The share of the variance that is gone.

    def suit(self, model: Transformer) -> bool:
        """Whether they have the model's shape."""
        widths = [len(eraser.proj_left) for eraser in self.sites]
        return widths == [model.size.width] * len(model.encoder)

    @contextmanager
    def applied(self, model: Transformer) -> Iterator[None]:
        """Inside this context, the concept is erased from the model's encoder."""
        with ExitStack() as hooks:
            for sublayer, eraser in zip(model.encoder, self.sites, strict=True):
                hooks.enter_context(
                    sublayer.register_forward_hook(lambda _, __, x, e=eraser: _erase(e, x))
                )
            yield


class Encoded:
    """Sentences at the first site. No eraser comes before it, so every concept can start here."""

    @torch.no_grad()
    def __init__(self, model: Transformer, sentences: Sequence[str]) -> None:
        ids = [model.source.encode(sentence) for sentence in sentences]
        starts = range(0, len(ids), BATCH_SIZE)
        batches = [pack(ids[start : start + BATCH_SIZE], model.device) for start in starts]
        self.model, self._views = model, [visible(packed, packed) for packed in batches]
        self.first = self.through(0, torch.cat([model.source_embedding(p) for p in batches]))

    @torch.no_grad()
    def through(self, site: int, x: Tensor) -> Tensor:
        """From the states before a sublayer to those after it: [tokens, width]."""
        parts = x.split([len(view.queries.tokens) for view in self._views])
        return torch.cat(list(map(self.model.encoder[site], parts, self._views)))

    def states(self, erasers: Erasers | None = None) -> Iterator[Tensor]:
        """For each site in turn, the state of every token."""
        x = self.first
        for site in range(len(self.model.encoder)):
            x = self.through(site, x) if site else x
            x = _erase(erasers.sites[site], x) if erasers else x
            yield _precise(x)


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
    variances += 1e-7 * variances.mean()
    return fitter.eraser


def fit_erasers(
    model: Transformer, concept: Labelled, encoded: Encoded | None = None, exact: bool = True
) -> Erasers:
    """Fit each site's eraser on what the sites before it, already scrubbed, send on.

    If not `exact`, the erasers have the library's defaults, as the authors' do.
    """
    encoded = encoded or Encoded(model, concept.sentences)
    erasers, states = Erasers([], [], []), encoded.first
    for site in range(len(model.encoder)):
        states = encoded.through(site, states) if site else states
        x = _precise(states)
        z = concept.labels.to(x)
        eraser = leace(x, z) if exact else LeaceEraser.fit(x, z)
        states = eraser(x).to(states)
        erased, centred = _precise(states), (z - z.mean(0)).T
        residual = float((centred @ erased).norm() / (centred @ x).norm())
        if exact and not residual < MAX_RESIDUAL:
            raise ArithmeticError(f"LEACE left {residual:.1e} of the concept at site {site}.")
        erasers.sites.append(eraser)
        erasers.residuals.append(residual)
        erasers.removed.append(float(1 - _variance(erased) / _variance(x)))
    return erasers


def _variance(x: Tensor) -> Tensor:
    """Summed over the columns. `x.var(0)` takes many times as long."""
    return x.flatten().dot(x.flatten()) / len(x) - x.mean(0).square().sum()


def _erase(eraser: LeaceEraser, x: Tensor) -> Tensor:
    return eraser(_precise(x)).to(x.dtype).to(x.device)


def _precise(x: Tensor) -> Tensor:
    """float64, which exact erasure needs and which MPS lacks."""
    return (x.cpu() if x.device.type == "mps" else x).double()
