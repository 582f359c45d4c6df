"""`lens` and `patch` on one typed prompt, after a check against hooks in plain transformers."""

import functools
import statistics
from typing import Any

import torch
from torch import Tensor

from benchmarks.measure import seconds
from compositional import load
from compositional.core.hardware import Hardware
from compositional.experiments.twohop.settings import settings_for

TEXT = "The country of birth of the author of Misery is"
GUIDE = "The country of birth of Stephen King is"
NAMES, ANSWER = ["Stephen King", "Leo Tolstoy"], "the United States"


@torch.no_grad()
def run(hardware: Hardware, brief: bool) -> None:
    model = load(settings_for("standard").model, device=hardware.device, dtype=hardware.dtype)
    calls: dict[str, Any] = {
        "lens": (functools.partial(model.lens, TEXT, NAMES), _lens_error),
        "patch": (functools.partial(model.patch, TEXT, GUIDE, ANSWER), _patch_error),
    }
    for name, (call, error) in calls.items():
        gap = error(model, call().table)
        times = [seconds(call, hardware) for _ in range(3 if brief else 7)]
        spread = f"{min(times):.2f}–{max(times):.2f}"
        print(f"{name:6}{statistics.median(times):6.2f} s ({spread}), within {gap:.0e} of hooks")


def _logits(model: Any, text: str, module: Any, hook: Any) -> Tensor:
    ids = torch.tensor([model.tokenizer.encode(text)], device=model.network.device)
    with module.register_forward_hook(hook):
        return model.network(ids).logits[0].float()


def _output(model: Any, text: str, module: Any) -> Tensor:
    seen = []
    _logits(model, text, module, lambda _, __, output: seen.append(output[0]))
    return seen[0]


def _following(model: Any, words: str) -> list[int]:
    return model.tokenizer.encode(f"{TEXT} {words}")[len(model.tokenizer.encode(TEXT)) :]


def _lens_error(model: Any, table: Any) -> float:
    """The largest, over every row."""
    gaps = []
    for layer, rows in table.groupby("layer"):
        states = model.network.model.norm(_output(model, TEXT, model.layers[layer]))
        scores = model.network.lm_head(states).float().log_softmax(-1)
        for row in rows.itertuples():
            token = _following(model, row.target)[0]
            gaps.append(abs(float(scores[row.position, token]) - row.score))
    return max(gaps)


def _patch_error(model: Any, table: Any) -> float:
    """The largest, over every seventh row."""
    length, answer = len(model.tokenizer.encode(TEXT)), _following(model, ANSWER)

    def patched(site: str, layer: int, position: int) -> float:
        module = model.layers[layer] if site == "resid_post" else model.projection(site, layer)
        source = _output(model, GUIDE, module)[position - length]

        def paste(_: Any, __: Any, output: Tensor) -> None:
            output[0, position] = source

        chances = _logits(model, f"{TEXT} {ANSWER}", module, paste)[length - 1 :].softmax(-1)
        return float(chances[range(len(answer)), answer].prod())

    rows = table[::7].itertuples()
    return max(abs(patched(row.site, row.layer, row.position) - row.after) for row in rows)
