"""Two interventions on an encoder-decoder's choice of one token, which both reach its decoder.

**Attention knock-out** (Geva et al. 2023) stops some tokens from attending to others.

**A linear interchange** (Geiger et al. 2024) gives a token another sentence's value along one
direction d, and leaves the rest of its state h alone:

    h ← h + d dᵀ (h_donor − h)

Here d is the difference between the mean states of two kinds of sentence, at unit length, as in
Arora et al. (2024). Nothing is optimized, so it cannot be fitted to give a wanted output.

>>> from compositional.models.seq2seq.transformer import Architecture
>>> from compositional.models.training import untrained
>>> pairs = [("a b", "b"), ("b a", "a")]
>>> model = untrained(pairs, Architecture(8, 8, layers=1), seed=0)
>>> prefixes, [site] = Prefixes(model, pairs), sites(model, "decoder")
>>> [h] = prefixes.states([site], prefixes.last)
>>> [d] = mean_difference(h[None, :1], h[None, 1:])
>>> with interchanged(site, prefixes.last, d, donors=h.flip(0)):
...     [after] = prefixes.states([site], prefixes.last)
>>> torch.allclose(after, h.flip(0), atol=1e-5)  # Two states differ along d alone.
True
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from compositional.data.pairs import Pair
from compositional.models.seq2seq.batches import END, Packed, pack_pairs
from compositional.models.seq2seq.transformer import Transformer, View

Side = Literal["encoder", "decoder"]


class Prefixes:
    """Sources, each with the start of an output. The model's choice is the token that follows."""

    def __init__(self, model: Transformer, pairs: Sequence[Pair]) -> None:
        self.model = model
        sources, prefixes = zip(*model.tokenized(pairs), strict=True)
        self.batch = pack_pairs(sources, prefixes, model.device)
        self.last = (self.batch.labels == END).nonzero().flatten()  # [pair]: in the target's tokens

    @torch.no_grad()
    def choices(self) -> list[str]:
        ids = self.model(self.batch)[self.last].argmax(-1)
        return [self.model.target.decode([each]) for each in ids.tolist()]

    def at_words(self, words: Sequence[int]) -> Tensor:
        """Where one word of each source, counted from 0, is in the source's tokens: [pair]."""
        starts = (self.batch.source.positions == 0).nonzero().flatten()
        return starts + 1 + starts.new_tensor(words)

    def states(self, sites: Sequence[nn.Module], tokens: Tensor) -> Tensor:
        """What each site puts out at these tokens: [site, pair, width]."""
        found: list[Tensor] = []
        with ExitStack() as hooks:
            for site in sites:
                hook = site.register_forward_hook(lambda _, __, h: found.append(h[tokens]))
                hooks.enter_context(hook)
            self.choices()
        return torch.stack(found)


def sites(model: Transformer, side: Side) -> list[nn.Module]:
    """The modules that end each layer of one side."""
    return list(model.encoder[1::2] if side == "encoder" else model.decoder)


def mean_difference(first: Tensor, second: Tensor) -> Tensor:
    """d for each site: [site, width], from two sets of states, each [site, pair, width]."""
    return F.normalize(first.mean(1) - second.mean(1), dim=-1)


@contextmanager
def interchanged(site: nn.Module, tokens: Tensor, d: Tensor, donors: Tensor) -> Iterator[None]:
    """tokens: [pair], d: [width], and the donors' states at that site: [pair, width]."""

    def interchange(_: nn.Module, __: Any, h: Tensor) -> Tensor:
        amounts = (donors - h[tokens]) @ d
        return h.index_add(0, tokens, amounts[:, None] * d)

    with site.register_forward_hook(interchange):
        yield


@contextmanager
def knocked_out(model: Transformer, side: Side, hidden: Tensor) -> Iterator[None]:
    """No other token attends to the source's tokens that are `hidden`, a Boolean for each.

    That is in the encoder's self-attention, or in the decoder's cross-attention.
    """

    def hide(_: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        x, view, *memory = arguments
        blocked = _by_cell(hidden, view.keys)[:, None, None, :]  # [row, 1, 1, key]
        if side == "encoder":
            blocked = blocked & ~_by_cell(hidden, view.queries)[:, None, :, None]
        mask = view.mask.masked_fill(blocked, -math.inf)
        return x, View(view.queries, view.keys, mask), *memory

    attentions = list(model.encoder[::2])
    if side == "decoder":
        attentions = [layer.get_submodule("cross_attention") for layer in model.decoder]
    with ExitStack() as hooks:
        for attention in attentions:
            hooks.enter_context(attention.register_forward_pre_hook(hide))
        yield


def _by_cell(flags: Tensor, packed: Packed) -> Tensor:
    """From [token] to [row, length], with False in the empty cells."""
    return flags[packed.cells] & (packed.owners >= 0)
