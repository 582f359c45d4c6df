"""Take a step of descent on a batch's mean cross-entropy, on any device and in any dtype."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from compositional.core.checkpoints import State
from compositional.core.hardware import Hardware, not_finite
from compositional.core.memory import ran_out
from compositional.core.progress import say
from compositional.models.seq2seq.batches import IGNORED, Batch, pack_pairs
from compositional.models.seq2seq.replay import IdPairs, Replay


class Descent:
    """If memory runs out, batches are taken in more parts. A `penalty` is added to the loss."""

    def __init__(
        self,
        forward: Callable[[Batch], Tensor],
        optimizer: torch.optim.Optimizer,
        hardware: Hardware,
        penalty: Callable[[], Tensor] | None = None,
    ) -> None:
        self.forward, self.optimizer, self.hardware = forward, optimizer, hardware
        self.penalty, self.parts = penalty, 1
        self.weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        # Small gradients vanish in fp16, unless the loss is scaled up first.
        halved = hardware.dtype == torch.float16
        self.scaler = torch.amp.GradScaler(hardware.device.type, enabled=halved)
        self.replay: Replay | None = None

    def record(self, samples: Iterable[IdPairs]) -> None:
        """On CUDA, record the passes once, for batches that are no larger than these."""
        if self.hardware.device.type != "cuda" or not (samples := list(samples)):
            return

        def passes(batch: Batch) -> None:
            self._add(batch, (batch.labels != IGNORED).sum())
            self._add_penalty()

        try:
            self.replay = Replay(passes, self.weights, samples, self.hardware.device)
        except RuntimeError as error:
            reason = str(error).partition("\n")[0]
            say(f"A CUDA graph could not be recorded, so training will be slower. ({reason})")

    def gradients(self, pairs: IdPairs) -> None:
        if self.replay and self.replay.run(pairs):
            return
        tokens = sum(len(target) - 1 for _, target in pairs)
        # bf16 kernels are compiled for each shape, so it pays to have few shapes.
        multiple = 1 if self.hardware.dtype == torch.float32 else 32
        while True:
            self.optimizer.zero_grad()
            try:
                for part in range(self.parts):
                    sources, targets = zip(*pairs[part :: self.parts], strict=True)
                    self._add(pack_pairs(sources, targets, self.hardware.device, multiple), tokens)
                return self._add_penalty()
            except RuntimeError as error:
                if not ran_out(error) or self.parts * 2 > len(pairs):
                    raise
                self.parts *= 2
                say(f"Out of memory: going on with each batch in {self.parts} parts.")

    def step(self, pairs: IdPairs, max_gradient_norm: float | None = None) -> None:
        self.gradients(pairs)
        if max_gradient_norm:
            self.scaler.unscale_(self.optimizer)
            together = self.hardware.device.type != "mps"
            torch.nn.utils.clip_grad_norm_(self.weights, max_gradient_norm, foreach=together)
        self.scaler.step(self.optimizer)
        self.scaler.update()

    @torch.no_grad()
    def check_finite(self) -> None:
        if not torch.stack([weight.sum() for weight in self.weights]).isfinite().all():
            raise not_finite("Training", self.hardware.dtype)

    def state(self) -> State:
        """The weights and their moments, as flat tensors, and the scale of the loss."""
        self.check_finite()
        tensors = {
            f"{index}.{name}": value
            for index, weight in enumerate(self.weights)
            for name, value in {"weight": weight, **self.optimizer.state[weight]}.items()
        }
        return tensors, {"scaler": self.scaler.state_dict()}

    @torch.no_grad()
    def restore(self, tensors: dict[str, Tensor], record: dict[str, Any]) -> None:
        for index, weight in enumerate(self.weights):
            weight.copy_(tensors[f"{index}.weight"])
            self.optimizer.state[weight] = {
                name: tensors[f"{index}.{name}"].to(weight.device)
                for name in ("step", "exp_avg", "exp_avg_sq")
            }
        self.scaler.load_state_dict(record["scaler"])

    def _add(self, batch: Batch, tokens: int | Tensor) -> None:
        with self.hardware.autocast():
            logits = self.forward(batch)
        loss = F.cross_entropy(logits.float(), batch.labels, reduction="sum") / tokens
        self.scaler.scale(loss).backward()

    def _add_penalty(self) -> None:
        if self.penalty:
            self.scaler.scale(self.penalty()).backward()
