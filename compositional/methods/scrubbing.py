"""Concept scrubbing (Belrose et al. 2023): an eraser at each site of the encoder, in order.

A later layer could work a concept out again, so it is erased at every site. Each eraser is fitted
on what the scrubbed sites before it send on:

    x ← r_s(sublayer_s(x)), for each site s in turn

The eraser r is plain LEACE, or conditional.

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
from dataclasses import dataclass, field, replace

import torch
from concept_erasure import LeaceEraser
from torch import Tensor

from compositional.data.pairs.labels import Labelled
from compositional.methods.common.matched_control import matched
from compositional.methods.conditional_leace import by_position, conditional
from compositional.methods.leace import Projection, leace
from compositional.models.seq2seq.batches import pack
from compositional.models.seq2seq.transformer import Transformer, View, visible

BATCH_SIZE = 64
MAX_RESIDUAL = 1e-4  # Past this an eraser has failed. Rounding to fp32 leaves about 1e-7.

Site = list[Projection]  # One for all tokens, or one for each word class.


@dataclass(frozen=True, eq=False, repr=False)
class Erasers:
    """An eraser for each site, and what each did to the sentences that it was fitted on."""

    sites: list[Site]
    residuals: list[float]  # The share of the cross-covariance that is left.
    removed: list[float]  # The share of the variance that is gone.
    moved: list[list[float]] = field(default_factory=list)  # Each projection's mean square.

    @property
    def ranks(self) -> list[int]:
        return [sum(each.rank for each in site) for site in self.sites]

    def suit(self, model: Transformer) -> bool:
        """Whether they have the model's shape."""
        return len(self.sites) == len(model.encoder) and all(
            len(each.left) == model.size.width
            and (each.words is None or len(each.words) == len(model.source))
            for site in self.sites
            for each in site
        )

    @contextmanager
    def applied(self, model: Transformer) -> Iterator[None]:
        """Inside this context, the concept is erased from the model's encoder."""

        def hook(site: Site, _: object, inputs: tuple[Tensor, View], x: Tensor) -> Tensor:
            packed = inputs[1].queries
            return _erase(site, x, packed.tokens, packed.positions)

        with ExitStack() as hooks:
            for sublayer, site in zip(model.encoder, self.sites, strict=True):
                hooks.enter_context(sublayer.register_forward_hook(functools.partial(hook, site)))
            yield


class Encoded:
    """Sentences at the first site. No eraser comes before it, so every concept can start here."""

    @torch.no_grad()
    def __init__(self, model: Transformer, sentences: Sequence[str]) -> None:
        ids = [model.source.encode(sentence) for sentence in sentences]
        starts = range(0, len(ids), BATCH_SIZE)
        batches = [pack(ids[start : start + BATCH_SIZE], model.device) for start in starts]
        self.model, self._views = model, [visible(packed, packed) for packed in batches]
        self.tokens = torch.cat([packed.tokens for packed in batches])
        self.positions = torch.cat([packed.positions for packed in batches])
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
            x = _erase(erasers.sites[site], x, self.tokens, self.positions) if erasers else x
            yield _precise(x)


def fit_erasers(
    model: Transformer,
    concept: Labelled,
    encoded: Encoded | None = None,
    exact: bool = True,
    like: Erasers | None = None,
) -> Erasers:
    """Fit each site's eraser on what the sites before it, already scrubbed, send on.

    If not `exact`, the erasers have the library's defaults, as the authors' do. A matched control
    is made `like` the true concept's erasers, which are fitted first if they are not given.
    """
    encoded = encoded or Encoded(model, concept.sentences)
    true = concept.matches or concept
    if concept.matches and not like:
        like = fit_erasers(model, true, encoded)
    erasers, states = Erasers([], [], []), encoded.first
    # One array serves every site, since the memory for a new one of this size is slow to come by.
    x = torch.empty_like(_precise(states))
    z, z_true, beyond = (each.to(x) for each in (concept.labels, true.labels, concept.centred()))
    tokens, positions = encoded.tokens.to(z.device), encoded.positions.to(z.device)
    classes = [words.to(z.device) for words in _word_classes(model, true)]
    for at in range(len(model.encoder)):
        states = encoded.through(at, states) if at else states
        x.copy_(states.to(x.device))
        covariance, variance, site, moved = (beyond.T @ x).norm(), _variance(x), [], []
        for number, words in enumerate(classes or [None]):
            own = slice(None) if words is None else words[tokens]
            places = positions[own] * (words is not None)  # Plain LEACE has one centre.
            if like:
                size = like.sites[at][number].rank, like.moved[at][number]
                found = _control(x[own], z[own], z_true[own], places, *size)
            elif words is not None:
                found = conditional(x[own], z[own], places)
            else:
                eraser = leace(x, z) if exact else LeaceEraser.fit(x, z)
                found = Projection(eraser.proj_left, eraser.proj_right, x.mean(0, keepdim=True))
            change = found.change(x[own], tokens[own], places)
            x[own] -= change
            site.append(replace(found, words=words))
            moved.append(float(change.norm() ** 2 / len(change)))
        states = x.to(states)
        x.copy_(states.to(x.device))  # What is measured is what the model gets, after rounding.
        residual = float((beyond.T @ x).norm() / covariance)
        if exact and not like and not residual < MAX_RESIDUAL:
            raise ArithmeticError(f"LEACE left {residual:.1e} of the concept at site {at}.")
        erasers.sites.append(site)
        erasers.residuals.append(residual)
        erasers.removed.append(float(1 - _variance(x) / variance))
        erasers.moved.append(moved)
    return erasers


def _word_classes(model: Transformer, concept: Labelled) -> list[Tensor]:
    """For each class that a conditional eraser changes, a flag for each of the model's ids."""
    if concept.erasure == "plain":
        return []
    words = [model.source.decode([id]) for id in range(len(model.source))]
    names = [concept.word_class(word) for word in words]
    return [torch.tensor([name == each for name in names]) for each in concept.varying()]


def _control(
    x: Tensor, shuffled: Tensor, true: Tensor, positions: Tensor, rank: int, variance: float
) -> Projection:
    centres = by_position(x, positions)
    return Projection(*matched(x - centres[positions], shuffled, true, rank, variance), centres)


def _variance(x: Tensor) -> Tensor:
    """Summed over the columns. `x.var(0)` takes many times as long."""
    return x.flatten().dot(x.flatten()) / len(x) - x.mean(0).square().sum()


def _erase(site: Site, x: Tensor, tokens: Tensor, positions: Tensor) -> Tensor:
    before = _precise(x)
    tokens, positions = tokens.to(before.device), positions.to(before.device)
    erased = before
    for each in site:
        erased = erased - each.change(before, tokens, positions)
    return erased.to(x.dtype).to(x.device)


def _precise(x: Tensor) -> Tensor:
    """float64, which exact erasure needs and which MPS lacks."""
    return (x.cpu() if x.device.type == "mps" else x).double()
