"""Run a step's forward and backward passes as one CUDA graph.

A step has hundreds of small kernels, and Python takes longer to launch them than a GPU to run them.
A graph launches them all at once, and the host packs the next batch while they run. It repeats the
same shapes at the same addresses, so each batch is padded and copied into the recorded one's place.
"""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

from compositional.models.seq2seq.batches import Batch, Ids, Room, pack_pairs

IdPairs = list[tuple[Ids, Ids]]

SAMPLES = 200  # Batches that decide the shapes. The odd larger one runs without the graph.
ALIGNED = Room(tokens=64, rows=1, length=8)  # What matrix products and fused attention run best on.
WARM_UPS = 3  # Libraries choose their kernels and take their workspaces before the recording.


class Replay:
    """`passes` must leave a gradient in each of the weights, and read nothing back to the host."""

    def __init__(
        self,
        passes: Callable[[Batch], None],
        weights: Sequence[Tensor],
        samples: Sequence[IdPairs],
        device: torch.device,
    ) -> None:
        self.weights, self.device = weights, device
        self.rooms = room_for(samples)
        self.batch = self._packed(samples[0])
        with torch.cuda.device(device):
            self.graph, aside = torch.cuda.CUDAGraph(), torch.cuda.Stream()
            aside.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(aside):
                for _ in range(WARM_UPS):
                    passes(self.batch)
            torch.cuda.current_stream().wait_stream(aside)
            for weight in weights:  # The graph then writes each gradient, and does not add to it.
                weight.grad = None
            with torch.cuda.graph(self.graph, stream=aside):
                passes(self.batch)
        self.gradients = [weight.grad for weight in weights]

    def run(self, pairs: IdPairs) -> bool:
        """Give the weights this batch's gradients, unless it is too large. Says whether it did."""
        batch = self._packed(pairs)
        if (batch.source.room, batch.target.room) != self.rooms:
            return False
        for recorded, new in zip(self.batch.tensors(), batch.tensors(), strict=True):
            recorded.copy_(new)
        self.graph.replay()
        if self.weights[0].grad is not self.gradients[0]:  # A larger batch came between.
            for weight, gradient in zip(self.weights, self.gradients, strict=True):
                weight.grad = gradient
        return True

    def _packed(self, pairs: IdPairs) -> Batch:
        sources, targets = zip(*pairs, strict=True)
        return pack_pairs(sources, targets, self.device, least=self.rooms)


def room_for(samples: Sequence[IdPairs]) -> tuple[Room, Room]:
    """For the sources and the targets, the sizes that hold each of the batches."""

    def holding(rooms: Iterable[Room]) -> Room:
        most = map(max, zip(*rooms, strict=True))
        return Room(*(size + -size % step for size, step in zip(most, ALIGNED, strict=True)))

    packed = []
    for pairs in samples:
        sources, targets = zip(*pairs, strict=True)
        packed.append(pack_pairs(sources, targets, torch.device("cpu")))
    return holding(b.source.room for b in packed), holding(b.target.room for b in packed)
