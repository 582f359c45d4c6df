"""Subnetwork probing (Cao et al. 2021): learn which frozen weights to keep.

Each attention and feed-forward weight w gets a gate z, and the model uses wz. The gates are drawn
from the hard concrete distribution, so they have a gradient. Only their parameters θ learn:

    loss = cross-entropy + λ · mean of P(z > 0)

In the end the weights with θ > 0 are kept. Here a heavy penalty prunes a model that knows nothing:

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

import functools
import math
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn import functional as F

from compositional.core import arguments
from compositional.core.checkpoints import Checkpoint
from compositional.core.hardware import Hardware
from compositional.core.progress import progress
from compositional.data.pairs.pair import Pair
from compositional.models.seq2seq.batches import Batch
from compositional.models.seq2seq.descent import Descent
from compositional.models.seq2seq.evaluation import exact_match
from compositional.models.seq2seq.replay import SAMPLES
from compositional.models.seq2seq.transformer import Transformer
from compositional.models.training import batches, encoded, step_seed

BETA, GAMMA, ZETA = 2 / 3, -0.1, 1.1
INITIAL_THETA = math.log(5)  # An open gate: 0.9 after stretching.
NOISE = 2**23  # The places at which a matrix can start to read the noise.
SAVED_BYTES = 13  # For each gate: θ and two moments in fp32, and the best mask so far.

Check = dict[str, float]  # step, kept, and accuracy on the validation sets: dev and gen


@dataclass(frozen=True)
class Probing:
    """How a mask is trained, and when it stops."""

    steps: int  # At most.
    batch_size: int
    rate: float
    penalty: float = 1.0  # The paper's λ.
    check_every: int = 20
    tolerance: float = 0.03  # The in-distribution accuracy that a subnetwork may give up.
    patience: int | None = 12  # Checks to wait for a better mask. None takes the last step's.


@dataclass(frozen=True, eq=False, repr=False)
class Mask:
    """Which weights of each attention and feed-forward matrix a subnetwork keeps."""

    keep: dict[str, Tensor]
    step: int = 0  # The step of mask training that gave it.
    history: list[Check] = field(default_factory=list)

    @property
    def kept(self) -> float:
        """The share of maskable weights that are kept."""
        parts = self.keep.values()
        return int(sum(part.sum() for part in parts)) / sum(part.numel() for part in parts)

    @contextmanager
    def applied(self, model: Transformer) -> Iterator[None]:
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

    `noise` is logistic: log u − log(1 − u), for uniform u. Stretching past 0 and 1, and then
    clipping, is what lets a gate shut altogether.

    >>> import torch
    >>> hard_concrete(torch.tensor([-5.0, 0.0, 5.0]), noise=torch.zeros(3))
    tensor([0.0000, 0.5000, 1.0000])
    """
    _check_floats("theta", theta)
    _check_floats("noise", noise)
    s = (noise + theta).mul_(1 / BETA).sigmoid_()
    return F.hardtanh((s * (ZETA - GAMMA)).add_(GAMMA), 0, 1)  # A clamp, with a cheaper gradient.


def expected_l0(theta: Tensor) -> Tensor:
    """The expected share of `hard_concrete` gates that are not zero: a mask's penalty.

        mean of σ(θ − β log(−γ / ζ))

    >>> import torch
    >>> expected_l0(torch.tensor([-20.0, 20.0]))
    tensor(0.5000)
    """
    _check_floats("theta", theta)
    return torch.sigmoid(theta - BETA * math.log(-GAMMA / ZETA)).sum() / theta.numel()


def best(history: Sequence[Check], tolerance: float) -> Check:
    """The check that generalizes best, among those that keep in-distribution accuracy.

    The first check is the whole model. A tie goes to the later, sparser mask.
    """
    allowed = [check for check in history if check["dev"] >= history[0]["dev"] - tolerance - 1e-9]
    return max(allowed, key=lambda check: (check["gen"], check["step"]))


def find_mask(
    model: Transformer,
    pairs: Sequence[Pair],
    validation: dict[str, list[Pair]],
    settings: Probing,
    seed: int,
    hardware: Hardware,
    label: str = "mask",
    checkpoint: Checkpoint | None = None,
) -> Mask:
    """Train a gate for each weight on the pairs, and give the mask that the stopping rule takes.

    `validation` has the sets "dev" (in-distribution) and "gen" that the stopping rule reads.
    """
    weights = model.matrices()
    theta = {
        name: torch.full_like(weight, INITIAL_THETA, requires_grad=True)
        for name, weight in weights.items()
    }
    optimizer = torch.optim.Adam(theta.values(), settings.rate, fused=True)
    # Drawing noise costs more than the rest of a gate. So it is drawn once, and at each step
    # each matrix reads it from a random place on.
    generator = torch.Generator().manual_seed(seed)
    spare = max(weight.numel() for weight in weights.values())
    pool = torch.rand(NOISE + spare, generator=generator).logit(1e-6).to(model.device)
    noise = {name: torch.zeros_like(weight) for name, weight in weights.items()}

    def draw(step: int) -> None:
        rng = random.Random(step_seed(seed, step))
        for own in noise.values():  # In place, since a CUDA graph reads the same memory each time.
            own.copy_(pool.narrow(0, rng.randrange(NOISE), own.numel()).view_as(own))

    def gated(batch: Batch) -> Tensor:
        drawn = {name: w * hard_concrete(theta[name], noise[name]) for name, w in weights.items()}
        return functional_call(model, drawn, batch, tie_weights=False)

    def penalty() -> Tensor:
        return settings.penalty * torch.stack(list(map(expected_l0, theta.values()))).mean()

    def check(step: int) -> Mask:
        descent.check_finite()
        mask = Mask({name: gates.detach() > 0 for name, gates in theta.items()})
        with mask.applied(model), hardware.autocast():
            scores = {
                name: float(exact_match(model, items).double().mean())
                for name, items in validation.items()
            }
        history.append({"step": step, "kept": mask.kept, **scores})
        return mask

    def chosen() -> Check:
        return history[-1] if settings.patience is None else best(history, settings.tolerance)

    descent = Descent(gated, optimizer, hardware, penalty)
    history: list[Check] = []
    if checkpoint and (saved := checkpoint.load()):
        descent.restore(*saved)
        keep, history = {name: saved[0][name] for name in weights}, saved[1]["history"]
    else:
        keep = check(0).keep
    size = SAVED_BYTES * sum(weight.numel() for weight in weights.values())
    stream = functools.partial(batches, encoded(model, pairs), settings.batch_size, seed)
    descent.record(stream(range(min(SAMPLES, settings.steps))))
    steps = range(int(history[-1]["step"]), settings.steps)
    for done, batch in zip(progress(steps, label), stream(steps), strict=True):
        draw(step := done + 1)
        descent.step(batch)
        if step % settings.check_every and step < settings.steps:
            continue
        mask = check(step)
        waited = len(history) - 1 - history.index(chosen())
        if not waited:
            keep = mask.keep
        elif settings.patience is not None and waited >= settings.patience:
            break
        if checkpoint and checkpoint.due(size):
            tensors, record = descent.state()
            checkpoint.save(tensors | keep, record | {"history": history})
    return Mask(keep, int(chosen()["step"]), history)


def _check_floats(name: str, value: object) -> None:
    if not isinstance(value, Tensor) or not value.is_floating_point():
        raise arguments.refusal(name, "a tensor of floats", value)
