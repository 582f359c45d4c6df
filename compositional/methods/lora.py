"""LoRA (Hu et al. 2022): train a low-rank change to the weights.

A projection W becomes W + B A, and only the thin matrices B and A are trained. The caller gives the
loss, as `distillation` does.

Plain LoRA trains both with Adam. But a projection's inputs, its keys, have much in common, so a
step that is meant for one token moves all the others too. A `preconditioned` step divides that out,
as FOOF does (Benzing 2022). With the batch's keys as the rows of K, and the loss's gradients with
respect to A k as the rows of G,

    ΔA ∝ −Gᵀ (K Kᵀ + λI)⁻¹ K

It moves each token along its own gradient, and spares the batch's other tokens.

>>> from compositional import load
>>> from compositional.models.pretrained.encoding import Encoder
>>> from compositional.models.pretrained.generation import continuation
>>> model = load("HuggingFaceTB/SmolLM2-360M")
>>> prompt = Encoder(model).typed("The Colosseum is in the city of")
>>> [paris] = Encoder(model).answer(prompt, "Paris")
>>> def loss(step):
...     return -model.network(torch.tensor([prompt.ids])).logits[0, -1].log_softmax(0)[paris]
>>> edit = train(model, loss, steps=8, recipe=Recipe())
>>> continuation(model, prompt.ids, 1, edit.changes)
' Paris'
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import torch
from torch import Tensor

from compositional.core.checkpoints import Checkpoint
from compositional.core.progress import progress
from compositional.models.pretrained.edit import Edit, Term
from compositional.models.pretrained.model import PROJECTIONS, Model

LARGEST_KEY = 4  # Times the median. A text's first token has keys that are hundreds of times that.


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Both rates hold for the first half of the steps, and then fall to zero in a straight line."""

    rank: int = 64
    depths: tuple[float, float] = (0.2, 0.75)  # The layers between these shares of the model.
    learning_rate: float = 7e-4  # Adam's.
    preconditioned: bool = True  # Then Adam trains B alone.
    step_size: float = 0.016  # How far a step of A moves the outputs, as a share of their norm.
    ridge: float = 0.4  # λ, for keys whose median norm is 1.
    momentum: float = 0.6


def preconditioned_gradient(*, keys: Tensor, gradients: Tensor, ridge: float) -> Tensor:
    """Gᵀ (K Kᵀ + λI)⁻¹ K: [rank, inputs]. K: [token, inputs]. G: [token, rank]."""
    identity = torch.eye(len(keys), device=keys.device)
    return torch.linalg.solve(keys @ keys.T + ridge * identity, gradients).T @ keys


def layers_between(model: Model, depths: tuple[float, float]) -> range:
    """Those from one share of the model's depth up to another. There is at least one."""
    low, high = (int(share * len(model.layers)) for share in depths)
    return range(low, max(high, low + 1))


def train(
    model: Model,
    loss: Callable[[int], Tensor],
    *,
    steps: int,
    recipe: Recipe,
    checkpoint: Checkpoint | None = None,
) -> Edit:
    """Minimise `loss(step)`, which makes one pass with gradients through the adapted model."""
    generator = torch.Generator().manual_seed(0)
    factors = [
        _Factors(model, site, layer, recipe, generator)
        for layer in layers_between(model, recipe.depths)
        for site in PROJECTIONS
    ]
    weights = [each.b for each in factors]
    if not recipe.preconditioned:
        weights += [each.a for each in factors]
    adam = torch.optim.Adam(weights, betas=(0.8, 0.98))
    first_step = _resume(factors, adam, checkpoint)

    with ExitStack() as hooks, torch.enable_grad():
        for each in factors:
            projection = model.projection(each.site, each.layer)
            hooks.enter_context(projection.register_forward_hook(each.add_to_output))
        for step in progress(range(first_step, steps), "fitting"):
            value = loss(step)
            adam.zero_grad()
            # Naming the inputs leaves the model's own weights without gradients.
            value.backward(inputs=[*weights, *(each.projected for each in factors)])
            rate = min(1, 2 * (1 - step / steps))
            adam.param_groups[0]["lr"] = rate * recipe.learning_rate
            adam.step()
            for each in factors if recipe.preconditioned else ():
                each.step(rate, recipe)
            state = _training_state(factors, adam)
            if checkpoint and checkpoint.due(sum(part.nbytes for part in state.values())):
                checkpoint.save(state, {"steps": step + 1})
    terms = [Term(each.site, each.layer, each.a.detach(), each.b.detach()) for each in factors]
    return Edit(tuple(terms))


