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
from torch import Tensor

from compositional.core.cache import Result, cached
from compositional.core.checkpoints import Checkpoint
from compositional.core.digests import digest
from compositional.core.progress import progress
from compositional.models.pretrained.prompts import Prompter


def identity(prompter: Prompter) -> str:
    """All that decides the model's answers as it is now, for cache keys.

    It reads the weights themselves, since a name says nothing of an edit that is applied, or of
    a step of training that a user took since the last call.
    """
    model, network = prompter.model, prompter.model.network
    hooks = (
        h
        for m in network.modules()
        for h in [*m._forward_hooks.values(), *m._forward_pre_hooks.values()]
    )
    # transformers leaves harmless ones of its own, once it has been asked for hidden states.
    if any(not getattr(hook, "__module__", "").startswith("transformers.") for hook in hooks):
        return uuid.uuid4().hex  # A hook may do anything, so no earlier result will do.
    config = network.config.to_dict()
    config.pop("_name_or_path", None)
    return digest(
        [
            {name: _checksum(weight) for name, weight in network.state_dict().items()},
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
    *rest: Any,
) -> pd.DataFrame:
    """`analysis(prompter, items, *rest)`, cached for `size` of the items at a time."""
    model = identity(prompter)

    def table(part: Sequence[Any]) -> pd.DataFrame:
        @functools.wraps(analysis)  # The cache's key then follows that analysis's code alone.
        def compute(_: Checkpoint) -> Result:
            rows = analysis(prompter, part, *rest).to_dict("split", index=False)
            if platform.libc_ver()[0] == "glibc":
                # Passes of many sizes leave holes in the heap, which would add up over a long run.
                ctypes.CDLL(None).malloc_trim(0)
            return {}, rows

        return pd.DataFrame(**cached(analysis.__name__, [model, part, rest], compute)[1])

    parts = [items[start : start + size] for start in range(0, len(items) or 1, size)]
    tables = list(map(table, progress(parts, analysis.__name__.replace("_", " "))))
    # An empty table has no dtypes, and would spoil the others'.
    return pd.concat([each for each in tables if len(each)] or tables[:1], ignore_index=True)


def _checksum(weight: Tensor) -> Tensor:
    """The sums of the bits of each row and column: exact, and many times faster than a hash."""
    whole = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[weight.dtype.itemsize]
    bits = torch.atleast_2d(weight.view(whole)).flatten(1)
    return torch.cat([bits.sum(0, dtype=whole), bits.sum(1, dtype=whole)])
