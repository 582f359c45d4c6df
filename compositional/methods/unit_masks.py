"""Subnetwork probing in a pretrained model, with a gate for each head and each MLP neuron.

A gate for each weight, with its gradient and Adam's moments, would take many times the model's
memory. So `Gated` gives each head's and neuron's output a weight of 1, and `masks.find_mask` gates
those, as it gates any other weights. The loss is the cross-entropy of the answers. L0 is the mean
of two shares, that of the heads and that of the neurons.

>>> from compositional import load
>>> model = load("HuggingFaceTB/SmolLM2-135M")
>>> {name: tuple(weights.shape) for name, weights in Gated(model).matrices().items()}
{'heads': (30, 9), 'neurons': (30, 1536)}
"""

import functools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from compositional.core.hardware import Hardware, to_device
from compositional.methods.masks import Mask, Probing, find_mask
from compositional.models.descent import Forward, Trainable
from compositional.models.pretrained.examples import Example, correct
from compositional.models.pretrained.gradients import Pass, Text
from compositional.models.pretrained.model import Model

READERS = {"heads": "attn_out", "neurons": "mlp_out"}  # The projection that reads each kind.


def find_unit_mask(
    model: Model,
    examples: Sequence[Example],
    validation: dict[str, list[Example]],
    settings: Probing,
    seed: int,
) -> Mask:
    """Its `keep` has "heads", [layer, head], and "neurons", [layer, neuron], on the CPU."""
    gated = Gated(model)
    with _frozen(model.network), gated.hooked():
        mask = find_mask(
            gated,
            examples,
            validation,
            settings,
            seed,
            model.hardware,
            correct=lambda _, held_out: correct(model, held_out),
        )
    return Mask({kind: keep.cpu() for kind, keep in mask.keep.items()}, mask.step, mask.history)


@contextmanager
def masked(model: Model, mask: Mask) -> Iterator[None]:
    """Inside this context, the heads and neurons that the mask drops output zero."""
    gated = Gated(model)
    with mask.applied(gated), gated.hooked():
        yield


def random_like(mask: Mask, seed: int) -> Mask:
    """The control: as many heads and neurons in each layer, chosen by chance."""
    rng = np.random.default_rng(seed)
    shuffled = {kind: rng.permuted(keep.numpy(), axis=1) for kind, keep in mask.keep.items()}
    return Mask({kind: torch.from_numpy(keep) for kind, keep in shuffled.items()})


class Gated(Trainable):
    """A model whose only weights multiply its heads' and neurons' outputs, inside `hooked`."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model  # It is no module, so its own weights are not among this one's.
        _, neurons = model.shape("mlp_out", 0)
        for kind, count in {"heads": model.heads, "neurons": neurons}.items():
            ones = torch.ones(len(model.layers), count, device=model.network.device)
            self.register_parameter(kind, nn.Parameter(ones, requires_grad=False))

    @contextmanager
    def hooked(self) -> Iterator[None]:
        with ExitStack() as hooks:
            for kind, site in READERS.items():
                for layer in range(len(self.model.layers)):
                    hook = functools.partial(self._scale, kind, layer)
                    projection = self.model.projection(site, layer)
                    hooks.enter_context(projection.register_forward_pre_hook(hook, prepend=True))
            yield

    def _scale(self, kind: str, layer: int, _projection: nn.Module, args: tuple[Tensor]) -> Tensor:
        [x] = args
        weights = getattr(self, kind)[layer].to(x.dtype)  # [unit]
        by_unit = x.unflatten(-1, (len(weights), -1))  # [..., unit, its width]
        return (by_unit * weights[:, None]).flatten(-2)

    def forward(self, examples: list[Example]) -> Tensor:
        """The logits for each token of each answer: [token, vocabulary]."""
        texts = [Text(each.prompt + each.answer[:-1], len(each.prompt) - 1) for each in examples]
        return Pass(self.model, texts).logits()

    def matrices(self) -> dict[str, Tensor]:
        return dict(self.named_parameters())

    def decayed(self) -> list[Tensor]:
        return []

    def tokenized(self, examples: Sequence[Example]) -> list[Example]:
        return list(examples)

    def loss(
        self, part: list[Example], batch: list[Example], *, forward: Forward, hardware: Hardware
    ) -> Tensor:
        answers = to_device(np.concatenate([each.answer for each in part]), hardware.device)
        tokens = sum(len(each.answer) for each in batch)
        return F.cross_entropy(forward(part), answers, reduction="sum") / tokens


@contextmanager
def _frozen(network: nn.Module) -> Iterator[None]:
    """A user's own network may have weights that would collect gradients."""
    with ExitStack() as stack:
        for weight in network.parameters():
            stack.callback(weight.requires_grad_, weight.requires_grad)
            weight.requires_grad_(False)
        yield