class _Factors:
    """One projection's A, [rank, inputs], and B, [outputs, rank], in fp32. One starts at zero."""

    def __init__(
        self, model: Model, site: str, layer: int, recipe: Recipe, generator: torch.Generator
    ) -> None:
        self.site, self.layer = site, layer
        outputs, inputs = model.shape(site, layer)
        rank = min(recipe.rank, outputs)
        if recipe.preconditioned:  # A random A would read every token, and so could spare none.
            a = torch.zeros(rank, inputs)
            b = torch.linalg.qr(torch.randn(outputs, rank, generator=generator)).Q.contiguous()
        else:  # As in peft.
            a = (2 * torch.rand(rank, inputs, generator=generator) - 1) / inputs**0.5
            b = torch.zeros(outputs, rank)
        self.a = a.to(model.network.device).requires_grad_()
        self.b = b.to(model.network.device).requires_grad_()
        self.velocity = torch.zeros_like(self.a)

    def add_to_output(self, _: object, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        """A forward hook: W k + B (A k). It keeps what `step` needs."""
        keys = inputs[0]  # [..., inputs]
        projected = keys @ self.a.to(keys.dtype).T  # [..., rank]
        if torch.is_grad_enabled():
            self.keys, self.projected = keys.detach(), projected
            self.output_norm = output.detach().float().norm(dim=-1).median()
        return output + projected @ self.b.to(keys.dtype).T

    @torch.no_grad()
    def step(self, rate: float, recipe: Recipe) -> None:
        """A preconditioned step of A, with momentum."""
        assert self.projected.grad is not None
        keys = self.keys.flatten(0, -2).float()
        norms = keys.norm(dim=1, keepdim=True)
        scaled = keys / (norms / LARGEST_KEY).clamp(min=norms.median())
        gradients = self.projected.grad.flatten(0, -2).float()
        direction = preconditioned_gradient(keys=scaled, gradients=gradients, ridge=recipe.ridge)

        # B's columns are near unit length, so the outputs move about as far as A k does.
        moved = (scaled @ direction.T * norms.median()).square().sum(1).mean().sqrt()
        if moved > 0:
            self.velocity.lerp_(direction * (self.output_norm / moved), 1 - recipe.momentum)
        self.a -= rate * recipe.step_size * self.velocity


def _training_state(factors: Sequence[_Factors], adam: torch.optim.Adam) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for at, each in enumerate(factors):
        tensors |= {f"{at}.a": each.a, f"{at}.b": each.b, f"{at}.velocity": each.velocity}
    for at, weight in enumerate(adam.param_groups[0]["params"]):
        tensors |= {f"{at}.{name}": value for name, value in adam.state[weight].items()}
    return tensors


def _resume(
    factors: Sequence[_Factors], adam: torch.optim.Adam, checkpoint: Checkpoint | None
) -> int:
    """Load any saved training state, and give the number of steps that it had taken."""
    saved = checkpoint.load() if checkpoint else None
    if not saved:
        return 0
    tensors, record = saved
    for name, tensor in _training_state(factors, adam).items():
        tensor.data.copy_(tensors[name])
    moments = {
        at: {name: tensors[f"{at}.{name}"] for name in ("step", "exp_avg", "exp_avg_sq")}
        for at in range(len(adam.param_groups[0]["params"]))
    }
    adam.load_state_dict(adam.state_dict() | {"state": moments})
    return record["steps"]
