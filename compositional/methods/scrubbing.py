"""Concept scrubbing (Belrose et al. 2023): an eraser at each site of the encoder, in order.

A site is the output of a sublayer. A later layer could work a concept out again, so it is erased at
every site, and each eraser is fitted on what the scrubbed sites before it send on:

    for each site s in turn:
        x ← sublayer_s(x)
        r_s ← LEACE(x, z)
        x ← r_s(x)

`common/site_erasers.py` has that loop, which pretrained models share. `fit_erasers` runs it on the
encoder, and `Erasers.applied` puts what it finds into the model. In place of LEACE, r may be
conditional LEACE, or the matched control of either.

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
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
from concept_erasure import LeaceFitter
from torch import Tensor

from compositional.data.pairs.labels import Labelled
from compositional.methods.common.matched_control import matched_control
from compositional.methods.common.moments import Moments
from compositional.methods.common.site_erasers import Batch, Group, Labels, SiteEraser, scrub
from compositional.methods.conditional_leace import conditional_leace
from compositional.methods.leace import Projection, float64, leace_projection
from compositional.models.seq2seq.batches import pack
from compositional.models.seq2seq.transformer import Transformer, View, visible

BATCH_SIZE = 64  # The sentences that go through a sublayer together.
FITTED_TOGETHER = 8192  # The tokens whose moments are summed at once.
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
    groups = _groups(encoded, concept)

    def fit(site: int, group: int, moments: Moments) -> Projection:
        if true_erasers:
            true_eraser = true_erasers.sites[site]
            rank = true_eraser.projections[group].rank
            variance = true_eraser.mean_squared_changes[group]
            return matched_control(moments, rank=rank, variance=variance)
        if groups[group].words is not None:
            return conditional_leace(moments)
        return leace_projection(moments) if exact else _with_the_librarys_defaults(moments)

    erasers = Erasers(list(scrub(_States(encoded), range(len(model.encoder)), groups, fit)))
    for site, residual in enumerate(erasers.residuals):
        if exact and not true_erasers and not residual < MAX_RESIDUAL:
            raise ArithmeticError(f"LEACE left {residual:.1e} of the concept at site {site}.")
    return erasers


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


class _States:
    """Encoded sentences on their way through the encoder, as `scrub` takes them."""

    def __init__(self, encoded: Encoded) -> None:
        self.encoded = encoded
        self.x = encoded.embeddings

    def advance(self, site: int) -> list[Batch]:
        self.x = self.encoded.sublayer(site, self.x)
        return self._batches()

    def rewrite(self, new_states: Callable[[Batch], Tensor]) -> None:
        self.x = torch.cat([new_states(batch) for batch in self._batches()])

    def _batches(self) -> list[Batch]:
        columns = (self.x, self.encoded.tokens, self.encoded.positions)
        parts = zip(*(column.split(FITTED_TOGETHER) for column in columns), strict=True)
        return [Batch(number, *part) for number, part in enumerate(parts)]


def _groups(encoded: Encoded, concept: Labelled) -> list[Group]:
    """Those of the true labels. A matched control has its own labels, and then the true ones."""
    true = concept.true_labels or concept
    device = float64(encoded.embeddings[:1]).device
    z = torch.cat([concept.labels, true.labels], 1) if concept.true_labels else concept.labels
    columns = (z.double(), encoded.tokens, encoded.positions)
    parts = list(zip(*(each.to(device).split(FITTED_TOGETHER) for each in columns), strict=True))

    varying_classes = true.varying_word_classes() if true.erasure == "conditional" else []
    if not varying_classes:  # Plain LEACE has one centre, as if every token had one position.
        labels = [Labels(slice(None), z, torch.zeros_like(positions)) for z, _, positions in parts]
        return [Group(labels.__getitem__)]

    vocabulary = encoded.model.source
    class_by_id = [true.word_class(vocabulary.decode([id])) for id in range(len(vocabulary))]
    cells = int(encoded.positions.max()) + 2  # The last is empty, and serves longer sentences.
    groups = []
    for name in varying_classes:
        words = torch.tensor([own == name for own in class_by_id]).to(device)
        labels = []
        for z, tokens, positions in parts:
            rows = words[tokens].nonzero()[:, 0]
            labels.append(Labels(rows, z[rows], positions[rows]))
        groups.append(Group(labels.__getitem__, cells, words))
    return groups


def _with_the_librarys_defaults(moments: Moments) -> Projection:
    """What `LeaceFitter` gives after it has seen the same tokens."""
    sigma_xz = moments.sigma_xz
    fitter = LeaceFitter(*sigma_xz.shape, device=sigma_xz.device, dtype=sigma_xz.dtype)
    fitter.n += moments.count
    fitter.sigma_xx_ = moments.sigma_xx * (moments.count - 1)
    fitter.sigma_xz_ = sigma_xz * (moments.count - 1)
    return Projection(fitter.eraser.proj_left, fitter.eraser.proj_right, moments.x_mean[None])
