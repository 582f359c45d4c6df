"""Concept scrubbing (Belrose et al. 2023): LEACE at each site of the encoder, in order."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
from concept_erasure import LeaceEraser, LeaceFitter
from torch import Tensor

from compositional.seq2seq.batches import pack
from compositional.seq2seq.transformer import Transformer, visible

BATCH_SIZE = 128
MAX_RESIDUAL = 1e-4  # Past this an eraser has failed. Rounding to fp32 leaves about 1e-7.


@dataclass(frozen=True, eq=False, repr=False)
class Labelled:
    """Sentences, and a multi-hot row for each token, start and end included, in order."""

    sentences: list[str]
    labels: Tensor

    def shuffled(self, seed: int) -> "Labelled":
        """The control: the same rows, and so the same rank, on tokens chosen by chance."""
        order = torch.randperm(len(self.labels), generator=torch.Generator().manual_seed(seed))
        return Labelled(self.sentences, self.labels[order])


@dataclass(frozen=True, eq=False, repr=False)
class Erasers:
    """An eraser for each site, and what each did to the sentences that it was fitted on."""

    sites: list[LeaceEraser]
    residuals: list[float]  # The share of the cross-covariance that is left.
    removed: list[float]  # The share of the variance that is gone.

    @contextmanager
    def applied(self, model: Transformer) -> Iterator[None]:
        """Inside this context, the concept is erased from the model's encoder."""
        with ExitStack() as hooks:
            for sublayer, eraser in zip(model.encoder, self.sites, strict=True):
                hooks.enter_context(
                    sublayer.register_forward_hook(lambda _, __, x, e=eraser: _erase(e, x))
                )
            yield


class _Stream:
    """Sentences on their way through the encoder, stopped between two sublayers."""

    def __init__(self, model: Transformer, sentences: Sequence[str]) -> None:
        ids = [model.source.encode(sentence) for sentence in sentences]
        starts = range(0, len(ids), BATCH_SIZE)
        self.batches = [pack(ids[start : start + BATCH_SIZE], model.device) for start in starts]
        self.x = [model.source_embedding(rows) for rows in self.batches]
        # A stable sort by sentence undoes the packing, and puts the padding first.
        self.orders = [
            rows.sentences.flatten().argsort(stable=True)[int((~rows.real).sum()) :]
            for rows in self.batches
        ]

    def advance(self, sublayer: torch.nn.Module) -> None:
        pairs = zip(self.x, self.batches, strict=True)
        self.x = [sublayer(x, visible(rows, rows)) for x, rows in pairs]

    def tokens(self) -> Tensor:
        """A row for each real token, in the order of the sentences."""
        pairs = zip(self.x, self.orders, strict=True)
        return _precise(torch.cat([x.flatten(0, 1)[order] for x, order in pairs]))


@torch.no_grad()
def states(model: Transformer, sentences: Sequence[str]) -> Iterator[Tensor]:
    """For each site in turn, the state of every token: [tokens, width]."""
    stream = _Stream(model, sentences)
    for sublayer in model.encoder:
        stream.advance(sublayer)
        yield stream.tokens()


def leace(x: Tensor, z: Tensor) -> LeaceEraser:
    """The exact eraser. The library's defaults leave a rare or faint concept untouched."""
    fitter = LeaceFitter.fit(x, z, svd_tol=1e-8, shrinkage=False, constrain_cov_trace=False)
    # A norm's output has one direction that holds only rounding error, which whitening would
    # blow up into a feature. This floor prevents that, and the erasure stays exact.
    variances = fitter.sigma_xx_.diagonal()
    variances += 1e-7 * variances.mean()
    return fitter.eraser


@torch.no_grad()
def fit_erasers(model: Transformer, concept: Labelled) -> Erasers:
    """Fit each site's eraser on what the sites before it, already scrubbed, send on."""
    stream = _Stream(model, concept.sentences)
    erasers = Erasers([], [], [])
    for site, sublayer in enumerate(model.encoder):
        stream.advance(sublayer)
        x = stream.tokens()
        z = concept.labels.to(x)
        eraser = leace(x, z)
        stream.x = [_erase(eraser, part) for part in stream.x]
        erased, centred = stream.tokens(), z - z.mean(0)
        residual = float((erased.T @ centred).norm() / (x.T @ centred).norm())
        if not residual < MAX_RESIDUAL:
            raise ArithmeticError(f"LEACE left {residual:.1e} of the concept at site {site}.")
        erasers.sites.append(eraser)
        erasers.residuals.append(residual)
        erasers.removed.append(float(1 - erased.var(0).sum() / x.var(0).sum()))
    return erasers


def probe(x: Tensor, labels: Tensor) -> float:
    """The R² of a fresh linear probe: fitted on each half of the tokens, scored on the other.

    It is 1 where the labels can be read exactly, and about 0 where they cannot be read better
    than by their mean.
    """
    xs, zs = x.tensor_split(2), labels.to(x).tensor_split(2)
    error = total = 0.0
    for fit, score in ((0, 1), (1, 0)):
        centre, mean = xs[fit].mean(0), zs[fit].mean(0)
        weights = _ridge(xs[fit] - centre, zs[fit] - mean)
        error += float((zs[score] - mean - (xs[score] - centre) @ weights).square().sum())
        total += float((zs[score] - mean).square().sum())
    return 1 - error / total if total else float("nan")


def _ridge(x: Tensor, z: Tensor) -> Tensor:
    """Ridge regression, with the penalty chosen by generalized cross-validation.

    A probe that overfits scores below zero, which could hide a concept that survives.
    """
    variances, axes = torch.linalg.eigh(x.T @ x)
    projected = axes.T @ (x.T @ z)
    penalties = variances.mean() * torch.logspace(-4, 4, 17).to(x)[:, None]
    inverse = 1 / (variances + penalties)
    explained = (2 * inverse - variances * inverse**2) @ projected.square().sum(1)
    freedom = len(x) - 1 - (variances * inverse).sum(1)
    best = ((z.square().sum() - explained) / freedom**2).argmin()
    return axes @ (inverse[best, :, None] * projected)


def _erase(eraser: LeaceEraser, x: Tensor) -> Tensor:
    return eraser(_precise(x)).to(x.dtype).to(x.device)


def _precise(x: Tensor) -> Tensor:
    """float64, which exact erasure needs and which MPS lacks."""
    return (x.cpu() if x.device.type == "mps" else x).double()
