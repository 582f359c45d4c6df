"""Fitting an eraser at every layer, against `LeaceFitter` with plain hooks; and a subnetwork."""

import time
from contextlib import ExitStack, suppress
from functools import partial

import numpy as np
import torch
from concept_erasure import LeaceEraser, LeaceFitter
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from benchmarks.measure import peak_memory, seconds
from compositional import Sizes, generate, load
from compositional.core.hardware import Hardware
from compositional.data.grammar.lexicon import word_class
from compositional.data.labelled_texts import classes_of
from compositional.experiments.pretrained import tokens
from compositional.methods.common.moments import Moments
from compositional.methods.conditional_leace import leace_given
from compositional.methods.layer_scrubbing import LabelledTokens, fit_layer_erasers
from compositional.methods.leace import Projection
from compositional.models.pretrained.encoding import Encoder
from compositional.models.pretrained.model import Model
from compositional.models.pretrained.products import fast_products
from compositional.papers.pretrained.sentences import sentences

MODEL = "HuggingFaceTB/SmolLM2-135M"
BATCH_SIZE = 96  # About as many tokens as one of our packs.
EXACT = {"shrinkage": False, "constrain_cov_trace": False, "svd_tol": 1e-8}


@torch.no_grad()
def run(hardware: Hardware, brief: bool) -> None:
    """Each is run once, since the peer takes minutes."""
    model = load(MODEL, device=hardware.device, dtype=hardware.dtype)
    texts = _word_classes(model, 4_000 if brief else 20_000)
    layers = range(len(model.layers))
    clock = time.process_time if torch.get_num_threads() == 1 else time.perf_counter
    solves = []

    def timed_solve(_site: int, _group: int, moments: Moments) -> Projection:
        start = clock()
        found = leace_given(moments)  # It waits for a GPU, to learn its rank.
        solves.append(clock() - start)
        return found

    with peak_memory(hardware) as peak:  # Before the peer has taken any.
        ours = seconds(partial(fit_layer_erasers, model, texts, layers, fit=timed_solve), hardware)
    peer = _Peer(model, texts)
    one_pass = seconds(peer.forward, hardware)
    print(f"{len(texts.classes):,} tokens, {len(layers)} layers of {MODEL}")
    print(f"One forward pass, without the unembedding: {one_pass:.1f} s")
    print(
        f"Ours: {ours:.1f} s, of which {sum(solves):.1f} s are solves. The rest is"
        f" {(ours - sum(solves)) / one_pass:.1f} passes. The peak is {peak[0] / 1e9:.1f} GB.",
        flush=True,
    )
    theirs = seconds(partial(peer.fit, layers), hardware)
    print(f"LeaceFitter, a pass for each layer: {theirs:.1f} s, {theirs / ours:.1f}×", flush=True)
    _check_the_erasers(load(MODEL, device=hardware.device, dtype="float32"))


def subnetwork(hardware: Hardware, brief: bool) -> None:
    """The whole call, for 200 pairs and 200 more to keep."""
    model = load(MODEL, device=hardware.device, dtype=hardware.dtype)
    pairs, keep = (
        [(each.prompt, each.verb) for each in sentences("fit") if each.has_distractor == kind][:200]
        for kind in (True, False)
    )
    with peak_memory(hardware) as peak:
        took = seconds(lambda: print(model.subnetwork(pairs, keep=keep)), hardware)
    print(f"It took {took:.0f} s. The peak is {peak[0] / 1e9:.1f} GB.")


def _word_classes(model: Model, count: int) -> LabelledTokens:
    """About that many tokens of Part II's language, with each word's class."""
    corpus = generate(Sizes(train=count // 4, dev=1, test=1, gen=1, concepts=1))
    lines = [sentence.english for sentence in corpus.train]
    classes = classes_of("labels", lines, [list(map(word_class, line.split())) for line in lines])
    texts = tokens.tokenized(Encoder(model), lines, classes, None)
    return tokens.joined(texts[: np.cumsum([len(text.ids) for text in texts]).searchsorted(count)])


def _check_the_erasers(model: Model) -> None:
    """In fp32, on fewer tokens and layers. In bf16 each side's rounding would compound."""
    texts, layers = _word_classes(model, 4_000), [0, 2, 4, 6]
    ours = fit_layer_erasers(model, texts, layers).by_layer
    peer = _Peer(model, texts)
    theirs = peer.fit(layers)
    gaps = []
    for layer in layers:
        x = peer.last_states[layer]
        anywhere = x.new_zeros(len(x), dtype=torch.long)
        change = x - theirs[layer](x)
        gaps.append(float((x - ours[layer](x, anywhere, anywhere) - change).norm() / change.norm()))
    if not max(gaps) < 0.01:
        raise AssertionError(f"LeaceFitter disagrees with us, by {gaps}.")
    print(f"The two erasers change a state alike, within {max(gaps):.0e} of the change.")


class _Reached(Exception):
    """Stops a pass at the layer that is being fitted."""


class _Peer:
    """Padded batches, sorted by length, through plain transformers with our fast products."""

    def __init__(self, model: Model, texts: LabelledTokens) -> None:
        self.model = model
        self.classes = int(texts.classes.max()) + 1
        self.last_states: dict[int, Tensor] = {}  # By layer, those of the last batch.
        labels = torch.tensor(texts.classes).split([len(ids) for ids in texts.ids])
        rows = sorted(
            zip(map(torch.tensor, texts.ids), labels, strict=True), key=lambda r: len(r[0])
        )
        self.batches = []
        for start in range(0, len(rows), BATCH_SIZE):
            ids, own = zip(*rows[start : start + BATCH_SIZE], strict=True)
            padded = pad_sequence(list(ids), True), pad_sequence(list(own), True, padding_value=-1)
            self.batches.append([each.to(model.network.device) for each in padded])

    def forward(self) -> None:
        for ids, _ in self.batches:
            self._pass(ids)

    def fit(self, layers: range | list[int]) -> dict[int, LeaceEraser]:
        def erase(eraser: LeaceEraser, _block: object, _args: object, x: Tensor) -> Tensor:
            return torch.cat([x[:, :1], eraser(x[:, 1:].double()).to(x.dtype)], dim=1)

        erasers = {}
        with ExitStack() as hooks:
            for layer in layers:
                erasers[layer] = self._fit_one(layer)
                hook = partial(erase, erasers[layer])
                hooks.enter_context(self.model.layers[layer].register_forward_hook(hook))
        return erasers

    def _fit_one(self, layer: int) -> LeaceEraser:
        width, device = self.model.config.hidden_size, self.model.network.device
        fitter = LeaceFitter(width, self.classes, device=device, dtype=torch.float64, **EXACT)

        def update(labels: Tensor, _block: object, _args: object, x: Tensor) -> None:
            self.last_states[layer] = x[labels >= 0].double()
            fitter.update(self.last_states[layer], F.one_hot(labels[labels >= 0], self.classes))
            raise _Reached

        block = self.model.layers[layer]
        for ids, labels in self.batches:
            with block.register_forward_hook(partial(update, labels)), suppress(_Reached):
                self._pass(ids)
        return fitter.eraser

    def _pass(self, ids: Tensor) -> None:
        with fast_products(self.model.unembedding):
            self.model.decoder(ids, use_cache=False)
