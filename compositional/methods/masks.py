"""Subnetwork probing (Cao et al. 2021): learn which of a model's frozen weights to keep.

Each attention and feed-forward weight w gets a gate z, and the model uses w · z in its place. The
gates are random, and only their parameters θ learn:

    z ~ hard concrete(θ)                                     `hard_concrete`
    L0(θ) = the expected share of gates with z > 0           `expected_l0`
    loss = cross-entropy of the gated model + λ · L0(θ)      `mask_trainer`

As in Kumon and Yanaka's code, L0 is taken for each matrix, and the loss has the mean of those. So a
gate of a large matrix costs less than one of a small matrix.

In the end the weights with θ > 0 are kept (`Mask.from_gates`). `find_mask` is the training loop.
Here a heavy penalty prunes a model that knows nothing:

>>> from compositional.core.hardware import choose
>>> from compositional.models.training import untrained
>>> from compositional.models.seq2seq.transformer import Architecture
>>> pairs = [("a b", "b a"), ("b c", "c b")]
>>> model = untrained(pairs, Architecture(8, 8, layers=1), seed=0).requires_grad_(False)
>>> probing = Probing(steps=5, batch_size=2, rate=1.0, penalty=1e4, patience=None)
>>> mask = find_mask(model, pairs, {}, probing, seed=0, hardware=choose("cpu"))
>>> mask.kept < 0.1
True
"""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn import functional as F

from compositional.core import arguments
from compositional.core.checkpoints import Checkpoint
from compositional.core.files import Tensors
from compositional.core.hardware import Hardware
from compositional.core.progress import progress
from compositional.models.descent import Descent, Trainable
from compositional.models.seq2seq.evaluation import exact_match
from compositional.models.training import batches, step_seed

BETA = 2 / 3  # The gates' temperature.
GAMMA, ZETA = -0.1, 1.1  # The interval that they are stretched to.
INITIAL_THETA = math.log(5)  # The authors' start, at which most draws of a gate are 1.

# A mask's `step`, the share of weights `kept`, and its accuracy on the sets `dev` and `gen`.
Check = dict[str, float]


@dataclass(frozen=True)
class Probing:
    """How a mask is trained, and when it stops."""

    steps: int  # At most.
    batch_size: int
    rate: float  # Adam's learning rate.
    penalty: float = 1.0  # λ. The default is that of the authors' code.
    check_every: int = 20  # In steps.
    tolerance: float = 0.03  # The in-distribution accuracy that a subnetwork may give up.
    patience: int | None = 12  # Checks to wait for a better mask. None takes the last step's.
    # Adam's β₁. The default is torch's. A short run at a high rate does far better with none.
    momentum: float = 0.9


@dataclass(frozen=True, eq=False, repr=False)
class Mask:
    """Which weights of each attention and feed-forward matrix a subnetwork keeps."""

    keep: dict[str, Tensor]  # By matrix: Booleans, in its shape.
    step: int = 0  # The step of mask training that gave it.
    history: list[Check] = field(default_factory=list)

    @classmethod
    def from_gates(cls, theta: Tensors) -> "Mask":
        """Keep the weights whose gate has θ > 0."""
        return cls({name: values.detach() > 0 for name, values in theta.items()})

    @property
    def kept(self) -> float:
        """The share of maskable weights that are kept."""
        kept = sum(keep.sum() for keep in self.keep.values())
        return int(kept) / sum(keep.numel() for keep in self.keep.values())

    @contextmanager
    def applied(self, model: Trainable) -> Iterator[None]:
        """Inside this context, the model is the subnetwork."""
        weights = model.matrices()
        originals = {name: weight.data for name, weight in weights.items()}
        try:
            for name, weight in weights.items():
                weight.data = weight.data * self.keep[name].to(weight.device)
            yield
        finally:
            for name, weight in weights.items():
                weight.data = originals[name]


def hard_concrete(theta: Tensor, noise: Tensor) -> Tensor:
    """Gates in [0, 1] that can be exactly 0 or 1, and yet have a gradient (Louizos et al. 2018).

        z = clip(σ((noise + θ) / β) · (ζ − γ) + γ, 0, 1), with β = 2/3 and (γ, ζ) = (−0.1, 1.1)

    `noise` is logistic: log u − log(1 − u), for uniform u. It has the shape of `theta`, as the
    gates do. Stretching past 0 and 1, and then clipping, is what lets a gate shut altogether.

    >>> import torch
    >>> hard_concrete(torch.tensor([-5.0, 0.0, 5.0]), noise=torch.zeros(3))
    tensor([0.0000, 0.5000, 1.0000])
    """
    _check_floats("theta", theta)
    _check_floats("noise", noise)
    # There is a gate for each weight, so it pays to work in place.
    concrete = (noise + theta).mul_(1 / BETA).sigmoid_()
    stretched = (concrete * (ZETA - GAMMA)).add_(GAMMA)
    return F.hardtanh(stretched, 0, 1)  # It clips, with a cheaper gradient than `clamp` has.


def expected_l0(theta: Tensor) -> Tensor:
    """The expected share of `hard_concrete` gates that are not zero: a mask's L0 penalty.

        mean of σ(θ − β log(−γ / ζ))

    >>> import torch
    >>> expected_l0(torch.tensor([-20.0, 20.0]))
    tensor(0.5000)
    """
    _check_floats("theta", theta)
    chance_open = torch.sigmoid(theta - BETA * math.log(-GAMMA / ZETA))
    return chance_open.sum() / theta.numel()


