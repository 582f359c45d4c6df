"""Run many items through prefix trees, each as large as the memory allows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from compositional.core.hardware import free_bytes, ran_out
from compositional.core.progress import say
from compositional.models.pretrained.model import Model
from compositional.models.pretrained.prefix_tree import PrefixTree

Item = TypeVar("Item")
Result = TypeVar("Result")

CPU_BYTES = 400e6  # For the states of one pass. A CUDA GPU gives a quarter of its free memory.
MIN_NODES = 600  # In one pass. With fewer, reading the weights takes the time.
MAX_NODES = 8_000


def capacity(model: Model) -> int:
    """The nodes that one pass may hold. Each keeps a state, a key and a value at every layer."""
    config, network = model.config, model.network
    heads = config.num_attention_heads
    key_heads = getattr(config, "num_key_value_heads", heads)
    numbers_per_node = len(model.layers) * config.hidden_size * (1 + 2 * key_heads / heads)
    budget = free_bytes(network.device) / 4 if network.device.type == "cuda" else CPU_BYTES
    nodes = int(budget / numbers_per_node / network.dtype.itemsize)
    return min(max(nodes, MIN_NODES), MAX_NODES)


def in_batches(
    model: Model,
    items: Iterable[Item],
    add: Callable[[PrefixTree, Item], object],
    read: Callable[[PrefixTree, list[Item]], Result],
    record: Sequence[str] = (),
) -> Iterator[Result]:
    """`add` items until a tree is full, run it, and yield what `read` gives for that batch.

    If the device runs out of memory, that batch and the later ones are made half as large.
    """
    limit = capacity(model)

    def fill(stream: Iterator[Item]) -> tuple[PrefixTree, list[Item]]:
        tree = PrefixTree(model, record)
        batch = []
        for item in stream:
            add(tree, item)
            batch.append(item)
            if len(tree) >= limit:
                break
        return tree, batch

    def results(stream: Iterator[Item]) -> Iterator[Result]:
        nonlocal limit
        while True:
            tree, batch = fill(stream)
            if not batch:
                return
            size = len(tree)
            fitted = True
            try:
                tree.run()
                result = read(tree, batch)
            except RuntimeError as error:
                if not ran_out(error) or len(batch) == 1:
                    raise
                fitted = False
                limit = size // 2
                say(f"Out of memory: going on with {limit} tokens a pass.")
            del tree  # Here, where no error's traceback holds its memory.
            if fitted:
                yield result
            else:
                yield from results(iter(batch))

    return results(iter(items))
