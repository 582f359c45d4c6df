"""Run a step's forward and backward passes as one CUDA graph.

A step has hundreds of small kernels, and Python takes longer to launch them than a GPU to run them.
A graph launches them all at once, and the host packs the next batch while they run. It repeats the
same shapes at the same addresses, so each batch is padded and copied into the recorded one's place.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from compositional.models.seq2seq.batches import Batch, IdPairs, Shape, pack_pairs, round_up

SAMPLES = 200  # Batches that decide the shapes. The odd larger one runs without the graph.
ALIGNED = Shape(tokens=64, rows=1, length=8)  # What matrix products and attention run best on.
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
        self.weights = weights
        self.device = device
        self.shapes = shapes_for(samples)
        self.batch = self._packed(samples[0])
        with torch.cuda.device(device):
            self.graph = torch.cuda.CUDAGraph()
            side_stream = torch.cuda.Stream()
            side_stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side_stream):
                for _ in range(WARM_UPS):
                    passes(self.batch)
            torch.cuda.current_stream().wait_stream(side_stream)
            for weight in weights:  # The graph then writes each gradient, and does not add to it.
                weight.grad = None
            with torch.cuda.graph(self.graph, stream=side_stream):
                passes(self.batch)
        self.gradients = [weight.grad for weight in weights]

    def run(self, pairs: IdPairs) -> bool:
        """Give the weights this batch's gradients, unless it is too large. Says whether it did."""
        batch = self._packed(pairs)
        if (batch.source.shape, batch.target.shape) != self.shapes:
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
        return pack_pairs(sources, targets, self.device, at_least=self.shapes)


def shapes_for(samples: Sequence[IdPairs]) -> tuple[Shape, Shape]:
    """For the sources and the targets, the shapes that hold each of the batches."""
    source_shapes, target_shapes = [], []
    for pairs in samples:
        sources, targets = zip(*pairs, strict=True)
        batch = pack_pairs(sources, targets, torch.device("cpu"))
        source_shapes.append(batch.source.shape)
        target_shapes.append(batch.target.shape)
    return _enclosing(source_shapes), _enclosing(target_shapes)


def _enclosing(shapes: Sequence[Shape]) -> Shape:
    return Shape(
        tokens=round_up(max(shape.tokens for shape in shapes), ALIGNED.tokens),
        rows=round_up(max(shape.rows for shape in shapes), ALIGNED.rows),
        length=round_up(max(shape.length for shape in shapes), ALIGNED.length),
    )
