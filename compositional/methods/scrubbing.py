"""Concept scrubbing (Belrose et al. 2023): an eraser at each site of the encoder, in order.

A site is the output of a sublayer. A later layer could work a concept out again, so it is erased at
every site, and each eraser is fitted on what the scrubbed sites before it send on:

    for each site s in turn:
        x ← sublayer_s(x)
        r_s ← LEACE(x, z)
        x ← r_s(x)

`fit_erasers` is that loop, and `Erasers.applied` puts what it finds into the model. In place of
LEACE, r may be conditional LEACE, or the matched control of either: `_SiteFitter._fit` chooses.

>>> from compositional.data.pairs.labels import labelled
>>> from compositional.models.training import untrained
>>> from compositional.models.seq2seq.transformer import Architecture
>>> lines = ["a b c", "b a", "c c a", "b c", "a a b c", "c b a b"]
>>> model = untrained([(line, line) for line in lines], Architecture(8, 8, layers=1), seed=0)
>>> is_a = labelled(lines, [[word == "a" for word in line.split()] for line in lines])
>>> erasers = fit_erasers(model, is_a)
>>> [share < 1e-4 for share in erasers.residuals]  # The cross-covariance left, at each site.
[True, True]
"""

import functools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from concept_erasure import LeaceEraser
from torch import Tensor

from compositional.data.pairs.labels import Labelled
from compositional.methods.common.matched_control import matched_control
from compositional.methods.conditional_leace import conditional_leace, mean_by_position
from compositional.methods.leace import Projection, float64, leace
from compositional.models.seq2seq.batches import pack
from compositional.models.seq2seq.transformer import Transformer, View, visible

BATCH_SIZE = 64
MAX_RESIDUAL = 1e-4  # Past this an eraser has failed. Rounding to fp32 leaves about 1e-7.


def fit_erasers(
    model: Transformer,
    concept: Labelled,
    *,
    exact: bool = True,
    encoded: "Encoded | None" = None,
    true_erasers: "Erasers | None" = None,
) -> "Erasers":
    """Fit each site's eraser on what the sites before it, already scrubbed, send on.

    If not `exact`, LEACE has the defaults of `concept-erasure`, as in Kumon and Yanaka's code.
    Only the book's comparison of the two uses that, since it can leave a concept in place.
    The last two arguments save work: the concept's sentences, already `encoded`, and for a matched
    control the `true_erasers` whose size it takes.
    """
    encoded = encoded or Encoded(model, concept.sentences)
    if concept.true_labels and not true_erasers:
        true_erasers = fit_erasers(model, concept.true_labels, encoded=encoded)
    fitter = _SiteFitter(encoded, concept, exact=exact, true_erasers=true_erasers)

    erasers = []
    x = encoded.embeddings
    for site in range(len(model.encoder)):
        x = encoded.sublayer(site, x)
        eraser, x = fitter.fit_and_erase(site, x)
        erasers.append(eraser)
    return Erasers(erasers)


@dataclass(frozen=True, eq=False, repr=False)
class SiteEraser:
    """r_s, and what it did to the states that it was fitted on."""

    projections: list[Projection]  # One for all tokens, or one for each word class.
    mean_squared_changes: list[float]  # How far each projection moved its tokens.
    residual: float  # The share of the cross-covariance that is left.
    variance_removed: float  # As a share.

    def __call__(self, x: Tensor, tokens: Tensor, positions: Tensor) -> Tensor:
        """r_s(x), for x: [token, width]."""
        before = float64(x)
        tokens, positions = tokens.to(before.device), positions.to(before.device)
        erased = before
        for projection in self.projections:
            erased = erased - projection.change(before, tokens, positions)
        return erased.to(x.dtype).to(x.device)


@dataclass(frozen=True, eq=False, repr=False)
class Erasers:
    """An eraser for each site of one model's encoder."""

    sites: list[SiteEraser]

    @property
    def residuals(self) -> list[float]:
        return [site.residual for site in self.sites]

    @property
    def variance_removed(self) -> list[float]:
        return [site.variance_removed for site in self.sites]

    @property
    def ranks(self) -> list[int]:
        return [sum(projection.rank for projection in site.projections) for site in self.sites]

    def have_shape_of(self, model: Transformer) -> bool:
        projections = [projection for site in self.sites for projection in site.projections]
        widths = {len(each.left) for each in projections}
        vocabularies = {len(each.words) for each in projections if each.words is not None}
        return (
            len(self.sites) == len(model.encoder)
            and widths <= {model.size.width}
            and vocabularies <= {len(model.source)}
        )

    @contextmanager
    def applied(self, model: Transformer) -> Iterator[None]:
        """Inside this context, the concept is erased from the model's encoder."""

        def erase(eraser: SiteEraser, _: object, inputs: tuple[Tensor, View], x: Tensor) -> Tensor:
            _, view = inputs
            return eraser(x, view.queries.tokens, view.queries.positions)

        with ExitStack() as hooks:
            for sublayer, eraser in zip(model.encoder, self.sites, strict=True):
                hook = functools.partial(erase, eraser)
                hooks.enter_context(sublayer.register_forward_hook(hook))
            yield


