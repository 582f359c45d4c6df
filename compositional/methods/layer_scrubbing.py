"""Concept scrubbing (Belrose et al. 2023) in a pretrained model: a site is a layer's output.

It is the loop and the eraser of `scrubbing.py`. Only a text's first token is treated apart. Models
keep an outsized state there, on which idle heads rest. It would swamp the covariance, and an eraser
fitted on the other tokens would wreck it. So it is neither fitted on nor changed.

>>> from compositional import load
>>> model = load("HuggingFaceTB/SmolLM2-135M")
>>> ids = [model.tokenizer.encode(f"The year {year} was") for year in range(1800, 2000)]
>>> odd = np.repeat(np.arange(200) % 2, len(ids[0]))
>>> texts = LabelledTokens(ids, classes=odd, given=np.zeros_like(odd))
>>> erasers = fit_layer_erasers(model, texts, layers=[0, 1])
>>> [eraser.rank for eraser in erasers.by_layer.values()]
[1, 1]
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from compositional.core.hardware import to_device
from compositional.core.progress import progress
from compositional.methods.common.moments import Moments
from compositional.methods.common.site_erasers import Batch, Fit, Group, Labels, SiteEraser, scrub
from compositional.methods.conditional_leace import leace_given
from compositional.methods.leace import Projection, float64
from compositional.models.pretrained.layerwise import Layerwise, Pack, packed
from compositional.models.pretrained.model import Model

UNLABELLED = -1


class LabelledTokens(NamedTuple):
    """Texts, and two numbers for each of their tokens, text after text."""

    ids: Sequence[Sequence[int]]
    classes: np.ndarray  # [token]: the class to erase, or UNLABELLED.
    given: np.ndarray  # [token]: the class to hold fixed.


def fit_layer_erasers(
    model: Model,
    texts: LabelledTokens,
    layers: Sequence[int],
    *,
    fit: Fit = lambda _site, _group, moments: leace_given(moments),
    label: str = "erasing",
) -> "LayerErasers":
    """Fit each of these ascending layers' erasers, with the earlier ones in place."""
    packs = packed(model, texts.ids)
    device = float64(model.gain).device
    class_count = int(texts.classes.max()) + 1

    def labels(number: int) -> Labels:
        pack = packs[number]
        classes = texts.classes[pack.rows][pack.positions > 0]
        given = texts.given[pack.rows][pack.positions > 0]
        rows = np.flatnonzero(classes != UNLABELLED)
        z = F.one_hot(to_device(classes[rows], device), class_count).double()
        return Labels(to_device(rows, device), z, cells=to_device(given[rows], device))

    group = Group(labels, cells=int(texts.given.max()) + 1)
    with Layerwise(model, packs) as layerwise:
        erasers = list(scrub(_States(layerwise), progress(layers, label), [group], fit))
    return LayerErasers(dict(zip(layers, erasers, strict=True)))


def random_subspaces(ranks: Sequence[int], seed: int) -> Fit:
    """Belrose et al.'s control: take out as many directions, at right angles and by chance."""
    generator = torch.Generator().manual_seed(seed)

    def fit(site: int, _group: int, moments: Moments) -> Projection:
        mean = moments.x_mean
        directions = torch.randn(len(mean), ranks[site], generator=generator, dtype=mean.dtype)
        basis = torch.linalg.qr(directions).Q.to(mean.device)
        return Projection(left=basis, right=basis.T, centres=mean[None])

    return fit


@dataclass(frozen=True, eq=False, repr=False)
class LayerErasers:
    """An eraser for the output of some of a model's layers."""

    by_layer: dict[int, SiteEraser]

    @contextmanager
    def applied(self, model: Model) -> Iterator[None]:
        """Inside this context, any pass through the model's layers has the concept erased."""
        device = float64(model.gain).device
        positions = _Positions()
        with ExitStack() as hooks:
            decoder = model.decoder
            hooks.enter_context(decoder.register_forward_pre_hook(positions.note, with_kwargs=True))
            hooks.enter_context(decoder.register_forward_hook(positions.forget, always_call=True))
            for layer, eraser in self.by_layer.items():
                block = model.layers[layer]
                hook = functools.partial(_erase, _moved(eraser, device), positions)
                hooks.enter_context(block.register_forward_hook(hook, with_kwargs=True))
                _erasers_first(block)
            yield


class _States:
    """Texts on their way through the layers, as `scrub` takes them: without their first tokens."""

    def __init__(self, layerwise: Layerwise) -> None:
        self.layerwise = layerwise

    def advance(self, site: int) -> Iterator[Batch]:
        for number, x in enumerate(self.layerwise.advance(site)):
            yield self._batch(number, x)

    def rewrite(self, new_states: Callable[[Batch], Tensor]) -> None:
        for number, pack in enumerate(self.layerwise.packs):
            x = self.layerwise.read(pack)
            x[_later_rows(pack, x.device)] = new_states(self._batch(number, x))
            self.layerwise.write(pack, x)

    def _batch(self, number: int, x: Tensor) -> Batch:
        pack = self.layerwise.packs[number]
        rows = _later_rows(pack, x.device)
        tokens, positions = (to_device(each, x.device) for each in (pack.tokens, pack.positions))
        return Batch(number, x[rows], tokens[rows], positions[rows])


def _later_rows(pack: Pack, device: torch.device) -> Tensor:
    return to_device(np.flatnonzero(pack.positions), device)


class _Positions:
    """Where a pass's tokens are in their texts. A layer is not always told, nor told of padding."""

    def __init__(self) -> None:
        self.forget()

    def note(self, _decoder: nn.Module, _args: tuple, kwargs: dict[str, Any]) -> None:
        self.noted = kwargs.get("position_ids")
        mask = kwargs.get("attention_mask")
        if self.noted is None and isinstance(mask, Tensor) and mask.dim() == 2:
            self.noted = mask.long().cumsum(dim=1) - 1
        cache = kwargs.get("cache", kwargs.get("past_key_values"))
        self.cached = 0 if cache is None else cache.get_seq_length()

    def forget(self, *_: object) -> None:
        self.noted, self.cached = None, 0

    def of(self, x: Tensor, layer_kwargs: dict[str, Any]) -> Tensor:
        """[text, token], for a layer's states: [text, token, width]."""
        texts, tokens, _ = x.shape
        known = layer_kwargs.get("position_ids") if self.noted is None else self.noted
        if known is None:
            known = self.cached + torch.arange(tokens, device=x.device)
        return known[..., -tokens:].expand(texts, tokens).to(x.device)


def _erase(
    eraser: SiteEraser, where: _Positions, _block: nn.Module, _args: tuple, kwargs: dict, x: Tensor
) -> Tensor:
    positions = where.of(x, kwargs)
    anywhere = positions.new_zeros(positions.numel())  # It is one map for every word and place.
    erased = eraser(x.flatten(0, 1), anywhere, anywhere).view_as(x)
    return torch.where(positions[..., None] > 0, erased, x)


def _erasers_first(block: nn.Module) -> None:
    """Other hooks, such as those that record `hidden_states`, must see the erased states.

    `prepend` would also put this eraser before an outer one, after which it may have been fitted.
    """
    for key, hook in list(block._forward_hooks.items()):
        if getattr(hook, "func", None) is not _erase:
            block._forward_hooks.move_to_end(key)  # type: ignore[attr-defined]


def _moved(eraser: SiteEraser, device: torch.device) -> SiteEraser:
    projections = [
        Projection(each.left.to(device), each.right.to(device), each.centres.to(device))
        for each in eraser.projections
    ]
    return replace(eraser, projections=projections)
