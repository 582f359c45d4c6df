"""Cache an analysis a part at a time, so that an interrupted run goes on where it stopped."""

import ctypes
import functools
import platform
import uuid
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd
import torch
import transformers
from torch import Tensor, nn

from compositional.core.cache import Result, cached
from compositional.core.checkpoints import Checkpoint
from compositional.core.digests import digest
from compositional.core.progress import progress
from compositional.models.pretrained.prompts import Prompter

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # By size, in bytes.


def identity(prompter: Prompter) -> str:
    """All that decides the model's answers at this moment, for cache keys.

    It reads the weights themselves, since a name says nothing of an edit that is applied, or of
    a step of training that a user took since the last call.
    """
    model = prompter.model
    if _has_hooks(model.network):
        return uuid.uuid4().hex  # A hook may do anything, so no earlier result will do.
    config = model.network.config.to_dict()
    config.pop("_name_or_path", None)
    return digest(
        [
            {name: _checksum(weight) for name, weight in model.network.state_dict().items()},
            repr(sorted(config.items())),
            zlib.crc32(model.tokenizer.backend_tokenizer.to_str().encode()),
            sorted(map(str, model.stop_tokens)),
            [prompter.style, prompter.opening, model.hardware, transformers.__version__],
        ]
    )


def in_parts(
    size: int,
    analysis: Callable[..., pd.DataFrame],
    prompter: Prompter,
    items: Sequence[Any],
    /,
    *args: Any,
    **kwargs: Any,
) -> pd.DataFrame:
    """`analysis(prompter, items, *args, **kwargs)`, cached for `size` of the items at a time."""
    model_key = identity(prompter)

    def table_of(part: Sequence[Any]) -> pd.DataFrame:
        @functools.wraps(analysis)  # The cache's key then follows that analysis's code alone.
        def compute(_: Checkpoint) -> Result:
            record = analysis(prompter, part, *args, **kwargs).to_dict("split", index=False)
            if platform.libc_ver()[0] == "glibc":
                # Passes of many sizes leave holes in the heap, which would add up over a long run.
                ctypes.CDLL(None).malloc_trim(0)
            return {}, record

        _, record = cached(analysis.__name__, [model_key, part, args, kwargs], compute)
        return pd.DataFrame(record["data"], columns=record["columns"])

    # With no items there is still one part, which gives the columns.
    parts = [items[start : start + size] for start in range(0, max(len(items), 1), size)]
    tables = [table_of(part) for part in progress(parts, analysis.__name__.replace("_", " "))]
    # An empty table has no dtypes, and would spoil the others'.
    filled = [table for table in tables if len(table)]
    return pd.concat(filled or tables[:1], ignore_index=True)


def _has_hooks(network: nn.Module) -> bool:
    for module in network.modules():
        for hook in [*module._forward_hooks.values(), *module._forward_pre_hooks.values()]:
            # transformers leaves harmless ones of its own, once it has given hidden states.
            if not getattr(hook, "__module__", "").startswith("transformers."):
                return True
    return False


def _checksum(weight: Tensor) -> Tensor:
    """The sums of the bits of each row and column: exact, and many times faster than a hash."""
    integer = _INTEGERS[weight.dtype.itemsize]
    bits = torch.atleast_2d(weight.view(integer)).flatten(1)
    return torch.cat([bits.sum(0, dtype=integer), bits.sum(1, dtype=integer)])