class Encoded:
    """Sentences that go through the encoder a site at a time, with all their tokens in one list."""

    @torch.no_grad()
    def __init__(self, model: Transformer, sentences: Sequence[str]) -> None:
        ids = [model.source.encode(sentence) for sentence in sentences]
        starts = range(0, len(ids), BATCH_SIZE)
        batches = [pack(ids[start : start + BATCH_SIZE], model.device) for start in starts]
        self.model = model
        self.tokens = torch.cat([batch.tokens for batch in batches])  # [token]
        self.positions = torch.cat([batch.positions for batch in batches])  # [token]
        self.embeddings = torch.cat([model.source_embedding(batch) for batch in batches])
        self._views = [visible(batch, batch) for batch in batches]
        # No eraser comes before the first site, so its states serve every concept.
        self._first_site = self._in_batches(0, self.embeddings)

    def sublayer(self, site: int, x: Tensor) -> Tensor:
        """From the states that enter a site's sublayer to those that leave it: [token, width]."""
        if site == 0 and x is self.embeddings:
            return self._first_site
        return self._in_batches(site, x)

    def states(self, erasers: Erasers | None = None) -> Iterator[Tensor]:
        """For each site in turn, its states in float64: [token, width]."""
        x = self.embeddings
        for site in range(len(self.model.encoder)):
            x = self.sublayer(site, x)
            if erasers:
                x = erasers.sites[site](x, self.tokens, self.positions)
            yield float64(x)

    def last_states(self, erasers: Erasers | None = None) -> Tensor:
        """Those that the decoder reads."""
        *_, last = self.states(erasers)
        return last

    @torch.no_grad()
    def _in_batches(self, site: int, x: Tensor) -> Tensor:
        sublayer = self.model.encoder[site]
        parts = x.split([len(view.queries.tokens) for view in self._views])
        outputs = [sublayer(part, view) for part, view in zip(parts, self._views, strict=True)]
        return torch.cat(outputs)


class _Group(NamedTuple):
    """The tokens that share a projection: all of them, or those of one word class."""

    words: Tensor | None  # [vocabulary]: whether each word is in it. None is for all.
    rows: Tensor | slice
    tokens: Tensor
    positions: Tensor


class _SiteFitter:
    """Fits one concept's eraser at a site, in float64, and measures what it did."""

    def __init__(
        self, encoded: Encoded, concept: Labelled, *, exact: bool, true_erasers: Erasers | None
    ) -> None:
        true_concept = concept.true_labels or concept
        self.exact = exact
        self.true_erasers = true_erasers
        # One buffer serves every site, since memory for a new one of this size is slow to come by.
        self.buffer = torch.empty_like(float64(encoded.embeddings))
        self.z = concept.labels.to(self.buffer)
        self.z_centred = concept.centred().to(self.buffer)
        self.z_true = true_concept.labels.to(self.buffer)
        self.groups = _groups(encoded, true_concept, self.buffer.device)

    def fit_and_erase(self, site: int, states: Tensor) -> tuple[SiteEraser, Tensor]:
        """r_s, and r_s(states). states: [token, width]."""
        x = self.buffer.copy_(states.to(self.buffer.device))
        covariance_before = (self.z_centred.T @ x).norm()
        variance_before = _total_variance(x)

        projections, mean_squared_changes = [], []
        for number, group in enumerate(self.groups):
            projection = self._fit(x[group.rows], site, number)
            change = projection.change(x[group.rows], group.tokens, group.positions)
            x[group.rows] -= change
            projections.append(replace(projection, words=group.words))
            mean_squared_changes.append(float(change.norm() ** 2 / len(change)))

        erased = x.to(states)
        x.copy_(erased.to(x.device))  # What is measured is what the model gets, after rounding.
        residual = float((self.z_centred.T @ x).norm() / covariance_before)
        if self.exact and not self.true_erasers and not residual < MAX_RESIDUAL:
            raise ArithmeticError(f"LEACE left {residual:.1e} of the concept at site {site}.")
        variance_removed = float(1 - _total_variance(x) / variance_before)
        return SiteEraser(projections, mean_squared_changes, residual, variance_removed), erased

    def _fit(self, x: Tensor, site: int, number: int) -> Projection:
        """The projection for the group of this number, whose states are x."""
        group = self.groups[number]
        z = self.z[group.rows]
        if self.true_erasers:
            true_eraser = self.true_erasers.sites[site]
            centres = mean_by_position(x, group.positions)
            left, right = matched_control(
                x - centres[group.positions],
                true=self.z_true[group.rows],
                shuffled=z,
                rank=true_eraser.projections[number].rank,
                variance=true_eraser.mean_squared_changes[number],
            )
            return Projection(left, right, centres)
        if group.words is not None:
            return conditional_leace(x, z, group.positions)
        eraser = leace(x, z) if self.exact else LeaceEraser.fit(x, z)
        return Projection(eraser.proj_left, eraser.proj_right, centres=x.mean(0, keepdim=True))


def _groups(encoded: Encoded, concept: Labelled, device: torch.device) -> list[_Group]:
    tokens = encoded.tokens.to(device)
    positions = encoded.positions.to(device)
    varying_classes = concept.varying_word_classes() if concept.erasure == "conditional" else []
    if not varying_classes:  # Plain LEACE has one centre, as if every token had one position.
        return [_Group(None, slice(None), tokens, torch.zeros_like(positions))]
    vocabulary = encoded.model.source
    class_by_id = [concept.word_class(vocabulary.decode([id])) for id in range(len(vocabulary))]
    groups = []
    for name in varying_classes:
        words = torch.tensor([own == name for own in class_by_id]).to(device)
        rows = words[tokens]
        groups.append(_Group(words, rows, tokens[rows], positions[rows]))
    return groups


def _total_variance(x: Tensor) -> Tensor:
    """E‖x‖² − ‖Ex‖². `x.var(0).sum()` takes many times as long."""
    return x.flatten().dot(x.flatten()) / len(x) - x.mean(0).square().sum()