def mask_trainer(
    model: Trainable, theta: Tensors, noise: Tensors, settings: Probing, hardware: Hardware
) -> Descent:
    """Adam's descent, in θ alone, on: cross-entropy of the gated model + λ · L0(θ).

    `theta` and `noise` have a tensor for each of the model's matrices, in its shape. Each step
    reads `noise` afresh.
    """
    weights = model.matrices()

    def gated_model(batch: Any) -> Any:
        gated = {}
        for name, weight in weights.items():
            gates = hard_concrete(theta[name], noise[name])
            # Autocast would cast it later, when it has left the processor's cache.
            gated[name] = (weight * gates).to(hardware.dtype)
        return functional_call(model, gated, (batch,), tie_weights=False)

    def l0_penalty() -> Tensor:
        by_matrix = torch.stack([expected_l0(values) for values in theta.values()])
        return settings.penalty * by_matrix.mean()

    betas = (float(settings.momentum), 0.999)
    optimizer = torch.optim.Adam(theta.values(), settings.rate, betas, fused=True)
    return Descent(model, optimizer, hardware, forward=gated_model, penalty=l0_penalty)


def stopping_rule(history: Sequence[Check], settings: Probing) -> Check:
    """The check whose mask is taken. With no `patience` it is the last, as in the paper.

    Otherwise it is the one that generalizes best, among those that keep the in-distribution
    accuracy of the first, which is the whole model. A tie goes to the later, sparser mask.
    """
    if settings.patience is None:
        return history[-1]
    least = history[0]["dev"] - settings.tolerance - 1e-9
    allowed = [check for check in history if check["dev"] >= least]
    return max(allowed, key=lambda check: (check["gen"], check["step"]))


def find_mask(
    model: Trainable,
    examples: Sequence[Any],
    validation: dict[str, list[Any]],
    settings: Probing,
    seed: int,
    hardware: Hardware,
    *,
    correct: Callable[[Any, list[Any]], Tensor] = exact_match,
    label: str = "mask",
    checkpoint: Checkpoint | None = None,
) -> Mask:
    """Train a gate for each weight on the examples, and give the mask that the rule takes.

    `validation` has the sets that the rule reads: "dev", which is in-distribution, and "gen".
    `correct` says which of a set the model gets right.
    """
    theta = {
        name: torch.full_like(weight, INITIAL_THETA, requires_grad=True)
        for name, weight in model.matrices().items()
    }
    noise = _LogisticNoise(model, seed)
    descent = mask_trainer(model, theta, noise.by_matrix, settings, hardware)

    def validate(mask: Mask, step: int) -> Check:
        descent.check_finite()
        check = {"step": step, "kept": mask.kept}
        with mask.applied(model), hardware.autocast():
            for name, held_out in validation.items():
                check[name] = float(correct(model, held_out).double().mean())
        return check

    if resumed := _resume(checkpoint, descent, model):
        best, history = resumed
    else:
        best = Mask.from_gates(theta)
        history = [validate(best, step=0)]

    remaining = range(int(history[-1]["step"]), settings.steps)
    stream = batches(model.tokenized(examples), settings.batch_size, seed, remaining)
    for done, batch in zip(progress(remaining, label), stream, strict=True):
        step = done + 1
        noise.draw(step)
        descent.step(batch)
        if step % settings.check_every == 0 or step == settings.steps:
            mask = Mask.from_gates(theta)
            history.append(validate(mask, step))
            checks_since_best = len(history) - 1 - history.index(stopping_rule(history, settings))
            if checks_since_best == 0:
                best = mask
            elif settings.patience is not None and checks_since_best >= settings.patience:
                break
            _save_if_due(checkpoint, descent, best, history)
    return Mask(best.keep, int(stopping_rule(history, settings)["step"]), history)


# What follows is for speed and for checkpoints, and is no part of the method.

_NOISE_STARTS = 2**23
_SAVED_BYTES = 13  # For each gate: θ and two moments in fp32, and the best mask so far.


class _LogisticNoise:
    """log u − log(1 − u) for each gate, with u uniform.

    Drawing it costs more than the rest of a gate. So a long pool is drawn once, and at each step
    each matrix reads that from a random place on.
    """

    def __init__(self, model: Trainable, seed: int) -> None:
        self._weights = model.matrices()
        largest = max(self._weights.values(), key=torch.numel)
        generator = torch.Generator().manual_seed(seed)
        uniform = torch.rand(_NOISE_STARTS + largest.numel(), generator=generator)
        self._pool = uniform.logit_(1e-6).to(largest.device, largest.dtype)
        self._seed = seed
        self.by_matrix: Tensors = {}

    def draw(self, step: int) -> None:
        """It fills `by_matrix`, which the trainer holds, with views of the pool."""
        rng = random.Random(step_seed(self._seed, step))
        for name, weight in self._weights.items():
            start = rng.randrange(_NOISE_STARTS)
            self.by_matrix[name] = self._pool.narrow(0, start, weight.numel()).view(weight.shape)


def _save_if_due(
    checkpoint: Checkpoint | None, descent: Descent, best: Mask, history: list[Check]
) -> None:
    gates = sum(keep.numel() for keep in best.keep.values())
    if checkpoint and checkpoint.due(_SAVED_BYTES * gates):
        tensors, record = descent.state()
        checkpoint.save(tensors | best.keep, record | {"history": history})


def _resume(
    checkpoint: Checkpoint | None, descent: Descent, model: Trainable
) -> tuple[Mask, list[Check]] | None:
    """If a state was saved, take the descent back to it, and give its best mask and history."""
    saved = checkpoint.load() if checkpoint else None
    if saved is None:
        return None
    tensors, record = saved
    descent.restore(tensors, record)
    return Mask({name: tensors[name] for name in model.matrices()}), record["history"]


def _check_floats(name: str, value: object) -> None:
    if not isinstance(value, Tensor) or not value.is_floating_point():
        raise arguments.refusal(name, "a tensor of floats", value)
