"""Fill forests up to a memory budget."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from compositional.core.hardware import free_bytes, ran_out
from compositional.core.progress import say
from compositional.models.pretrained.model import Model
from compositional.models.pretrained.prefix_tree import PrefixTree

T = TypeVar("T")
R = TypeVar("R")

CPU_BYTES = 400e6  # For the states of one pass. A CUDA GPU gives a quarter of its free memory.
FEWEST, MOST = 600, 8_000  # Tokens in one pass. With fewer, reading the weights takes the time.


def capacity(model: Model) -> int:
    """The tokens that one pass may hold. Each keeps a state, a key and a value at every layer."""
    config, device = model.config, model.network.device
    shared = getattr(config, "num_key_value_heads", config.num_attention_heads)
    numbers = len(model.layers) * config.hidden_size * (1 + 2 * shared / config.num_attention_heads)
    budget = free_bytes(device) / 4 if device.type == "cuda" else CPU_BYTES
    return min(max(int(budget / numbers / model.network.dtype.itemsize), FEWEST), MOST)


def in_batches(
    model: Model,
    items: Iterable[T],
    plant: Callable[[PrefixTree, T], object],
    harvest: Callable[[PrefixTree, list[T]], R],
    record: Sequence[str] = (),
) -> Iterator[R]:
    """`plant` items until a forest is full, run it, and yield its `harvest`.

    If the device runs out of memory, that batch and the later ones are made half as large.
    """
    limit = capacity(model)

    def through(some: Iterable[T]) -> Iterator[R]:
        nonlocal limit
        stream = iter(some)
        while True:
            forest, batch = PrefixTree(model, record), []
            for item in stream:
                plant(forest, item)
                batch.append(item)
                if len(forest) >= limit:
                    break
            if not batch:
                return
            size = len(forest)
            try:
                forest.run()
                found = [harvest(forest, batch)]
            except RuntimeError as error:
                if not ran_out(error) or len(batch) == 1:
                    raise
                found, limit = [], size // 2
                say(f"Out of memory: going on with {limit} tokens a pass.")
            del forest  # Here, where the error no longer holds it.
            yield from found or through(batch)

    return through(items)
